"""What a request is answered while there is no real server. No I/O and no clock."""

from __future__ import annotations

import json

HOLD_SECONDS = 15.0
"""How long a tool call waits for the install before it is told of it."""

_INSTALLING = (
    "Envoy is still installing its libraries, which happens once and usually takes under a minute. "
    "The call did nothing; try it again shortly."
)


def excuse(line: bytes, *, waited: float, failure: str | None, patient: bool) -> bytes | None:
    """The bytes that dispose of `line`, or None to keep it for the real server.

    A `patient` Legion pane opens its phase with a call, which waits while there is hope.
    """
    try:
        message = json.loads(line)
        method = message["method"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return b""
    hopeful = failure is None and (patient or waited < HOLD_SECONDS)
    if "id" not in message:  # It may cancel a call that is being kept.
        return None if hopeful else b""
    if method != "tools/call":
        return _reply(message["id"], error={"code": -32601, "message": "Method not found"})
    if hopeful:
        return None
    text = f"Envoy is not available: {failure}" if failure else _INSTALLING
    content = [{"type": "text", "text": text}]
    return _reply(message["id"], result={"content": content, "isError": True})


def _reply(request: object, **outcome: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": request, **outcome}).encode() + b"\n"
