"""The socket on which hooks fetch mail. The other side is `hooks/deliver.py`."""

import contextlib
import socket
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio
from anyio.abc import SocketListener, SocketStream

from envoy_channel.hosts.claude_code.hook_folder import HookFolder, HookInput
from envoy_channel.hosts.claude_code.routes.handovers import Handover, PendingHandovers
from envoy_channel.hosts.headline import headline
from envoy_channel.hosts.local_socket import Peer
from envoy_channel.protocol.http import Json
from envoy_channel.util import files

_SECONDS = 10.0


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

    async def converse(hook: Peer) -> None:
        with anyio.fail_after(_SECONDS):
            heard = HookInput.of(await hook.receive() or {})
        answer = await answer_for(heard) if heard.session_id else HookAnswer()
        if answer.context:
            await hook.send(_output(heard.event, answer))
            printed = await hook.receive() is not None
            if answer.handover and not printed:
                handovers.lose(answer.handover)

    async def accept(stream: SocketStream) -> None:
        async with stream:
            with contextlib.suppress(OSError):  # A hook with no answer leaves the mail pending.
                await converse(Peer(stream))

    async with await SocketListener.from_socket(listening) as listener:
        await listener.serve(accept)


def _output(event: str, answer: HookAnswer) -> Json:
    output: Json = {
        "hookSpecificOutput": {"hookEventName": event, "additionalContext": answer.context}
    }
    if answer.handover and (line := headline(answer.handover.batch)):
        output["systemMessage"] = line
    return output
