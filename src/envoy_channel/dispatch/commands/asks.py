"""Putting a question to a person, and looking after it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envoy_channel.dispatch import advice, hits, lookup, pictures
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.command import ARTIFACT, EXAMPLE_ID, ISSUE, PROJECT, Command
from envoy_channel.dispatch.fields import Choice, Number, Options, Record, Switch, Text
from envoy_channel.dispatch.owners import named_owner
from envoy_channel.dispatch.refs import Ref

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

MAX_QUESTION = 2000

_ASK = Text(
    "ask",
    "The ask: its id, its address, or 8 or more characters of the id of one that you have open",
    required=True,
)
_CHOICES = (
    Options("A choice, as `Label: what follows from it`"),
    Switch("multiple", "Let the person pick several options"),
    Choice("urgency", "How soon you need the answer; a new ask is med", "low med high blocking"),
)
_WORDING = ("options", "multiple", "urgency")


class Ask(Command):
    """Ask a person a question; the answer comes to this session.

    Write it for someone who has not seen your work: the facts, the choice, your recommendation.
    With the local hub, no owner is needed.
    """

    fields = (
        ISSUE,
        PROJECT,
        ARTIFACT,
        Text("ref", "An address to cite below the question; alone, it also names the owner"),
        Text("question", "The question", required=True, most=MAX_QUESTION),
        *_CHOICES,
        Record(
            "anchor",
            "The passage that it is about; occurrence counts from 0",
            Text("artifact", required=True),
            Text("quote", required=True),
            Number("occurrence"),
        ),
        pictures.IMAGES,
    )
    example = (
        "--issue OPS-7 --question 'The staging key expires on Friday. Rotate it today? I would.' "
        "--option 'Today: staging is down for a minute' --option 'Thursday: no slack if it fails'"
    )
    local_default = "issue"

    def check(self) -> None:
        cited = self.reference("ref")
        self._question: str = self.args.get("question", "")
        if cited:
            typed: str = self.args["ref"]
            address = typed if typed.startswith("dispatch://") else cited.address
            if typed not in self._question and address not in self._question:
                self._question += f"\n\nRef: {address}"
        self._target = self._find_target(None if self.given & {"issue", "project"} else cited)
        label = (
            "--question"
            if self._question == self.args.get("question")
            else "--question and its --ref"
        )
        self._pictures = pictures.load(self, label, self._question, MAX_QUESTION, self._target)

    def _find_target(self, ref: Ref | None) -> Ref | None:
        anchored = self.args.get("anchor", {}).get("artifact", "")
        if ref and ref.agent:
            self.problems.append(f"--ref {ref.address} is on no issue; add --issue")
            return None
        target = named_owner(self, ref and ref.owner, bare_project="anchor" in self.given)
        if not target:
            return None
        if anchored and target.document not in ("", anchored):
            self.problems.append(
                f"{target.document} and the anchor's {anchored} are two documents; name one"
            )
        elif target.issue and target.document and "anchor" not in self.given:
            self.problems.append(
                "on an issue, --artifact needs --anchor-json to quote a passage of it; "
                "without that the ask goes on the issue"
            )
        return target._replace(document=target.document or anchored)

    def run(self, call: Call) -> list[str]:
        assert self._target
        where = lookup.place(call, self._target, from_ref=not self.given & {"artifact", "anchor"})
        owner = where.owner
        body = self.pick(*_WORDING)
        body["question"] = pictures.attach(call, owner, self._question, self._pictures)
        if "anchor" in self.args and isinstance(where, lookup.Document):
            body["anchor"] = {**self.args["anchor"], "artifact": where.artifact["id"]}
        ask: records.Ask = call.write("POST", (*where.path, "asks"), body)
        advice.note_following(call, ask["id"], owner)
        project = owner.project or owner.issue.rpartition("-")[0]
        check = (ask.get("advice") or {}).get("suggestions")
        return [
            f"Asked {ask['id']} on {owner.label} (urgency {ask['urgency']}): {ask['question']}",
            *hits.related_check(check, project, self.args["question"], call.dashboard),
            "You follow this ask.",
            *advice.after_write(call, owner, ask, "triage", "writes"),
        ]


class _OnAsk(Command):
    def check(self) -> None:
        self._ask = self.item("ask", "ask", prefix="anywhere")

    def ask_id(self, call: Call) -> str:
        assert self._ask
        return lookup.item_id(call, self._ask)


class EditAsk(_OnAsk):
    """Reword an open ask of yours.

    The options given replace all the old ones.
    """

    fields = (_ASK, Text("question", "The new question", most=MAX_QUESTION), *_CHOICES)
    example = f"--ask {EXAMPLE_ID} --urgency blocking"

    def check(self) -> None:
        super().check()
        self.require_any("question", *_WORDING)

    def run(self, call: Call) -> list[str]:
        ask: records.Ask = call.write(
            "PATCH", ("asks", self.ask_id(call)), self.pick("question", *_WORDING)
        )
        return [f"Ask edited: {ask['question']}"]


class ResolveAsk(_OnAsk):
    """Close an ask that no longer needs an answer."""

    fields = (
        _ASK,
        Choice(
            "kind",
            "Whether you take it back or it was settled another way",
            "retracted resolved",
            required=True,
        ),
        Text("reason", "Why, for the person who saw it", required=True),
    )
    example = f"--ask {EXAMPLE_ID} --kind resolved --reason 'The key was rotated by hand.'"

    def run(self, call: Call) -> list[str]:
        ask_id = self.ask_id(call)
        call.write("POST", ("asks", ask_id, "resolve"), self.pick("kind", "reason"))
        return [f"{self.args['kind'].title()} ask {ask_id}: {self.args['reason']}"]


class Follow(_OnAsk):
    """Start or stop receiving an ask's answer and replies."""

    fields = (_ASK, Choice("action", "Which", "follow unfollow", required=True))
    example = f"--ask {EXAMPLE_ID} --action follow"

    def run(self, call: Call) -> list[str]:
        ask_id = self.ask_id(call)
        path = "asks", ask_id, "followers", call.session_id
        if self.args["action"] == "unfollow":
            call.write("DELETE", path, {})
            return [f"Unfollowed ask {ask_id}."]
        ask: records.Ask = call.get("asks", ask_id)["ask"]
        call.write("PUT", path, {})
        advice.note_following(call, ask_id, lookup.owner_of(call, ask))
        closed = "" if ask["state"] == "open" else f" It is already {hits.outcome(ask)}"
        return [f"Following ask {ask_id}.{closed}"]
