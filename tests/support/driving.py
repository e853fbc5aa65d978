"""A person with a repository and a signed-in Claude Code, for the driver to work for."""

import asyncio
import base64
import json
import shlex

import psutil

from envoy_channel.driver.options import Options
from support.claude import Claude
from support.model_standin import Call
from support.sandbox import eventually

_ALLOW = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}
_ECHO = {"type": "command", "command": f"echo {shlex.quote(json.dumps(_ALLOW))}"}
ALLOWING_HOOK = {"PreToolUse": [{"hooks": [_ECHO]}]}
"""The `hooks` setting of a person whose own hook allows every tool call."""

PICTURE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
"""A PNG of one pixel."""


def bash(command):
    return Call("Bash", {"command": command})


def write(path, content="x"):
    return Call("Write", {"file_path": str(path), "content": content})


class Gate:
    """A shell command that runs until the test lets it end."""

    def __init__(self, sandbox, name="gate"):
        self._reached, self._opened = sandbox.tmp / f"{name}.reached", sandbox.tmp / f"{name}.open"
        self.call = bash(f"touch {self._reached}; until [ -e {self._opened} ]; do sleep 0.05; done")

    def wait(self):
        eventually(self._reached.exists, 60)

    async def reached(self):
        await asyncio.to_thread(self.wait)

    def open(self):
        self._opened.touch()


class Desk:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.claude = Claude(sandbox, plugin=None)
        self.model = self.claude.model
        self.project = sandbox.project
        (self.project / "README").write_text("first\n")
        self.git("init", "-q", "-b", "main")
        self.commit()

    def git(self, *arguments):
        done = self.sandbox.run(["git", *arguments])
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self):
        self.git("add", "-A")
        self.git("-c", "user.name=A", "-c", "user.email=user@example.com", "commit", "-qm", "start")

    def options(self, **fields):
        return Options(**{"folder": str(self.project), "env": self.sandbox.environment(), **fields})

    def heard(self, text):
        """How many times `text` is in the conversation that the model was last sent."""
        return json.dumps(self.claude.turns()[-1].body["messages"]).count(text)

    def children(self):
        """What is running besides the local hub."""
        return [name for name, _ in self._running() if name != "hub"]

    def kill_claude(self):
        (child,) = [process for name, process in self._running() if name == "claude"]
        child.kill()

    def _running(self):
        for process in self.sandbox.processes():
            try:
                name, words = process.name(), process.cmdline()
            except psutil.Error:
                continue
            yield "hub" if name == "nats-server" or "hub" in words else name, process
