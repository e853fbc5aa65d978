"""Comments on issues, on passages of documents, and under asks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envoy_channel.dispatch import advice, lookup, pictures
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.command import EXAMPLE_ID, MAX_BODY, OWNER, Command
from envoy_channel.dispatch.fields import Choice, Number, Text
from envoy_channel.dispatch.owners import check_same_owner, whole_owner
from envoy_channel.protocol.http import Json

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_OCCURRENCE = Number("occurrence", "Which match of the quote, counting from 0")


class Comment(Command):
    """Comment on an issue or a passage, or reply to a comment or an ask."""

    fields = (
        *OWNER,
        Text("quote", "The exact passage of the document to comment on"),
        _OCCURRENCE,
        Text("body", "The comment, in Markdown", required=True, most=MAX_BODY),
        Text("reply_to", "The comment to reply to: its full id or its address"),
        Text("reply_to_ask", "The ask to reply under: its full id or its address"),
        Choice("turn", "Whom the ask waits on after this reply; human unless given", "agent human"),
        pictures.IMAGES,
    )
    example = "--issue OPS-7 --body 'Staging has the new key. Production follows on Monday.'"
    local_default = "issue"

    def check(self) -> None:
        target = whole_owner(self)
        self._target = target
        if target and "quote" in self.given and not target.document:
            self.problems.append("--quote needs a document: add --artifact")
        if target and target.issue and target.document and "quote" not in self.given:
            self.problems.append(
                "on an issue, a document needs --quote; without one the comment goes on the issue"
            )
        self.require_for("occurrence", "quote")
        self.require_for("turn", "reply_to_ask")
        self.refuse_together("reply_to", "reply_to_ask")
        self._reply: dict[str, str] = {}
        for name, kind, key in (
            ("reply_to", "comment", "reply_to"),
            ("reply_to_ask", "ask", "ask_id"),
        ):
            if parent := self.item(name, kind, blocks=True):
                check_same_owner(self, name, parent, target)
                self._reply = {key: parent.item}
                self._reply |= {"reply_to_block": parent.block} if parent.block else {}
        self._pictures = pictures.load(self, "--body", self.args.get("body", ""), MAX_BODY, target)

    def run(self, call: Call) -> list[str]:
        assert self._target
        where = lookup.place(call, self._target, from_ref="artifact" not in self.given)
        text = pictures.attach(call, where.owner, self.args["body"], self._pictures)
        body = {"body": text, **self._reply, **self.pick("turn"), **_anchor(self, where)}
        comment: records.Comment = call.write("POST", (*where.path, "comments"), body)
        call.details["comment"] = comment["id"]
        ask_id = self._reply.get("ask_id")
        if not ask_id:
            notes = advice.after_write(call, where.owner, comment, "triage", "asks", "writes")
            return [f"Posted comment {comment['id']}", *notes]
        advice.note_following(call, ask_id, where.owner)
        turn = comment.get("ask_waiting_on") or comment.get("turn")
        state = f"ask now waiting on {turn}" if turn else "the ask is closed"
        own = (comment.get("advice") or {}).get("your_open_asks") or []
        kinds = ["triage"] if any(ask["id"] == ask_id for ask in own) else ["triage", "asks"]
        return [
            f"Replied on ask {ask_id} (comment {comment['id']}; {state}).",
            *advice.after_write(call, where.owner, comment, *kinds),
        ]


class Suggest(Command):
    """Propose new words for a passage, for a person to accept."""

    fields = (
        *OWNER,
        Text("quote", "The exact passage to replace", required=True),
        Text("replace_with", "The new words; empty deletes the passage", required=True, least=0),
        Text("body", "Why", most=MAX_BODY),
        _OCCURRENCE,
    )
    example = "--issue OPS-7 --artifact spec --quote 'every year' --replace-with 'every 90 days'"

    def check(self) -> None:
        self._target = whole_owner(self)
        if self._target and not self._target.document:
            self.problems.append("a suggestion needs a document: add --artifact, such as spec")

    def run(self, call: Call) -> list[str]:
        assert self._target
        where = lookup.document(call, self._target, from_ref="artifact" not in self.given)
        body = {
            **self.pick("body"),
            **_anchor(self, where),
            "suggestion": self.pick("replace_with"),
        }
        comment: records.Comment = call.write("POST", (*where.path, "comments"), body)
        call.details["comment"] = comment["id"]
        notes = advice.after_write(call, where.owner, comment, "triage")
        return [f"Posted suggestion {comment['id']}", *notes]


class ResolveComment(Command):
    """Mark a comment's thread as dealt with."""

    fields = (
        Text(
            "comment",
            "Its full id, or its address, where 8 characters of the id are enough",
            required=True,
        ),
    )
    example = f"--comment {EXAMPLE_ID}"

    def check(self) -> None:
        self._comment = self.item("comment", "comment", prefix="reference")

    def run(self, call: Call) -> list[str]:
        assert self._comment
        comment: records.Comment = call.write(
            "POST", ("comments", lookup.item_id(call, self._comment), "resolve"), {}
        )
        return [f"Resolved comment {comment['id']} on {lookup.owner_of(call, comment).label}."]


def _anchor(command: Command, where: lookup.Place) -> Json:
    if "quote" not in command.args or not isinstance(where, lookup.Document):
        return {}
    return {"anchor": {"artifact": where.artifact["id"], **command.pick("quote", "occurrence")}}
