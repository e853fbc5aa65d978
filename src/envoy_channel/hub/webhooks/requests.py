"""A webhook's request: how it proves who sent it, and how its body is read."""

import hmac
import json
import re
from urllib.parse import unquote_to_bytes

from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal

SLACK_SKEW_SECONDS = 300
MAX_VALUES = 500_000
"""A value costs memory however short it is: 25 MiB of `[]` would take 700 MiB to parse."""

_FORM = b"payload="
"""A form is the default when a GitHub webhook is added by hand."""
_PIECE = 1 << 16


def signed_by_github(secret: bytes, body: bytes, signature: str) -> bool:
    return _same("sha256=" + hmac.digest(secret, body, "sha256").hex(), signature)


def signed_by_slack(
    secret: bytes, body: bytes, signature: str, timestamp: str, *, now: float
) -> bool:
    if not re.fullmatch(r"[0-9]{1,12}", timestamp):
        return False
    signed = b"v0:%s:%s" % (timestamp.encode(), body)
    fresh = abs(now - int(timestamp)) <= SLACK_SKEW_SECONDS
    return fresh and _same("v0=" + hmac.digest(secret, signed, "sha256").hex(), signature)


def parse_body(body: bytes) -> Json:
    """The JSON object in a body of up to 25 MiB. Call it in a thread, so that mail keeps moving."""
    if body.startswith(_FORM):
        body = _unquoted(body)
    # Every value comes after one of these marks. Those inside strings count too, which is quick.
    if sum(map(body.count, (b"[", b"{", b","))) > MAX_VALUES:
        raise Refusal(413, f"a webhook's body can have at most {MAX_VALUES} values")
    try:
        # The parser keeps the interpreter to itself, in a thread too, unless it has Python to call.
        document = json.loads(jsontext.well_formed(body), object_hook=lambda found: found)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise Refusal(400, "the body is not a JSON object")
    return document


def checked_id(text: str, name: str) -> str:
    """It goes into a NATS header, and a delivery without one could not be told from a repeat."""
    if not re.fullmatch(r"[A-Za-z0-9_.:-]{1,128}", text):
        raise Refusal(400, f"{name} is missing or malformed")
    return text


def _same(expected: str, given: str) -> bool:
    return hmac.compare_digest(expected.encode(), given.encode())


def _unquoted(form: bytes) -> bytes:
    """In pieces that each start at an escape, since the library makes an object of every one."""
    pieces = []
    start = len(_FORM)
    while start < len(form):
        end = form.find(b"%", start + _PIECE)
        if end < 0:
            end = len(form)
        pieces.append(unquote_to_bytes(form[start:end].replace(b"+", b" ")))
        start = end
    return b"".join(pieces)
