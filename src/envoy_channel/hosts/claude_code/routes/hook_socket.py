"""The socket on which hooks fetch mail. The other side is `hosts/claude_code/hooks/deliver.py`."""

import asyncio
import contextlib
import json
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import anyio

from envoy_channel.hosts.claude_code.config import parse_object
from envoy_channel.hosts.claude_code.hook_folder import HookFolder, HookInput
from envoy_channel.hosts.claude_code.routes.headline import headline
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.util import files

LONGEST_INPUT = 64 * 1024 * 1024
_SECONDS = 10.0


class HookAnswer(NamedTuple):
    context: str = ""
    """For the model."""
    batch: Batch | None = None
    """Summed up for the person, who is not shown the context."""
    undo: Callable[[], None] = lambda: None
    """Called if the hook was gone before it could print the answer."""


Handler = Callable[[HookInput], Awaitable[HookAnswer]]


def listen(folder: HookFolder) -> socket.socket:
    """Raises OSError. It changes the working folder for a moment, so no thread may be busy."""
    path = folder.file("socket")
    files.remove_file(path)
    door = socket.socket(socket.AF_UNIX)
    # A socket's address holds about a hundred bytes, which the full path may exceed.
    with contextlib.chdir(files.private_dir(folder.path)):
        door.bind(path.removeprefix(f"{folder.path}/"))
    door.listen()
    return door


async def serve(door: socket.socket, handler: Handler) -> None:
    server = await asyncio.start_unix_server(
        partial(_converse, handler), sock=door, limit=LONGEST_INPUT
    )
    with contextlib.closing(server):
        await anyio.sleep_forever()


async def _converse(
    handler: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    answer, printed = HookAnswer(), False
    with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
        async with asyncio.timeout(_SECONDS):
            heard = HookInput.of(parse_object(await reader.readline()))
        if heard.session_id:
            answer = await handler(heard)
        if answer.context:
            writer.write(_output(heard.event, answer))
            printed = bool(await reader.readline())
    if not printed:
        answer.undo()


def _output(event: str, answer: HookAnswer) -> bytes:
    output: dict[str, object] = {
        "hookSpecificOutput": {"hookEventName": event, "additionalContext": answer.context}
    }
    if answer.batch and (line := headline(answer.batch)):
        output["systemMessage"] = line
    return json.dumps(output).encode() + b"\n"
