"""The client's requests beyond the handshake, and the late loading of what answers them.

| What loads | When | Why not sooner |
|---|---|---|
| The tools, with pydantic | At the first mail or request | Most sessions never get either |
| The MCP SDK | At the first request that is not a send | Most that talk only send |
"""

import asyncio
import gc
import logging
import os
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
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.protocol.handshake import Handshake
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session
from envoy_channel.util import kept_source
from envoy_channel.util.deferred import open_package
from envoy_channel.util.tasks import Flag, background, first_to_end

T = TypeVar("T")

log = logging.getLogger(__name__)

KEEP_SECONDS = 0.3
"""How long the first registration may go ahead of reading the rest of our source."""
HEAD_START_SECONDS = 0.05
"""How long the first mail may go ahead of loading the tools."""
SWITCH_SECONDS = 0.0002
"""How long a thread that imports may hold up each step of a wake-up or a send. Python's is 5 ms."""
INTERNAL_ERROR = -32603
_OTHER_PROGRAMS = {"cli", "driver", "hub", "launcher", "__pycache__"}


class ClientRequests:
    """Owns each request from when it is read until `DirectSends` or the SDK has taken it."""

    def __init__(self, handshake: Handshake, stdout: Stdout) -> None:
        self._handshake = handshake
        self._stdout = stdout
        self._sends = DirectSends(stdout)
        self._for_sdk: asyncio.Queue[Json | None] = asyncio.Queue()
        self._sdk_idle = Flag()
        """Every request for the SDK has been answered."""
        self._sdk_idle.set()
        self._needs_tools = Flag()
        self._needs_sdk = Flag()

    @property
    def any_came(self) -> bool:
        return self._needs_tools.is_set()

    def add(self, message: Json | None) -> None:
        """None stands for a line that was too long."""
        self._sends.notice_cancellation(message or {})
        if message and self._sdk_idle.is_set():  # So that a send overtakes no other call.
            if "method" in message and "id" not in message:
                return  # With no call of its own, no notification concerns the SDK.
            if self._handshake.initialized and self._sends.take(message):
                self._needs_tools.set()
                return
        self._needs_tools.set()
        self._needs_sdk.set()
        self._sdk_idle.clear()
        self._for_sdk.put_nowait(message)

    async def wait_answered(self) -> None:
        await self._sends.idle.wait()
        await self._sdk_idle.wait()

    async def run(self, host: Host, session: Session) -> None:
        await self._wait_until_needed(session)
        async with background() as tasks:
            runner = await _load(partial(_load_tools, host, session))
            tasks.start_soon(self._sends.run, runner)
            if isinstance(runner, str):
                await self._refuse_all(runner)
            await self._needs_sdk.wait()
            serve = await _load(partial(self._load_sdk, runner))
            if isinstance(serve, str):
                await self._refuse_all(serve)
            await serve()

    async def _wait_until_needed(self, session: Session) -> None:
        """Meanwhile, make sure that an update cannot take away what is still to be loaded."""
        async with background() as tasks:
            tasks.start_soon(self._expect_a_reply, session)
            with anyio.move_on_after(KEEP_SECONDS):
                await first_to_end(session.wait_registered, self._needs_tools.wait)
            with suppress(OSError):
                await anyio.to_thread.run_sync(_keep_source, abandon_on_cancel=True)
            await self._needs_tools.wait()

    async def _expect_a_reply(self, session: Session) -> None:
        """Load the tools while the model reads its first mail, but let that mail go first."""
        mailbox = session.mailbox
        while not mailbox.statistics().pending and not session.recent:
            await mailbox.changed().wait()
        await anyio.sleep(HEAD_START_SECONDS)
        self._needs_tools.set()

    async def _refuse_all(self, why: str) -> NoReturn:
        error = {"code": INTERNAL_ERROR, "message": why}
        while True:
            request = await self._for_sdk.get() or {}
            if "id" in request:
                await self._stdout.write_message({"id": request["id"], "error": error})
            if self._for_sdk.empty():
                self._sdk_idle.set()

    def _load_sdk(self, runner: ToolRunner) -> Callable[[], Awaitable[None]]:
        # Their `__init__` files load the client, OAuth and the high-level server: 90 ms and 11 MB.
        for package in ("mcp", "mcp.server"):
            open_package(package)

        from envoy_channel.mcp_server.sdk import ToolServer

        return ToolServer(runner, self._handshake, self._for_sdk, self._stdout, self._sdk_idle).run


def _keep_source() -> None:
    kept_source.keep(set(os.listdir(programs.PACKAGE)) - _OTHER_PROGRAMS)


def _load_tools(host: Host, session: Session) -> ToolRunner:
    import pydantic

    # The SDK has some hundreds of models and we use a dozen. Building each on first use saves a
    # third of its loading time and 10 MB.
    pydantic.BaseModel.model_config["defer_build"] = True

    from envoy_channel.mcp_server.tools import TOOLS, sending

    # Here, so that a send during the SDK's import does not wait for a module that it holds.
    sending.envoy_send.arguments.model_rebuild()
    return ToolRunner(session, host, [*TOOLS, *host.tools()])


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
