"""A test's handle on a session in the scripted host."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import psutil

from support.sandbox import ROOT, eventually

PROGRAM = Path(__file__).with_name("scripted_host.py")


class ScriptedSession:
    """One person's session, through however many processes and conversations."""

    route = "hooks"
    shares_name = False

    def __init__(self, sandbox, *, name=None, session_id=None, plugin=ROOT):
        self.id = session_id or str(uuid.uuid4())
        self.name = name
        self.plugin = plugin
        """The checkout that the next start loads."""
        self._sandbox = sandbox
        self._folder = sandbox.folder(f"scripted-{self.id[:8]}")
        self._program = self._folder / "claude"
        self._program.symlink_to(os.path.realpath(sys.executable))
        self._requests = self._folder / "requests.jsonl"
        self._requests.touch()
        self._start("--session-id")

    def order(self, *words):
        """See `scripted_host` for the orders."""
        os.write(self.process.stdin.fileno(), json.dumps(words).encode() + b"\n")

    def call(self, tool, /, **arguments):
        """Have the model call a tool. Returns what the model reads next."""
        known = len(self.requests())

        def result():
            texts = [request["text"] for request in self.requests()[known:]]
            asked = next((n for n, text in enumerate(texts) if f"Please call {tool}" in text), None)
            return asked is not None and texts[asked + 1 :]

        self.order("tool", tool, arguments)
        text = eventually(result, 60)[0]
        assert "No such tool" not in text, self.log()
        return text

    def clear(self):
        """Returns the next conversation's id, for the caller to put in `id`."""
        new_id = str(uuid.uuid4())
        self.order("clear", new_id)
        return new_id

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)

    def go_on(self):
        self.process.send_signal(signal.SIGCONT)

    def exit(self):
        self.order("exit")
        self.process.wait(120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def resume(self):
        self._start("--resume")

    def begin_anew(self):
        """Start another conversation under the same name."""
        self.id = str(uuid.uuid4())
        self._start("--session-id")

    def server(self):
        return eventually(lambda: server_of(self.process.pid), 60)

    def requests(self):
        """Those that the model has answered: `time`, `session_id` and the `text` new in each."""
        found = []
        for line in self._requests.read_bytes().split(b"\n")[:-1]:
            with contextlib.suppress(ValueError):  # Half a line, from a killed host.
                found.append(json.loads(line))
        return found

    def text(self):
        """All that the model has been given."""
        return "\n".join(request["text"] for request in self.requests())

    def wait_for(self, text, timeout=60):
        try:
            eventually(lambda: text in self.text(), timeout)
        except AssertionError:
            raise AssertionError(f"{text!r} did not reach the model:\n{self.log()}") from None

    def log(self):
        return (self._folder / "stderr").read_text(errors="replace")[-4000:]

    def _start(self, flag):
        argv = [self._program, PROGRAM, "--plugin-dir", self.plugin, flag, self.id]
        if self.name:
            argv += ["--name", self.name]
        env = {
            "CLAUDE_CONFIG_DIR": self._sandbox.folder("claude-config"),
            "SCRIPTED_REQUESTS": self._requests,
        }
        with (self._folder / "stderr").open("ab") as log:
            self.process = self._sandbox.start(argv, env=env, stdin=subprocess.PIPE, stderr=log)
        self._sandbox.keep(self.process.stdin)


def server_of(host_pid):
    """The plugin's server under a host, if it runs."""
    for child in psutil.Process(host_pid).children():
        with contextlib.suppress(psutil.Error):
            if {"launch", "server"} & set(child.cmdline()):
                return child
    return None
