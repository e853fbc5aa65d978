"""The socket on which hooks fetch mail. The other side is `hooks/deliver.py`."""

import contextlib
import socket
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio
from anyio.abc import SocketListener, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from envoy_channel.hosts.claude_code.config import parse_object
from envoy_channel.hosts.claude_code.hook_folder import HookFolder, HookInput
from envoy_channel.hosts.claude_code.routes.handovers import Handover, PendingHandovers
from envoy_channel.hosts.headline import headline
from envoy_channel.util import files, jsontext

LONGEST_INPUT = 64 * 1024 * 1024
_SECONDS = 10.0
_HOOK_GONE = (
    OSError,
    anyio.BrokenResourceError,
    anyio.DelimiterNotFound,
    anyio.EndOfStream,
    anyio.IncompleteRead,
)


class HookAnswer(NamedTuple):
    context: str = ""
    """For the model."""
    handover: Handover | None = None
    """The mail in `context`. It is summed up for the person, who is not shown the context."""


def listen(folder: HookFolder) -> socket.socket:
    """Raises OSError. It changes the working folder for a moment, so no thread may be busy."""
    path = folder.file("socket")
    files.remove_file(path)
    listening = socket.socket(socket.AF_UNIX)
    # A socket's address holds about a hundred bytes, which the full path may exceed.
    with contextlib.chdir(files.private_dir(folder.path)):
        listening.bind(path.removeprefix(f"{folder.path}/"))
    listening.listen()
    return listening


async def serve(
    listening: socket.socket,
    answer_for: Callable[[HookInput], Awaitable[HookAnswer]],
    handovers: PendingHandovers,
) -> None:
    """Mail whose hook is gone before it has printed the answer goes back to `handovers`."""

    async def converse(stream: SocketStream) -> None:
        unprinted = None
        async with stream:
            with contextlib.suppress(*_HOOK_GONE):
                heard = await _receive(stream)
                answer = await answer_for(heard) if heard.session_id else HookAnswer()
                if answer.context:
                    unprinted = answer.handover
                    await stream.send(_output(heard.event, answer))
                    await stream.receive()
                    unprinted = None
        if unprinted:
            handovers.lose(unprinted)

    async with await SocketListener.from_socket(listening) as listener:
        await listener.serve(converse)


async def _receive(stream: SocketStream) -> HookInput:
    with anyio.fail_after(_SECONDS):
        line = await BufferedByteReceiveStream(stream).receive_until(b"\n", LONGEST_INPUT)
    return HookInput.of(parse_object(line))


def _output(event: str, answer: HookAnswer) -> bytes:
    output: dict[str, object] = {
        "hookSpecificOutput": {"hookEventName": event, "additionalContext": answer.context}
    }
    if answer.handover and (line := headline(answer.handover.batch)):
        output["systemMessage"] = line
    return jsontext.compact_ascii(output).encode() + b"\n"
