"""Reads a webhook's body without holding up mail, though it may have 25 MiB."""

import asyncio
import json
from urllib.parse import unquote_to_bytes

from envoy_channel.hub.services import Refusal
from envoy_channel.hub.webhooks.fields import Fields

_FORM = b"payload="
"""A form is the default when a GitHub webhook is added by hand."""
_PIECE = 1 << 16


async def parse(body: bytes) -> Fields:
    try:
        document = await asyncio.to_thread(_decoded, body)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise Refusal(400, "the body is not a JSON object")
    return Fields(document)


def _decoded(body: bytes) -> object:
    # The parser keeps the interpreter to itself, in a thread too, unless it has Python to call.
    return json.loads(
        _unquoted(body) if body.startswith(_FORM) else body, object_hook=lambda found: found
    )


def _unquoted(form: bytes) -> bytearray:
    """In pieces that each start at an escape, since the library makes an object of every one."""
    plain, start = bytearray(), len(_FORM)
    while start < len(form):
        end = found if (found := form.find(b"%", start + _PIECE)) > 0 else len(form)
        plain += unquote_to_bytes(form[start:end].replace(b"+", b" "))
        start = end
    return plain
