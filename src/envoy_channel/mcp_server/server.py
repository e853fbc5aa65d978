"""The MCP server's life: from a handshake already under way until the client is gone."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn, TypeVar

import anyio
import anyio.to_thread

from envoy_channel import programs
from envoy_channel.hosts.base import Host
from envoy_channel.mcp_server.calls import DirectSends, ToolRunner
from envoy_channel.mcp_server.stderr import LogHandler
from envoy_channel.mcp_server.stdio import Stdout, StdoutClosed, read_lines
from envoy_channel.protocol.handshake import Handshake
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session
from envoy_channel.settings import command_cache
from envoy_channel.settings.notice import start_notice
from envoy_channel.util import jsontext, kept_source
from envoy_channel.util.deferred import open_package
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag, background, first_to_end

T = TypeVar("T")

log = logging.getLogger(__name__)

LAST_ANSWERS_SECONDS = 1.2
"""How long requests already read may take to finish after the end of stdin."""
KEEP_SECONDS = 0.3
"""How long the first registration may go ahead of reading the rest of our source."""
HEAD_START_SECONDS = 0.05
"""How long the first mail may go ahead of loading the tools."""
SWITCH_SECONDS = 0.0002
"""How long a thread that imports may hold up each step of a wake-up or a send. Python's is 5 ms."""
INTERNAL_ERROR = -32603
_OTHER_PROGRAMS = {"cli", "driver", "hub", "launcher", "__pycache__"}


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
        self._requests: asyncio.Queue[Json | None] = asyncio.Queue()
        """What waits for the SDK. None stands for a line that was too long."""
        self._introduced = Flag()
        """The client has given its name, or has shown that it will not."""
        self._ready = Flag()
        """The client takes notifications."""
        self._idle = Flag()
        """Every request for the SDK has been answered."""
        self._idle.set()
        self._needs_tools = Flag()
        self._needs_sdk = Flag()
        self._sends = DirectSends()

    async def run(self, backlog: bytes) -> None:
        self._stdout = Stdout()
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
                    self._host = self._host_for(self._handshake.client)
                    session = await self._host.open(self._stdout)
                    outer.start_soon(session.run)
                    tasks.start_soon(self._stop_after, self._run_host)
                    tasks.start_soon(self._stop_after, partial(self._answer, session))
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
                self._pass_on(message)
            elif reply:
                await self._stdout.write(reply)
            self._note_progress()
        with anyio.move_on_after(LAST_ANSWERS_SECONDS):
            await self._sends.idle.wait()
            await self._idle.wait()

    def _pass_on(self, message: Json | None) -> None:
        self._sends.notice_cancellation(message or {})
        if message and self._idle.is_set():  # So that a send overtakes no other call.
            if "method" in message and "id" not in message:
                return  # With no call of its own, no notification concerns the SDK.
            if self._handshake.initialized and self._sends.take(message):
                self._needs_tools.set()
                return
        self._needs_tools.set()
        self._needs_sdk.set()
        self._idle.clear()
        self._requests.put_nowait(message)

    def _note_progress(self) -> None:
        if self._handshake.revision or not self._idle.is_set():
            self._introduced.set()
        if self._handshake.initialized:
            self._ready.set()

    async def _run_host(self) -> None:
        await self._ready.wait()
        await self._host.run()

    async def _answer(self, session: Session) -> None:
        """Load the tools, and then the SDK, each when it is needed. Most sessions need neither."""
        async with background() as tasks:
            tasks.start_soon(self._expect_a_reply, session)
            with anyio.move_on_after(KEEP_SECONDS):
                await first_to_end(session.wait_registered, self._needs_tools.wait)
            with suppress(OSError):
                await anyio.to_thread.run_sync(_keep_source, abandon_on_cancel=True)
            await self._needs_tools.wait()
        async with background() as tasks:
            runner = await _load(partial(self._load_tools, session))
            tasks.start_soon(self._sends.run, runner, self._stdout)
            if isinstance(runner, str):
                await self._refuse_all(runner)
            await self._needs_sdk.wait()
            sdk = await _load(partial(self._load_sdk, runner))
            if isinstance(sdk, str):
                await self._refuse_all(sdk)
            await sdk(self._requests, self._stdout, self._idle)

    async def _expect_a_reply(self, session: Session) -> None:
        """Load the tools while the model reads its first mail, but let that mail go first."""
        mailbox = session.mailbox
        while not mailbox.statistics().pending and not session.recent:
            await mailbox.changed().wait()
        await anyio.sleep(HEAD_START_SECONDS)
        self._needs_tools.set()

    async def _refuse_all(self, why: str) -> NoReturn:
        while True:
            request = await self._requests.get() or {}
            if "id" in request:
                error = {"code": INTERNAL_ERROR, "message": why}
                await self._stdout.write_message(
                    {"jsonrpc": "2.0", "id": request["id"], "error": error}
                )
            if self._requests.empty():
                self._idle.set()

    def _load_tools(self, session: Session) -> ToolRunner:
        import pydantic

        # The SDK has some hundreds of models and we use a dozen. Building each on first use
        # saves a third of its loading time and 10 MB.
        pydantic.BaseModel.model_config["defer_build"] = True

        from envoy_channel.mcp_server.tools import TOOLS, sending

        # Here, so that a send during the SDK's import does not wait for a module that it holds.
        sending.envoy_send.arguments.model_rebuild()
        return ToolRunner(session, self._host, [*TOOLS, *self._host.tools()])

    def _load_sdk(self, runner: ToolRunner) -> Callable[..., Awaitable[None]]:
        # Their `__init__` files load the client, OAuth and the high-level server: 90 ms and 11 MB.
        for package in ("mcp", "mcp.server"):
            open_package(package)

        from envoy_channel.mcp_server.sdk import ToolServer

        return ToolServer(runner, self._handshake).run


def _keep_source() -> None:
    kept_source.keep(set(os.listdir(programs.PACKAGE)) - _OTHER_PROGRAMS)


async def _load(imports: Callable[[], T]) -> T | str:
    """What `imports` returns, or else why it failed: mail does not need it, and must go on."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.disable()  # Imports make many objects and no garbage.
    try:
        return await anyio.to_thread.run_sync(imports, abandon_on_cancel=True)
    except Exception as error:
        log.exception("the tools cannot be loaded")
        return f"Envoy's tools cannot be loaded ({error}); reconnect it in /mcp"
    finally:
        gc.freeze()  # What is loaded by now stays, so collections need not walk it.
        gc.enable()
        sys.setswitchinterval(usual)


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
