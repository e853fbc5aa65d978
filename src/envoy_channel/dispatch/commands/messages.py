"""Messages in an issue's conversation, and replies to a person who wrote to this session."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envoy_channel.dispatch import advice, pictures
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.command import ISSUE, MAX_BODY, Command
from envoy_channel.dispatch.fields import Text
from envoy_channel.dispatch.owners import check_same_owner
from envoy_channel.dispatch.refs import Ref

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_LONGEST_SESSION = Ref(agent="s" * 128)


class Message(Command):
    """Post in an issue's conversation, or answer a person's direct message.

    To answer a direct message, give its id to `--in-reply-to` and no `--issue`.
    """

    fields = (
        ISSUE,
        Text("body", "The message, in Markdown", required=True, most=MAX_BODY),
        Text("in_reply_to", "The message to answer: its full id or its address"),
        pictures.IMAGES,
    )
    example = "--issue OPS-7 --body 'Starting on the rotation now.'"
    local_default = "issue"

    def needs_owner(self) -> bool:
        return not self.given & {"issue", "in_reply_to"}

    def check(self) -> None:
        self.require_any("issue", "in_reply_to")
        parent = self.item("in_reply_to", "message", blocks=True)
        self._parent = parent
        self._issue: str = self.args.get("issue") or (parent.issue if parent else "")
        holder = Ref(issue=self._issue) if self._issue else _LONGEST_SESSION
        check_same_owner(self, "in_reply_to", parent, holder)
        self._pictures = pictures.load(self, "--body", self.args.get("body", ""), MAX_BODY, holder)

    def run(self, call: Call) -> list[str]:
        if self._parent and not self._issue:
            return self._reply_directly(call, self._parent.item)
        owner = Ref(issue=call.issue_key(self._issue))
        body = {"body": pictures.attach(call, owner, self.args["body"], self._pictures)}
        if parent := self._parent:
            body["in_reply_to"] = parent.item
            body |= {"in_reply_to_block": parent.block} if parent.block else {}
        message: records.Message = call.write("POST", ("issues", owner.issue, "messages"), body)
        call.details["message"] = message["id"]
        address = owner._replace(kind="message", item=message["id"]).address
        notes = advice.after_write(call, owner, message, "triage", "asks", "writes")
        return [f"Posted message {message['id']} ({address})", *notes]

    def _reply_directly(self, call: Call, parent_id: str) -> list[str]:
        text = pictures.attach(call, Ref(agent=call.session_id), self.args["body"], self._pictures)
        body = {"body": text, "attempt": 1}
        reply: records.Message = call.write(
            "POST", ("messages", parent_id, "reply"), body, follow_up="true"
        )
        call.details["message"] = reply["id"]
        thread = f"Read the conversation: dispatch read --message {parent_id}"
        if reply.get("duplicate") or reply["body"].strip() != text.strip():
            return [
                f"Nothing was posted: message {parent_id} has your reply {reply['id']}.",
                thread,
            ]
        kind = "reply" if reply.get("in_reply_to") in (None, parent_id) else "follow-up"
        return [f"Posted {kind} {reply['id']} to message {parent_id}.", thread]
