"""Answers the client while the libraries are being installed, then becomes the real server."""

from __future__ import annotations

import os
import select
import subprocess
import sys
import time

from envoy_channel import programs
from envoy_channel.environment.layout import Layout
from envoy_channel.hosts.claude_code.warning import SessionWarning
from envoy_channel.launcher.bootstrap import BUILD_ONLY
from envoy_channel.launcher.stdio import LauncherStdio
from envoy_channel.util import files, jsontext
from envoy_channel.util.backoff import Backoff

LOOK_SECONDS = 1.0
HOLD_SECONDS = 15.0
"""How long a tool call waits for the install before it is told of it."""

_INSTALLING = (
    "Envoy is still installing its libraries, which happens once and usually takes under a minute. "
    "The call did nothing; try it again shortly."
)


def serve(stdio: LauncherStdio, *, patient: bool, unavailable: str | None, off: bool) -> int:
    """Returns when stdin ends. With a reason why the server is `unavailable`, nothing is built."""
    build = None if unavailable else Build()
    warning = SessionWarning(files.hook_folder(files.data_dir(os.environ), os.getppid()))
    arrivals: dict[bytes, float] = {}
    while True:
        if build and build.done():
            python = build.layout.python
            os.execv(python, programs.command_on(python, "launch", str(stdio.save())))

        failure = build.failure if build else unavailable
        warning.show(None if off else failure)
        now = time.monotonic()
        arrivals = {line: arrivals.get(line, now) for line in stdio.unanswered}
        stdio.unanswered = []
        for line, arrived in arrivals.items():
            reply = interim_reply(line, waited=now - arrived, failure=failure, patient=patient)
            if reply is None:
                stdio.unanswered.append(line)
            else:
                stdio.write(reply)

        if stdio.ended:
            return 0
        sources = [0, *build.descriptors()] if build else [0]
        readable, _, _ = select.select(sources, [], [], LOOK_SECONDS if build else None)
        if 0 in readable:
            stdio.read()


def interim_reply(
    line: bytes, *, waited: float, failure: str | None, patient: bool
) -> bytes | None:
    """The answer to `line` while there is no real server, or None to keep it for that server.

    A `patient` client is a Legion pane, whose first call waits however long the install takes.
    """
    message = jsontext.parse_object(line)
    if message is None or "method" not in message:
        return b""
    keep = failure is None and (patient or waited < HOLD_SECONDS)
    if "id" not in message:  # It may cancel a call that is being kept.
        return None if keep else b""
    if message["method"] != "tools/call":
        return _reply(message["id"], error={"code": -32601, "message": "Method not found"})
    if keep:
        return None
    text = f"Envoy is not available: {failure}" if failure else _INSTALLING
    content = [{"type": "text", "text": text}]
    return _reply(message["id"], result={"content": content, "isError": True})


def _reply(request: object, **outcome: object) -> bytes:
    return jsontext.compact_ascii({"jsonrpc": "2.0", "id": request, **outcome}).encode() + b"\n"


class Build:
    """Builds in a process of its own, which outlives a short session, and retries on failure."""

    def __init__(self) -> None:
        self.layout = Layout(os.environ)
        self.failure: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._said = b""
        self._next_try = 0.0
        self._retries = Backoff(15.0, 900.0)

    def descriptors(self) -> list[int]:
        """What becomes readable when `done` has news."""
        return [self._process.stderr.fileno()] if self._process and self._process.stderr else []

    def done(self) -> bool:
        """Move the build on, without waiting, and say whether the environment is ready."""
        if self._process:
            return self._collect(self._process)
        if self.failure and self.layout.ready():  # Someone ran `setup`.
            return True
        if time.monotonic() >= self._next_try:
            self._start()
        return False

    def _start(self) -> None:
        self._said = b""
        try:
            self._process = subprocess.Popen(
                programs.command_on(os.path.realpath(sys.executable), "bootstrap", BUILD_ONLY),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            self._fail(f"cannot start the installer: {error}")

    def _collect(self, process: subprocess.Popen[bytes]) -> bool:
        readable = select.select(self.descriptors(), [], [], 0)[0]
        if not readable:
            return False
        if more := os.read(readable[0], 1 << 16):
            self._said += more
            return False
        process.communicate()
        self._process = None
        if process.returncode < 0:
            self._fail("the install of its libraries was interrupted. It will be tried again.")
        elif process.returncode:
            self._fail(self._said.decode(errors="replace").strip().rpartition("\n")[2])
        return not process.returncode

    def _fail(self, why: str) -> None:
        print(f"claude-envoy: {why}", file=sys.stderr)
        self.failure = why
        self._next_try = time.monotonic() + self._retries.next_pause()
