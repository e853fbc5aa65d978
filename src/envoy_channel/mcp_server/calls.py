"""Runs a tool for the client. It needs no SDK, so a send need not load that."""

import asyncio
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from envoy_channel.hosts.base import Caller, ClientCall, Host
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.protocol.http import Json
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.session import Session
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag, background
from envoy_channel.util.text import encodable

if TYPE_CHECKING:
    from envoy_channel.mcp_server.tools.tool import Tool

log = logging.getLogger(__name__)


class CallResult(NamedTuple):
    text: str
    failed: bool = False
    read: tuple[Caller, Batch] | None = None
    """The mail that the text shows, which has yet to be settled, and whose it is."""


class ToolRunner:
    """Finds a call's session and tool, and words its failure. It keeps no state."""

    def __init__(self, session: Session, host: Host, tools: "Sequence[Tool[Any]]") -> None:
        self._session = session
        self._host = host
        self._tools = {tool.name: tool for tool in tools}

    async def run(self, call: ClientCall) -> CallResult:
        try:
            caller = await self._host.caller(call, self._session)
            if call.name not in self._tools:
                raise EnvoyError(f"Unsupported Envoy tool: {call.name}")
            text, batch = await self._tools[call.name].call(caller.session, caller.arguments)
        except EnvoyError as error:
            return CallResult(encodable(str(error)), failed=True)
        except Exception as error:
            log.exception("%s failed", call.name)
            text = f"{call.name} failed with {type(error).__name__}; the server's log has more"
            return CallResult(text, failed=True)
        return CallResult(encodable(text), read=(caller, batch) if batch else None)


class DirectSends:
    """Owns the calls of `envoy_send` that go round the SDK, until it has answered them.

    Most sessions that talk call no other tool, and the SDK would add a third to their memory.
    """

    def __init__(self, stdout: Stdout) -> None:
        self._stdout = stdout
        self.idle = Flag()
        self.idle.set()
        self._unstarted: asyncio.Queue[tuple[str | int, ClientCall]] = asyncio.Queue()
        self._open: dict[str | int, anyio.CancelScope] = {}

    def take(self, message: Json) -> bool:
        """Whether it is a well-formed send. Anything else is for the SDK to answer or refuse."""
        match message:
            case {
                "id": str() | int() as number,
                "method": "tools/call",
                "params": {"name": "envoy_send", "arguments": dict(arguments)} as params,
            } if number not in self._open and isinstance(params.get("_meta", {}), dict):
                self._open[number] = anyio.CancelScope()
                self.idle.clear()
                call = ClientCall("envoy_send", arguments, params.get("_meta", {}))
                self._unstarted.put_nowait((number, call))
                return True
        return False

    def notice_cancellation(self, message: Json) -> None:
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as n}}:
                if n in self._open:
                    self._open[n].cancel()

    async def run(self, runner: ToolRunner | str) -> None:
        """In place of a `runner`, why there is none."""
        async with background() as tasks:
            while True:
                tasks.start_soon(self._answer, runner, *await self._unstarted.get())

    async def _answer(self, runner: ToolRunner | str, number: str | int, call: ClientCall) -> None:
        with self._open[number] as scope:
            await anyio.lowlevel.checkpoint_if_cancelled()
            result = CallResult(runner, True) if isinstance(runner, str) else await runner.run(call)
        if not scope.cancel_called:
            body = {"content": [{"type": "text", "text": result.text}], "isError": result.failed}
            await self._stdout.write_message({"id": number, "result": body})
        del self._open[number]
        if not self._open:
            self.idle.set()
