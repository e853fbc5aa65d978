"""Uploading and editing documents and files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from envoy_channel.dispatch import advice, guards, hits, lookup
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.client import MAX_JSON_BYTES
from envoy_channel.dispatch.command import ISSUE, OWNER, PROJECT, Command
from envoy_channel.dispatch.fields import Choice, Many, Number, Record, Records, Text, too_long
from envoy_channel.dispatch.grammar import read_whole, text_of
from envoy_channel.dispatch.owners import named_owner, whole_owner
from envoy_channel.dispatch.pictures import MAX_FILE_BYTES, mime_of

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_MAX_DOCUMENT_BYTES = 1 << 20
_MARKDOWN = (".md", ".markdown")


class Artifact(Command):
    """Upload a document or a file; the same name again makes its next version.

    Markdown, up to 1 MiB, becomes a document that people can comment on. Any other file may be
    up to 25 MiB.
    """

    fields = (
        ISSUE,
        PROJECT,
        Text("name", "Its file name", required=True),
        Text("path", "The file to upload"),
        Text("content", "A document's Markdown, in place of a file", least=0),
        Text("summary", "What this version changes"),
    )
    example = "--issue OPS-7 --name plan.md --content '# Plan' --summary 'First draft'"

    def check(self) -> None:
        self._target = named_owner(self, None, bare_project=True)
        self.require_any("path", "content")
        self.refuse_together("path", "content")
        name = self.args.get("name", "")
        self._markdown: str | None = self.args.get("content")
        if "content" in self.given and _extension(name) not in ("", *_MARKDOWN):
            self.problems.append(
                f"--content is Markdown, so --name cannot end in {_extension(name)}; use --path"
            )
        if path := self.args.get("path"):
            try:
                self._data = read_whole(self.surroundings.read_file, path, MAX_FILE_BYTES)
                if (_extension(name) or _extension(path)) in _MARKDOWN:
                    self._markdown = text_of(self._data, path)
            except ValueError as error:
                self.problems.append(f"--path {error}")
        if self._markdown is not None:
            self._data = self._markdown.encode()
            if len(self._data) > _MAX_DOCUMENT_BYTES:
                self.problems.append(
                    too_long("the document", len(self._data), _MAX_DOCUMENT_BYTES, "byte")
                )

    def run(self, call: Call) -> list[str]:
        assert self._target
        holder = self._target
        if holder.issue:
            holder = holder._replace(issue=call.issue_key(holder.issue))
        path = *holder.holder_path, "artifacts"
        fields = self.pick("name", "summary")
        # JSON can spell a byte with six, and Dispatch limits it. A form carries bytes as they are.
        if "content" in self.args and len(self._data) < MAX_JSON_BYTES // 8:
            answer: records.Upload = call.write("POST", path, {**fields, "content": self._markdown})
        else:
            answer = call.upload(path, fields, self._mime(), self._data)
            call.wrote = True
        artifact = answer["artifact"]
        call.details["artifact"] = artifact["id"]
        stored = holder._replace(document=artifact["slug"])
        kinds = [
            "openers",
            "triage",
            "approval",
            *(["decisions"] if artifact.get("primary") else []),
        ]
        return [
            f"Uploaded {artifact['name']} as version {answer['version']['number']} "
            f"(artifact slug {artifact['slug']}; {stored.address})",
            *advice.after_write(call, stored.owner, answer, *kinds),
        ]

    def _mime(self) -> str:
        if self._markdown is not None:
            return "text/markdown"
        from mimetypes import guess_type

        named = "file" + (_extension(self.args["name"]) or _extension(self.args["path"]))
        return mime_of(self._data) or guess_type(named)[0] or "application/octet-stream"


def _extension(name: str) -> str:
    return os.path.splitext(name)[1].lower()


class DocEdit(Command):
    """Edit a live document, keeping its comments in place.

    Operations: `replace` (find, with), `delete` (find or block), `insert` (markdown, and after or
    before), `retype` (block, type, attributes), `move` (block, and after or before), `delete_row`
    and `delete_column` (block, index). `after` and `before` take a quote, `start`, `end`,
    `heading:<text>` or `block:<id>`. An edit that would remove an open ask's block is refused.
    """

    fields = (
        *OWNER,
        Records(
            Record(
                "ops",
                "The operations, applied in order",
                Choice(
                    "op",
                    "",
                    "replace delete insert retype move delete_row delete_column",
                    required=True,
                ),
                Text("find"),
                Text("with", least=0),
                Number("occurrence"),
                *map(Text, ("markdown", "after", "before", "block")),
                Number("index"),
                Text("type"),
                Record("attributes", ""),
            ),
            required=True,
        ),
        Record(
            "precondition",
            "Edit only if a token is as you read it: the document's, or each block's id and token",
            Text("document"),
            Many(
                Record("blocks", "", Text("id", required=True), Text("token", required=True)),
                least=1,
            ),
        ),
        Text("summary", "What this version changes"),
    )
    example = """--issue OPS-7 --ops-json '[{"op":"replace","find":"yearly","with":"monthly"}]'"""

    def check(self) -> None:
        self._target = whole_owner(self)
        if len(self.args.get("precondition", {"document": ""})) != 1:
            self.problems.append("--precondition-json takes exactly one of document and blocks")

    def run(self, call: Call) -> list[str]:
        assert self._target
        where = lookup.document(call, self._target, from_ref="artifact" not in self.given)
        guards.keep_open_asks(call, where, self.args["ops"])
        path = "artifacts", where.artifact["id"], "edits"
        answer: records.Edited = call.write(
            "POST", path, self.pick("ops", "precondition", "summary")
        )
        version = answer.get("version")
        made = f"version {version['number']}" if version else "no new version"
        return [
            f"Applied {answer['applied']} ops ({made})",
            *_decision_checks(call, where.artifact["project"], answer.get("advice") or {}),
            *_without_effect(answer),
            *([f"Document token: {answer['token']}"] if answer.get("token") else []),
            *advice.after_write(call, where.owner, answer, "triage", "asks", "approval"),
        ]


def _decision_checks(call: Call, project: str, advised: records.Advice) -> Iterator[str]:
    for check in advised.get("decision_block_checks") or []:
        yield f"New decision block {check['block_id']}:"
        yield from hits.related_check(
            check.get("suggestions"), project, check["question"], call.dashboard
        )


def _without_effect(answer: records.Edited) -> Iterator[str]:
    if unchanged := answer.get("unchanged_ops"):
        yield f"These ops changed nothing (counting from 0): {', '.join(map(str, unchanged))}."
    elif answer.get("changed") is False:
        yield "The document is as it was."
    if lost := answer.get("lost_ops"):
        yield (
            f"Someone's edit at the same moment removed what these ops wrote (counting from 0): "
            f"{', '.join(map(str, lost))}. Read the document again."
        )
    elif answer.get("lost_ops", []) is None:
        yield "Dispatch could not tell whether every op survived. Read the document again."
