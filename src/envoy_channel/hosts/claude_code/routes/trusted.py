"""The channel, with the write taken as proof: one notification a message, at once."""

import json
from typing import NoReturn

from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.mailbox.mailbox import Mailbox

AT_ONCE = 64
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_LINE = b'{"jsonrpc":"2.0","method":"notifications/claude/channel","params":%s}\n'


def notification(content: str, meta: dict[str, str]) -> bytes:
    return _LINE % _encode({"content": content, "meta": meta}).encode()


async def deliver(mailbox: Mailbox, stdout: Stdout) -> NoReturn:
    while True:
        await mailbox.wait_for_waking_mail()
        if batch := mailbox.take(most=AT_ONCE):
            await stdout.write(b"".join([notification(x.text, x.meta) for x in batch.messages]))
            await mailbox.confirm(batch)
