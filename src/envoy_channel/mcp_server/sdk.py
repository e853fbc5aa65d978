"""Tool calls, served by the MCP SDK over our own streams."""

import asyncio

import anyio
import mcp.types as types
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.runner import serve_loop
from mcp.shared.message import SessionMessage

from envoy_channel.hosts.base import Caller, ClientCall
from envoy_channel.mcp_server.calls import ToolRunner
from envoy_channel.mcp_server.stdio import LONGEST_LINE, Stdout, StdoutClosed
from envoy_channel.protocol.handshake import REVISIONS, Handshake
from envoy_channel.protocol.http import Json
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.session import Session
from envoy_channel.util.tasks import Flag

_REPLAYED = "replayed-handshake"


class ToolServer:
    """Answers the client's tool calls. It owns each request until its answer is written."""

    def __init__(
        self,
        runner: ToolRunner,
        handshake: Handshake,
        requests: asyncio.Queue[Json | None],
        stdout: Stdout,
        idle: Flag,
    ) -> None:
        """`idle` is set whenever all of `requests` have been answered."""
        self._runner = runner
        self._handshake = handshake
        self._requests = requests
        self._stdout = stdout
        self._idle = idle
        self._unanswered: set[object] = set()
        self._unwritten: dict[object, tuple[Session, Batch]] = {}
        """What `envoy_read` has taken, by request, where no route will find evidence for it."""

    async def run(self) -> None:
        to_sdk, sdk_in = anyio.create_memory_object_stream[SessionMessage | Exception](64)
        sdk_out, from_sdk = anyio.create_memory_object_stream[SessionMessage](64)
        server: Server[None] = Server("envoy", on_call_tool=self._call)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._feed, to_sdk)
            tasks.start_soon(self._write_answers, from_sdk)
            await serve_loop(server, sdk_in, sdk_out, lifespan_state=None)

    def _settle_read(self, request: object, caller: Caller, batch: Batch) -> None:
        if request not in self._unanswered:  # The client has cancelled the call.
            caller.session.mailbox.give_back(batch)
        elif not caller.route.expect_read(batch):
            self._unwritten[request] = caller.session, batch

    async def _call(
        self, context: ServerRequestContext[None], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        made = ClientCall(call.name, call.arguments or {}, dict(call.meta or {}))
        result = await self._runner.run(made)
        if result.read:
            self._settle_read(context.request_id, *result.read)
        content = types.TextContent(type="text", text=result.text)
        return types.CallToolResult(content=[content], is_error=result.failed)

    async def _feed(self, to_sdk: ObjectSendStream[SessionMessage | Exception]) -> None:
        fields = await self._requests.get()
        # The client's handshake is long answered, and the SDK must have seen one too.
        hello = {
            "protocolVersion": self._handshake.revision or REVISIONS[0],
            "capabilities": {},
            "clientInfo": {"name": "client", "version": "0"},
        }
        await to_sdk.send(_message({"id": _REPLAYED, "method": "initialize", "params": hello}))
        await to_sdk.send(_message({"method": "notifications/initialized"}))
        while True:
            try:
                message = self._parse(fields or {})
            except (ValueError, RecursionError, TypeError):
                await self._write(_refusal(fields))
            else:
                await to_sdk.send(message)
            self._check_idle()
            fields = await self._requests.get()

    def _parse(self, fields: Json) -> SessionMessage:
        parsed = _message(fields)
        match parsed.message:
            case types.JSONRPCRequest(id=number):
                self._unanswered.add(number)
            case types.JSONRPCNotification(params={"requestId": str() | int() as cancelled}):
                self._unanswered.discard(cancelled)
                if cancelled in self._unwritten:
                    session, batch = self._unwritten.pop(cancelled)
                    session.mailbox.give_back(batch)
        return parsed

    async def _write_answers(self, from_sdk: ObjectReceiveStream[SessionMessage]) -> None:
        async for item in from_sdk:
            number = getattr(item.message, "id", None)
            if number != _REPLAYED:
                await self._write(item.message.model_dump(by_alias=True, exclude_unset=True))
                if not self._stdout.closed.is_set() and number in self._unwritten:
                    session, batch = self._unwritten.pop(number)
                    await session.mailbox.confirm(batch)
                self._unanswered.discard(number)
                self._check_idle()

    async def _write(self, message: Json) -> None:
        try:
            await self._stdout.write_message(message)
        except StdoutClosed:  # The server is stopping over it.
            pass

    def _check_idle(self) -> None:
        if not self._unanswered and self._requests.empty():
            self._idle.set()


def _refusal(fields: Json | None) -> Json:
    """The answer to a line that cannot be served. With an id, its client stops waiting."""
    match fields:
        case {"id": str() | int() as number, "method": _}:
            error = {"code": types.INVALID_REQUEST, "message": "The request is malformed"}
            return {"id": number, "error": error}
    why = f"longer than {LONGEST_LINE} bytes" if fields is None else "not a JSON-RPC message"
    return {"id": None, "error": {"code": types.PARSE_ERROR, "message": f"The line is {why}"}}


def _message(fields: Json) -> SessionMessage:
    return SessionMessage(
        types.jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **fields})
    )
