"""The body of a file upload. The standard library's only encoder rewrites a file's line ends."""

import json
import os

from envoy_channel.protocol.http import Json

# How browsers put a file's name between quotes.
_NAME_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


def form(fields: Json, filename: str, mime: str, data: bytes) -> tuple[str, bytes]:
    """The content type and the bytes of `fields`, followed by `data` as the part `file`."""
    boundary = os.urandom(16).hex()
    opening = f"--{boundary}\r\nContent-Disposition: form-data; name="
    parts = [
        f'{opening}"{name}"\r\n\r\n{value if isinstance(value, str) else json.dumps(value)}\r\n'
        for name, value in fields.items()
    ]
    name = filename.translate(_NAME_ESCAPES)
    parts.append(f'{opening}"file"; filename="{name}"\r\nContent-Type: {mime}\r\n\r\n')
    pieces = "".join(parts).encode(errors="replace"), data, f"\r\n--{boundary}--\r\n".encode()
    return f"multipart/form-data; boundary={boundary}", b"".join(pieces)
