"""Pictures going in, attached to a text, and coming out, saved for the model to open."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from envoy_channel.dispatch import lookup, refs
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.command import Command
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.fields import Many, Text, too_long
from envoy_channel.dispatch.grammar import read_whole
from envoy_channel.dispatch.refs import Ref
from envoy_channel.util.text import one_line, utf16_length

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

IMAGES = Many(
    Text("images", "The path of a PNG, JPEG, GIF or WebP picture to attach, up to 25 MiB")
)
MAX_FILE_BYTES = 25 << 20
MAX_SHOWN_BYTES = 3_750_000

_PER_READ = 8
_BYTES_PER_READ = 10 << 20
_EXTENSIONS = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}


class Picture(NamedTuple):
    name: str
    mime: str
    data: bytes


def mime_of(data: bytes) -> str | None:
    """The type of picture that `data` is, whatever its file is called."""
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp"
    starts = {
        b"\x89PNG\r\n\x1a\n": "png",
        b"\xff\xd8\xff": "jpeg",
        b"GIF87a": "gif",
        b"GIF89a": "gif",
    }
    return next((f"image/{kind}" for start, kind in starts.items() if data.startswith(start)), None)


def load(command: Command, label: str, text: str, most: int, target: Ref | None) -> list[Picture]:
    """The command's `--image` files, checking that `text` will still fit with their lines."""
    pictures = []
    for path in command.args.get("images", []):
        try:
            data = read_whole(command.surroundings.read_file, path, MAX_FILE_BYTES)
            mime = mime_of(data)
            if not mime:
                raise ValueError(f"{path} is not a PNG, JPEG, GIF or WebP picture")
            pictures.append(Picture(one_line(os.path.basename(path)), mime, data))
        except ValueError as error:
            command.problems.append(f"--image {error}")
    # The server picks slug and version, so leave room for a numbered slug and a late version.
    holder = target or Ref(issue="PROJECTKEY-99999")
    lines = [_line(one, holder, "x" * (len(one.name) + 3), 999) for one in pictures]
    length = utf16_length(_joined(text, lines))
    if length > most:
        command.problems.append(too_long(label + " with its pictures" * bool(lines), length, most))
    return pictures


def attach(call: Call, holder: Ref, text: str, pictures: list[Picture]) -> str:
    """Upload `pictures`, and return `text` with a line that shows each."""
    lines = []
    for picture in pictures:
        path = *holder.holder_path, "artifacts"
        try:
            stored = call.upload(path, {"name": picture.name}, picture.mime, picture.data)
        except DispatchError as error:
            error.adding(f"That was the upload of {picture.name}; your text was not posted.")
            raise
        lines.append(
            _line(picture, holder, stored["artifact"]["slug"], stored["version"]["number"])
        )
    return _joined(text, lines)


def _line(picture: Picture, holder: Ref, slug: str, version: int) -> str:
    name = re.sub(r"[\\\[\]]", r"\\\g<0>", picture.name)
    return f"![{name}]({Ref(*holder[:3], slug, version=version).address})"


def _joined(text: str, lines: list[str]) -> str:
    return "\n".join([text, "", *lines]) if lines else text


def show(call: Call, address: str, data: bytes) -> str | None:
    """Save a picture and list it after the result. Returns why not, if it cannot be shown."""
    from hashlib import sha256

    mime = mime_of(data)
    if not mime:
        return "not a PNG, JPEG, GIF or WebP picture"
    if len(data) > MAX_SHOWN_BYTES:
        return too_large(len(data))
    try:
        path = call.folder.write(
            f"pictures/{sha256(data).hexdigest()[:16]}.{_EXTENSIONS[mime]}", data
        )
    except OSError as error:
        return f"could not be saved: {error}"
    call.pictures.append(f"- picture: {path} ({mime}, {len(data)} bytes)")
    call.shown.first_time("pictures", address)
    return None


def too_large(size: int) -> str:
    return f"too large to show ({size} bytes; the limit is {MAX_SHOWN_BYTES})"


def show_embedded(call: Call, texts: Iterable[str]) -> list[str]:
    """Fetch the pictures in `texts`, which come oldest first, and list what became of each."""
    embedded = r"!\[(?:\\.|[^\\\[\]\n]){0,500}\]\((dispatch://[^()\s]+)\)"
    newest_first = [text for text in texts if "](dispatch://" in text][::-1]
    addresses = dict.fromkeys(one for text in newest_first for one in re.findall(embedded, text))
    lines = []
    room = _BYTES_PER_READ
    tried = 0
    for address in addresses:
        try:
            if call.shown.has("pictures", address):
                raise ValueError("shown earlier")
            tried += 1
            if tried > _PER_READ:
                raise ValueError(f"a read shows {_PER_READ} at most")
            data = _fetch(call, refs.parse(address, []), room)
            if why := show(call, address, data):
                raise ValueError(why)
            room -= len(data)
            lines.append(f"- {address}: picture {len(call.pictures)} below")
        except (DispatchError, ValueError) as why_not:
            lines.append(one_line(f"- {address}: {why_not}; see it with dispatch doc-read --ref"))
    return ["Pictures:", *lines] if lines else []


def _fetch(call: Call, ref: Ref, room: int) -> bytes:
    if not ref.document:
        raise ValueError("not a picture")
    path = *ref.holder_path, "artifacts", ref.document
    artifact: records.Artifact = call.get(*path, patient=False)
    version = lookup.version_of(artifact, ref.version)
    size = version.get("size") or 0
    if size <= min(room, MAX_SHOWN_BYTES):
        data = lookup.file_bytes(call, artifact, version)
        size = len(data)
    if size > MAX_SHOWN_BYTES:
        raise ValueError(too_large(size))
    if size > room:
        raise ValueError(f"a read shows {_BYTES_PER_READ >> 20} MiB at most")
    return data
