"""The MCP server's life: from a handshake already under way until the client is gone."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import anyio
import anyio.to_thread

from envoy_channel.hosts.base import Host
from envoy_channel.mcp_server.requests import ClientRequests
from envoy_channel.mcp_server.stderr import LogHandler
from envoy_channel.mcp_server.stdio import Stdout, StdoutClosed, read_lines
from envoy_channel.protocol.handshake import Handshake
from envoy_channel.session.session import Session
from envoy_channel.settings import command_cache
from envoy_channel.settings.notice import start_notice
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag, background

log = logging.getLogger(__name__)

LAST_ANSWERS_SECONDS = 1.2
"""How long requests already read may take to finish after the end of stdin."""


def serve(host_for: Callable[[str], Host], handshake: Handshake, backlog: bytes) -> NoReturn:
    """`host_for` is given the client's name. `backlog` was read from stdin, and not answered."""
    logging.basicConfig(handlers=[LogHandler("envoy-channel: ")], level=logging.WARNING)
    status = 0
    try:
        anyio.run(_Server(host_for, handshake).run, backlog, backend_options={"use_uvloop": True})
    except Exception:
        log.exception("stopped by a fault")
        status = 1
    # A thread may still be waiting for a hub or a `!command`, and nothing is left to save.
    os._exit(status)


class _Server:
    """The root of the task tree. It reads stdin, and owns the host and its session."""

    def __init__(self, host_for: Callable[[str], Host], handshake: Handshake) -> None:
        self._host_for = host_for
        self._handshake = handshake
        self._stdout = Stdout()
        self._requests = ClientRequests(handshake, self._stdout)
        self._introduced = Flag()
        """The client has given its name, or has shown that it will not."""
        self._ready = Flag()
        """The client takes notifications."""

    async def run(self, backlog: bytes) -> None:
        self._serving = anyio.CancelScope()
        # Claude Code sends one signal after another; none may cut the clean stop short.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._serving.cancel)

        # The session outlasts the rest, so that a route can still confirm as it stops.
        async with background() as outer:
            with self._serving:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._stop_after, partial(self._read, backlog))
                    tasks.start_soon(self._stop_after, self._stdout.closed.wait)
                    tasks.start_soon(self._stop_after, _orphaned)
                    await self._introduced.wait()
                    host = self._host_for(self._handshake.client)
                    session = await host.open(self._stdout)
                    outer.start_soon(session.run)
                    tasks.start_soon(self._stop_after, partial(self._run_host, host))
                    tasks.start_soon(self._stop_after, partial(self._requests.run, host, session))
                    tasks.start_soon(_log_settings, session)
                    tasks.start_soon(_expire_shared_secrets, session)

    async def _stop_after(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except* StdoutClosed:
            pass
        self._serving.cancel()

    async def _read(self, backlog: bytes) -> None:
        self._note_progress()
        async for line in read_lines(backlog):
            if line is not None and not line.strip():
                continue
            message = None if line is None else jsontext.parse_object(line) or {}
            reply = self._handshake.answer(message or {})
            if reply is None:
                self._requests.add(message)
            elif reply:
                await self._stdout.write(reply)
            self._note_progress()
        with anyio.move_on_after(LAST_ANSWERS_SECONDS):
            await self._requests.wait_answered()

    def _note_progress(self) -> None:
        if self._handshake.revision or self._requests.any_came:
            self._introduced.set()
        if self._handshake.initialized:
            self._ready.set()

    async def _run_host(self, host: Host) -> None:
        await self._ready.wait()
        await host.run()


async def _log_settings(session: Session) -> None:
    with suppress(EnvoyError):  # Second, so that a `!command` does not run twice at once.
        await session.link.deployment()
    env = session.profile.env
    project = session.profile.directory
    if notice := await anyio.to_thread.run_sync(start_notice, env, project, abandon_on_cancel=True):
        log.warning("%s", notice)


async def _expire_shared_secrets(session: Session) -> NoReturn:
    """Hooks leave what a `!command` gave them for each other, and are not there to remove it."""
    env = session.profile.env
    try:
        while True:
            await anyio.sleep(60)
            with suppress(OSError):
                command_cache.sweep(env)
    finally:
        with suppress(OSError):
            command_cache.forget(env)
            command_cache.forget({**env, "CLAUDE_CODE_SESSION_ID": session.id})


async def _orphaned() -> None:
    """Returns when the parent has died, even if some other process keeps our stdin open."""
    parent = os.getppid()
    while os.getppid() == parent:
        await anyio.sleep(1)
