"""The channel, with the write taken as proof: one notification a message, at once."""

import json
from typing import NoReturn

from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.mailbox.mailbox import Mailbox

BATCH = 64
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_LINE = b'{"jsonrpc":"2.0","method":"notifications/claude/channel","params":%s}\n'


def notification(content: str, meta: dict[str, str]) -> bytes:
    return _LINE % _encode({"content": content, "meta": meta}).encode()


async def deliver(mailbox: Mailbox, stdout: Stdout) -> NoReturn:
    while True:
        await mailbox.wait_for_waking_mail()
        batches = mailbox.take_each(BATCH)
        await stdout.write(b"".join([notification(p.text, p.meta) for p in batches]))
        await mailbox.confirm(*batches)
