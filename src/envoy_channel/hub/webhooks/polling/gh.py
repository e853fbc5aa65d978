"""Requests through GitHub's own `gh` program, which holds the person's token so that we never do.

It also knows their proxy, their certificates and where each Enterprise host has its API.
"""

import os
import re
import subprocess
from collections.abc import Mapping
from tempfile import TemporaryFile
from typing import IO

import anyio

from envoy_channel.protocol.http import Response
from envoy_channel.util.errors import EnvoyError

SECONDS = 20.0
LOG_BYTES = 1 << 20
"""How much of a log's end is kept."""
PUBLIC_HOST = "github.com"

_NEEDS_SIGN_IN = 4
_QUIET = {"GH_TELEMETRY": "0", "GH_NO_UPDATE_NOTIFIER": "1", "GH_PAGER": "", "NO_COLOR": "1"}
_FORCING_A_TERMINAL = ("GH_FORCE_TTY", "CLICOLOR_FORCE")


class Unreadable(EnvoyError):
    """Something on GitHub cannot be read now. The text says why, and what to do about it."""

    def __init__(self, text: str, *, pause: float = 15, lasting: bool = False) -> None:
        super().__init__(text)
        self.pause = pause
        """Seconds before it is worth another try."""
        self.lasting = lasting
        """Whether it will stay so until someone does something."""


class Gh:
    """The person's `gh`, run once for each request."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = {k: v for k, v in env.items() if k not in _FORCING_A_TERMINAL} | _QUIET
        self._known_hosts = {PUBLIC_HOST, env.get("GH_HOST", PUBLIC_HOST).lower()}

    async def get(self, host: str, path: str, etag: str = "") -> Response:
        condition = ["--header", f"If-None-Match: {etag}"] if etag else []
        return await self._api(host, path, condition)

    async def get_log(self, host: str, path: str) -> Response:
        """A log has colours. New versions refuse them without this flag, which old ones lack."""
        with TemporaryFile() as usage:
            await self._run(["api", "--help"], usage)
            flag = "--allow-escape-sequences"
            flags = [flag] if flag.encode() in usage.read() else []
        return await self._api(host, path, flags, last_bytes=LOG_BYTES)

    async def require_sign_in(self, host: str) -> None:
        """Asks nothing of GitHub. The token that `gh` prints goes straight to /dev/null."""
        if await self._run(["auth", "token", "--hostname", host], None):
            raise signed_out(host)

    async def _api(self, host: str, path: str, flags: list[str], last_bytes: int = 0) -> Response:
        await self._require_known(host)
        with TemporaryFile() as output:
            arguments = ["api", "--include", "--hostname", host, *flags, path]
            if await self._run(arguments, output) == _NEEDS_SIGN_IN:
                raise signed_out(host)
            status = re.match(rb"HTTP/\S+ (\d{3})", output.readline())
            if not status:
                raise Unreadable(f"gh cannot reach {host}; `gh api rate_limit` shows why")
            headers = {}
            while line := output.readline().strip():
                name, _, value = line.decode("latin-1").partition(":")
                headers[name.lower()] = value.strip()
            if last_bytes:
                output.seek(max(output.tell(), os.fstat(output.fileno()).st_size - last_bytes))
            return Response(int(status[1]), headers, output.read())

    async def _require_known(self, host: str) -> None:
        """`gh` would send GH_ENTERPRISE_TOKEN to any host, and a remote may name anyone's."""
        if host not in self._known_hosts:
            if await self._run(["config", "get", "--host", host, "user"], None):
                raise signed_out(host)
            self._known_hosts.add(host)

    async def _run(self, arguments: list[str], output: IO[bytes] | None) -> int:
        """The exit status. What it says on stderr may quote a proxy's password, and is not kept."""
        try:
            with anyio.fail_after(SECONDS):
                done = await anyio.run_process(
                    ["gh", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output or subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=self._env,
                    check=False,
                )
        except TimeoutError:
            raise Unreadable(f"gh got no answer from GitHub in {SECONDS:g} s") from None
        except OSError as error:
            raise Unreadable(
                f"the hub cannot run gh ({error.strerror}). Install it from https://cli.github.com "
                "and run `gh auth login`; if PATH changed, also run `claude-envoy hub stop`",
                lasting=True,
            ) from error
        if output:
            output.seek(0)
        return done.returncode


def signed_out(host: str, pause: float = 15) -> Unreadable:
    text = f"gh is not signed in to {host}: run `gh auth login --hostname {host}`"
    return Unreadable(text, pause=pause, lasting=True)
