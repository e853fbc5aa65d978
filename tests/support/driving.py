"""A person with a repository and a signed-in Claude Code, for the driver to work for."""

import asyncio
import base64
import contextlib
import functools
import itertools
import json
import os
import re
import shlex
import signal
import subprocess

import psutil

from envoy_channel.driver.options import Options
from support.claude import Claude
from support.hub import Hub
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

_numbers = itertools.count()


def bash(command):
    return Call("Bash", {"command": command})


def outside(command):
    """A shell command that asks to leave the sandbox."""
    return Call("Bash", {"command": command, "dangerouslyDisableSandbox": True})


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


class Running:
    """One of our commands, leading a process group as it would under a shell."""

    def __init__(self, sandbox, argv, env=None):
        self._out, self._err = (sandbox.tmp / f"{next(_numbers)}.log" for _ in range(2))
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = sandbox.start(
                argv, env=env, stdin=subprocess.PIPE, stdout=out, stderr=err, process_group=0
            )
        sandbox.keep(self.process.stdin)

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def wait_for(self, pattern, times=1):
        """What `pattern` finds the `times`th time that it is printed."""

        def found():
            return re.findall(pattern, self.err + self.out)[times - 1 :]

        with contextlib.suppress(AssertionError):
            eventually(lambda: found() or self.process.poll() is not None, 60)
        assert found(), f"{pattern!r} is not in:\n{self.err}{self.out}"
        return found()[0]

    def type(self, line):
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()

    def ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(60)


class Workspace:
    """A git project, and a Claude Code with a scripted model for the driver to run there."""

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

    def cli(self, *arguments, **options):
        return self.sandbox.run(self.sandbox.command("cli", *arguments), **options)

    def start(self, *arguments, **options):
        return Running(self.sandbox, self.sandbox.command("cli", *arguments), **options)

    def heard(self, text):
        """How many times `text` is in the conversation that the model was last sent."""
        return json.dumps(self.claude.turns()[-1].body["messages"]).count(text)

    def wait_queued(self, count):
        """Until Claude Code has been handed `count` messages in all, taken or not."""

        def handed():
            transcripts = self.claude.config.glob("projects/*/*.jsonl")
            return sum(path.read_text().count('"operation":"enqueue"') for path in transcripts)

        eventually(lambda: handed() >= count)

    @functools.cached_property
    def hub(self):
        return Hub(self.sandbox)

    def send(self, target, message, sender="lead", **fields):
        """To a session, or to a topic. Returns the message's id."""
        post = self.hub.publish if target.startswith("notifications.") else self.hub.send
        return post(target, message, source="agent", source_session=sender, **fields)["event_id"]

    def receipt(self, event_id, wait=0):
        return self.hub.receipt(event_id, wait)["state"]

    def sessions(self):
        return [row["session_id"] for row in self.hub.get("/v1/sessions").json()]

    def children(self):
        """What is running besides the local hub and the test's own sessions."""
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
            yield "hub" if name == "nats-server" or {"hub", "server"} & {*words} else name, process
