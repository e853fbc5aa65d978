"""Reading a document, its structure, or a file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from envoy_channel.dispatch import item_text, lookup, pictures
from envoy_channel.dispatch.call import Call, meanwhile
from envoy_channel.dispatch.command import OWNER, Command
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.fields import Number, Switch
from envoy_channel.dispatch.output import harmless
from envoy_channel.dispatch.owners import whole_owner
from envoy_channel.util.text import head, one_line

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_OPENING = 60


class DocRead(Command):
    """Print a document with its open threads, or a file; save a picture.

    With an issue alone, it reads the issue's own document.
    """

    fields = (
        *OWNER,
        Number("version", "This stored version, not the live text", least=1),
        Switch(
            "blocks", "List the live document's blocks, with the ids and tokens that edits take"
        ),
    )
    example = "--issue OPS-7 --artifact plan.md"

    def check(self) -> None:
        self._target = whole_owner(self, stored_versions=True)
        pinned = self._target.version if self._target else None
        self._version: int | None = self.args.get("version", pinned)
        if pinned and pinned != self._version:
            self.problems.append(
                f"--version {self._version} and --ref's @v{pinned} differ; give one"
            )
        if self.uses("blocks") and (pinned or "version" in self.given):
            self.problems.append("--blocks lists the live document, so it takes no version")

    def run(self, call: Call) -> list[str]:
        assert self._target
        where = lookup.document(call, self._target, from_ref="artifact" not in self.given)
        artifact = where.artifact
        if artifact["kind"] != "doc":
            if self.uses("blocks"):
                raise DispatchError(f"{artifact['name']} is a file, and only a document has blocks")
            return _file(call, where, lookup.version_of(artifact, self._version))
        if self.uses("blocks"):
            return _blocks(call, artifact["id"])
        threads = meanwhile(lambda: _open_threads(call, where))
        which = ("versions", str(self._version)) if self._version else ("text",)
        text: records.DocumentText = call.get("artifacts", artifact["id"], *which)
        notes = [*_token(text), *item_text.approval(artifact), *threads()]
        markdown = text["markdown"]
        if harmless(markdown) != markdown:
            _save_exact(call, artifact, markdown.encode(errors="replace"))
        return [markdown.removesuffix("\n"), "", *notes] if notes else [markdown]


def _save_exact(call: Call, artifact: records.Artifact, data: bytes) -> None:
    """Quoting or uploading what was printed would go wrong, if that is not what is stored."""
    from hashlib import sha256

    name = re.sub(r"[^\w.-]", "_", artifact["name"][-60:], flags=re.ASCII)
    name = f"out/{sha256(data).hexdigest()[:16]}-{name}"  # Reading it again adds no copy.
    try:
        where = f"are in {call.folder.write(name, data)}"
    except OSError as error:
        where = f"could not be saved: {error}"
    call.notices.append(f"It cannot be printed exactly as stored. Its exact bytes {where}")


def _token(text: records.DocumentText) -> list[str]:
    return [f"Document token: {text['token']}"] if text.get("token") else []


def _open_threads(call: Call, where: lookup.Document) -> list[str]:
    comments: list[records.Comment] = call.get(*where.path, "comments")
    replies = defaultdict(list)
    for comment in comments:
        replies[comment.get("ask_id") or comment.get("reply_to")].append(comment)
    roots: list[tuple[str, records.Post]]
    roots = [("comment", one) for one in replies.pop(None, []) if not one.get("resolved")]
    roots += [("ask", ask) for ask in where.open_asks(call)]
    lines = []
    for kind, root in roots:
        anchor = root.get("anchor")
        if anchor and anchor["artifact_id"] == where.artifact["id"]:
            lines += [item_text.entry(root, kind), *item_text.nested(replies[root["id"]])]
    return ["Open anchored threads:", *lines] if lines else []


def _file(call: Call, where: lookup.Document, version: records.Version) -> list[str]:
    artifact = where.artifact
    mime = version.get("mime") or "unknown type"
    size = version.get("size") or 0
    heading = f"{artifact['name']}, version {version['number']}: {mime}"
    if artifact["kind"] == "image" and size > pictures.MAX_SHOWN_BYTES:
        return [f"{heading}, {pictures.too_large(size)}."]
    data = lookup.file_bytes(call, artifact, version)
    heading += f", {len(data)} bytes"
    if pictures.mime_of(data):
        why_not = pictures.show(call, where.ref._replace(version=version["number"]).address, data)
        return [f"{heading}; {why_not}." if why_not else heading]
    try:
        text = None if b"\0" in data else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or harmless(text).encode() != data:
        _save_exact(call, artifact, data)
    return [f"{heading}. It is not UTF-8 text."] if text is None else [heading, text]


def _blocks(call: Call, artifact_id: str) -> list[str]:
    text: records.DocumentText = call.get("artifacts", artifact_id, "text")
    blocks: list[records.Block] = call.get("artifacts", artifact_id, "blocks")
    again: records.DocumentText = call.get("artifacts", artifact_id, "text")
    # A block is a range of the text, so it means nothing against any other text.
    if again["markdown"] != text["markdown"]:
        raise DispatchError("the document changed while its blocks were read; run this again")
    return [
        *(list(_outline(blocks, text["markdown"].encode(errors="replace"))) or ["No blocks."]),
        *_token(again),
    ]


def _outline(blocks: list[records.Block], source: bytes) -> Iterator[str]:
    ends: list[int] = []
    for block in sorted(blocks, key=lambda block: (block["from"], -block["to"])):
        while ends and ends[-1] < max(block["to"], block["from"] + 1):
            ends.pop()
        indent = "  " * len(ends)
        ends.append(block["to"])
        start = source[block["from"] : min(block["to"], block["from"] + 8 * _OPENING)]
        counts = block.get("references") or {}
        facts = [f"{block['id']} {block['type']}", block.get("token")]
        facts.append(f"comments {counts.get('comments', 0)}, asks {counts.get('asks', 0)}")
        facts.append(head(one_line(start.decode(errors="ignore")), _OPENING))
        yield f"{indent}- {' · '.join(filter(None, facts))}"
        table = block.get("table")
        for row in table["rows"] if table else []:
            yield f"{indent}  - row {row['index']} ({row['id']})"
            for cell in row["cells"]:
                about = f"column {cell['column']} ({cell['id']}) {cell.get('header') or ''}"
                yield f"{indent}    - {one_line(about)}: {head(one_line(cell['text']), _OPENING)}"
