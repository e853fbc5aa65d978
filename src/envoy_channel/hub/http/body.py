"""Reads a request's body, up to a limit."""

from starlette.requests import ClientDisconnect, Request

from envoy_channel.util.errors import Refusal


async def read_body(request: Request, limit: int) -> bytes:
    """Raises `Refusal`: 413 as soon as the body passes `limit` bytes, 400 if it is cut short."""
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            size += len(chunk)
            if size > limit:
                raise Refusal(413, f"a request's body can have at most {limit} bytes")
    except ClientDisconnect:
        raise Refusal(400, "the request was cut short") from None
    return b"".join(chunks)
