import json
import os
import subprocess
import sys
import time

import pytest

from envoy_channel.hosts import processes
from envoy_channel.hosts.claude_code.identity import find_claude
from envoy_channel.hosts.processes import Process
from support.sandbox import ROOT


def chain(*lines):
    return [Process(10 + n, 11 + n, 0.0, tuple(line.split())) for n, line in enumerate(lines)]


def found(above, outer_pid=None, with_session=()):
    claude = find_claude(above, outer_pid, lambda process: process.pid in with_session)
    return claude and claude.pid


@pytest.mark.parametrize("describe", [processes.describe, processes.from_psutil])
def test_a_process_is_read_from_the_system(sandbox, describe):
    before = time.time()
    child = sandbox.start(["/bin/sh", "-c", "read line", "a b", "c"], stdin=subprocess.PIPE)
    process = describe(child.pid)
    assert process.parent == os.getpid()
    assert before - 2 < process.started < time.time() + 2
    assert process.argv[-2:] == ("a b", "c")
    child.kill()
    child.communicate()
    assert describe(child.pid) is None


AS_ON_MACOS = """
import json, os, subprocess, sys, psutil
sys.platform = "darwin"
sys.path.insert(0, sys.argv[1])
from envoy_channel.hosts.claude_code import gate
from envoy_channel.hosts import processes
arguments = gate.describe_launch({}, processes.describe(os.getpid())).arguments
print(json.dumps([arguments.one_shot, arguments.values("--settings")]))
"""


def test_on_macos_a_prompts_words_are_no_options_and_a_value_keeps_its_spaces(sandbox):
    settings = '{"crossSessionInbound": "refuse"}'
    (script := sandbox.tmp / "claude.py").write_text(AS_ON_MACOS)
    words = [ROOT / "src", "--settings", settings, "run mkdir -p build"]
    done = sandbox.run([sys.executable, script, *words])
    assert json.loads(done.stdout) == [False, [settings]]


@pytest.mark.parametrize(
    "line",
    [
        "claude",
        "/home/user/.local/share/claude/versions/2.1.358 --resume",
        "node /usr/lib/node_modules/@anthropic-ai/claude-code/cli.js",
        "node /usr/bin/claude",
    ],
)
def test_claude_code_is_found_past_launchers_that_do_not_exec(line):
    assert found(chain("sh /opt/claude-envoy server", "uv run", line, "claude")) == 12


def test_a_renamed_claude_code_is_known_by_its_session():
    assert found(chain("sh", "assistant", "bash", "claude"), with_session=[11]) == 11


def test_the_search_stops_short_of_the_claude_code_that_started_ours():
    assert found(chain("assistant", "bash", "claude"), outer_pid="12") is None
