"""`setup --for`, `--remove` and `doctor`, on the real programs' own commands."""

import json
import shutil
import sys
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hosts.opencode.install import without_entry
from support.agents.codex import Codex
from support.agents.gemini import Gemini
from support.agents.opencode import OpenCode
from support.claude import Terminal
from support.installed import SHIM
from support.sandbox import ENTRY, eventually
from support.server import Server


def setup(sandbox, *arguments):
    done = sandbox.run([SHIM, "setup", *arguments])
    assert done.returncode == 0, done.stderr
    return done.stdout


def findings(sandbox):
    off = sandbox.tmp / "off.json"  # Spares the checks of the hub.
    off.write_text('{"envoy": {"enabled": false}}')
    report = sandbox.run([SHIM, "doctor", "--json"], env={"ENVOY_CONFIG_FILE": off}).stdout
    return {finding["check"]: finding for finding in json.loads(report)["findings"]}


def mentions_of_envoy(folder):
    files = (path for path in folder.rglob("*") if path.suffix in (".json", ".toml", ".sh"))
    marks = ("claude-envoy", "/envoy/", '/envoy"')
    files = (path for path in files if path.name != "extension_integrity.json")  # Gemini's own log.
    return [path for path in files if any(mark in path.read_text() for mark in marks)]


@pytest.mark.parametrize(
    ("kind", "title"), [(Codex, "Codex"), (OpenCode, "OpenCode"), (Gemini, "Gemini CLI")]
)
def test_connecting_is_safe_to_repeat_and_removing_leaves_the_persons_settings(
    sandbox, kind, title
):
    agent = kind(sandbox)
    original = agent.config.read_text()
    if kind is OpenCode:  # As an editor on Windows saves it.
        agent.config.with_name("tui.json").write_bytes(b'\xef\xbb\xbf{"theme": "system"}\r\n')
    assert findings(sandbox)[title]["level"] == "note"
    connected = agent.connect().config.read_text()
    assert "The person's own comment." in connected
    assert agent.connect().config.read_text() == connected
    assert findings(sandbox)[title]["level"] == "ok"

    for starter in agent.config.parent.rglob("start.sh"):
        starter.unlink()
    broken = findings(sandbox)[title]
    assert broken["level"] == "fault"
    assert f"claude-envoy setup --for {agent.name}" in broken["fix"]

    assert f"{title}: disconnected" in setup(sandbox, "--remove")
    assert not mentions_of_envoy(agent.config.parent)
    assert "The person's own comment." in agent.config.read_text()
    assert kind is OpenCode or agent.config.read_text().strip() == original.strip()


def test_at_a_terminal_setup_offers_what_is_installed_and_remove_restores_a_setting(sandbox):
    codex = Codex(sandbox)
    codex.config.write_text("thread_unload_delay_secs = 900\n" + codex.config.read_text())
    terminal = Terminal(sandbox, ["sh", "-c", '"$0" setup; read _', SHIM])
    while "Connect Codex?" not in (screen := terminal.screen().rstrip()):
        if screen.endswith(("[y/N]:", "[Y/n]:")):
            terminal.press("n", "Enter")
            eventually(lambda asked=screen: terminal.screen().rstrip() != asked)
    terminal.press("y", "Enter")
    assert "OpenCode" not in terminal.wait_for_screen("Ready.")
    assert tomllib.loads(codex.config.read_text())["thread_unload_delay_secs"] == 0
    setup(sandbox, "--for", "codex", "--remove")
    assert tomllib.loads(codex.config.read_text())["thread_unload_delay_secs"] == 900


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[mcp_servers.envoy]\ncommand = 'proxy'\n", "another MCP server"),
        ("[", "not valid TOML"),
        ("[[mcp_servers]]\nname = 'docs'\n", "[mcp_servers.NAME]"),
    ],
)
def test_settings_that_are_not_ours_to_change_are_left_alone(sandbox, text, cause):
    codex = Codex(sandbox)
    codex.config.write_text(text)
    done = sandbox.run([SHIM, "setup", "--for", "codex"])
    assert (done.returncode, cause in done.stderr) == (1, True)
    assert codex.config.read_text() == text


def test_a_host_that_cannot_read_its_own_settings_is_quoted_in_plain_text(sandbox):
    OpenCode(sandbox).config.write_text("```json")
    done = sandbox.run([SHIM, "setup", "--for", "opencode"])
    assert done.returncode == 1
    assert "--global` failed" in done.stderr
    assert "x1b" not in done.stderr


def test_a_copy_laid_out_as_a_wheel_is_the_one_that_the_host_runs(sandbox):
    codex = Codex(sandbox)
    site = shutil.copytree(ENTRY.parent, sandbox.tmp / "a venv/lib/site/envoy_channel").parent
    script = sandbox.folder("tmp/a venv/bin") / "claude-envoy"
    script.write_text(
        f"#!{sys.executable}\nimport sys\nsys.path.insert(0, {str(site)!r})\n"
        "from envoy_channel.launcher.console import claude_envoy\nsys.exit(claude_envoy())\n"
    )
    script.chmod(0o700)
    sandbox.run([script, "setup", "--for", "codex"]).check_returncode()
    settings = tomllib.loads(codex.config.read_text())["mcp_servers"]["envoy"]
    argv = [settings["command"], *settings["args"]]
    assert Server(sandbox, "one", argv=argv).call("envoy_whoami")["session_id"] == "one"
    script.unlink()
    assert (
        "moved or removed"
        in Server(sandbox, "two", argv=argv, client="codex-mcp-client").hello["instructions"]
    )


def test_a_host_that_is_not_installed_is_named(sandbox):
    done = sandbox.run([SHIM, "setup", "--for", "gemini"])
    assert done.returncode == 1
    assert "`gemini` is not on PATH" in done.stderr


PLUGINS = st.lists(st.sampled_from(["a", "b,", "/ours/not", "]"]), max_size=3)


@given(PLUGINS, PLUGINS, st.sampled_from([None, 2]))
def test_taking_our_entry_out_leaves_the_other_plugins(before, after, indent):
    text = json.dumps({"plugin": [*before, "/ours", *after]}, indent=indent)
    assert json.loads(without_entry(text, '"/ours"')) == {"plugin": before + after}


def test_and_every_comment():
    text = '{"plugin": ["a", // first,\r\n"/ours" /* ours */, "b"]}'
    assert without_entry(text, '"/ours"') == '{"plugin": ["a", // first,\r\n /* ours */ "b"]}'
