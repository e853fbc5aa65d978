"""Serves in the real server's place, and becomes it once the environment has been built."""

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
from envoy_channel.launcher.excuses import excuse
from envoy_channel.launcher.stdio import LauncherStdio
from envoy_channel.util import files

LOOK_SECONDS = 1.0
FIRST_RETRY_SECONDS = 15.0
LAST_RETRY_SECONDS = 900.0


def serve(conversation: LauncherStdio, *, patient: bool, never: str | None, off: bool) -> int:
    """Returns when stdin ends. `never` is why no real server will come; nothing is built then."""
    build = None if never else Build()
    trouble = SessionWarning(files.hook_folder(files.data_dir(os.environ), os.getppid()))
    arrivals: list[float] = []
    while True:
        if build and build.done():
            python = build.layout.python
            os.execv(python, programs.command_on(python, "launch", str(conversation.save())))

        now = time.monotonic()
        lines = conversation.unanswered
        arrivals += [now] * (len(lines) - len(arrivals))
        failure = build.failure if build else never
        trouble.show(None if off else failure)
        kept = []
        for line, arrived in zip(lines, arrivals):
            reply = excuse(line, waited=now - arrived, failure=failure, patient=patient)
            if reply is None:
                kept.append((line, arrived))
            else:
                conversation.write(reply)
        conversation.unanswered = [line for line, _ in kept]
        arrivals = [arrived for _, arrived in kept]

        if conversation.ended:
            return 0
        sources = [0, *build.descriptors()] if build else [0]
        if 0 in select.select(sources, [], [], LOOK_SECONDS if build else None)[0]:
            conversation.read()


class Build:
    """Builds in a process of its own, which outlives a short session, and retries on failure."""

    def __init__(self) -> None:
        self.layout = Layout(os.environ)
        self.failure: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._said = b""
        self._next_try = 0.0
        self._pause = FIRST_RETRY_SECONDS

    def descriptors(self) -> list[int]:
        """What becomes readable when `done` has news."""
        return [self._process.stderr.fileno()] if self._process and self._process.stderr else []

    def done(self) -> bool:
        """Never waits."""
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
        self._next_try = time.monotonic() + self._pause
        self._pause = min(self._pause * 2, LAST_RETRY_SECONDS)
