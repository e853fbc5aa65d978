"""What one phase of work leaves for the next: handoffs, and the results of checks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.command import THE_ISSUE, Command
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.fields import Choice, Many, Number, Text, read_json, too_long
from envoy_channel.dispatch.output import exact_json
from envoy_channel.dispatch.summaries import actor_name
from envoy_channel.util.text import counted, one_line

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_MAX_HANDOFF_BYTES = 262_144
_PHASE_FORM = (
    "[a-z][a-z0-9-]{0,31}",
    "up to 32 lower-case letters, digits and hyphens, a letter first",
)
_PHASE = Text("phase", "The phase, such as plan or implement", required=True, form=_PHASE_FORM)


class HandoffWrite(Command):
    """Record a phase's handoff as its next version."""

    fields = (
        THE_ISSUE,
        _PHASE,
        Text(
            "body",
            f"One JSON object of at most {_MAX_HANDOFF_BYTES} bytes, stored as written",
            required=True,
        ),
    )
    example = """--issue OPS-7 --phase plan --body '{"steps": ["staging", "production"]}'"""
    names_code = True

    def check(self) -> None:
        body = self.args.get("body")
        if body is None:
            return
        try:
            size = len(body.encode())
            if size > _MAX_HANDOFF_BYTES:
                self.problems.append(too_long("--body", size, _MAX_HANDOFF_BYTES, "byte"))
            elif not isinstance(read_json(body), dict):
                self.problems.append("--body must be one JSON object")
        except ValueError as error:
            self.problems.append(f"--body {error}")

    def run(self, call: Call) -> list[str]:
        key = call.issue_key(self.args["issue"])
        phase = self.args["phase"]
        handoff: records.Handoff = call.write(
            "POST", ("issues", key, "handoffs", phase), self.pick("body")
        )
        call.details["handoff"] = handoff["id"]
        return [f"Recorded {_named(handoff)}"]


class HandoffRead(Command):
    """Print a phase's handoff: one line about it, then its JSON."""

    fields = (THE_ISSUE, _PHASE, Number("version", "This version, not the latest", least=1))
    example = "--issue OPS-7 --phase plan"
    names_code = True

    def run(self, call: Call) -> list[str]:
        key = call.issue_key(self.args["issue"])
        phase = self.args["phase"]
        if version := self.args.get("version"):
            listed: list[records.Handoff] = call.get("issues", key, "handoffs")
            ids = {one["version"]: one["id"] for one in listed if one["phase"] == phase}
            if version not in ids:
                latest = f"the latest is {max(ids)}" if ids else "it has none"
                text = f"{key} has no version {version} of its {phase} handoff; {latest}"
                raise DispatchError(text, status=404, body={"code": "HANDOFF_NOT_FOUND"})
            handoff: records.Handoff = call.get("handoffs", ids[version])
        else:
            handoff = call.get("issues", key, "handoffs", phase, "latest")
        call.details["handoff"] = handoff["id"]
        by = f"by {actor_name(handoff['author'])} at {handoff['created_at']}"
        return [one_line(f"Read {_named(handoff)}, written {by}"), exact_json(handoff["body"])]


def _named(handoff: records.Handoff) -> str:
    return "the {phase} handoff of {issue_key}, version {version} (id {id})".format_map(handoff)


class Result(Command):
    """Record one run of a check in an issue's Verification document.

    The last line printed is Dispatch's own record of it, to be copied unchanged.
    """

    fields = (
        THE_ISSUE,
        Text("check", "The check's block id", required=True),
        Text("role", "In which role you ran it", required=True, most=32),
        Choice("verdict", "How it went", "pass fail", required=True),
        Text(
            "commit",
            "The commit that it ran at",
            required=True,
            form=("[0-9a-fA-F]{40}", "40 hex digits"),
        ),
        Text("surface", "Where it ran", least=0),
        Text("run", "What you ran", least=0),
        Text("observed", "What you saw", least=0),
        Text("negative_control", "How you showed that the check can fail", least=0),
        Number("failed", "How many cases failed"),
        Number("skipped", "How many were skipped"),
        Number("excluded", "How many were left out"),
        Many(Text("screenshots", "The address of a picture already uploaded")),
    )
    example = (
        "--issue OPS-7 --check old-key-refused --role tester --verdict pass "
        "--commit 9fceb02d0ae598e95dc970b74767f19372d61af8 --observed 'The old key gets 401.'"
    )

    def run(self, call: Call) -> list[str]:
        key = call.issue_key(self.args["issue"])
        body = {name: value for name, value in self.args.items() if name != "issue"}
        answer: records.RecordedResult = call.write(
            "POST", ("issues", key, "results"), {**body, "commit": body["commit"].lower()}
        )
        result = answer["result"]
        call.details["result"] = result["id"]
        recorded = (
            "Recorded {verdict} for check {check_block_id} of {check_issue_key} "
            "at {commit_sha}, as {role} (result {id})."
        )
        return [recorded.format_map(result), answer["line"]]


class Results(Command):
    """List an issue's checks, each with its latest result."""

    fields = (THE_ISSUE,)
    example = "--issue OPS-7"

    def run(self, call: Call) -> list[str]:
        key = call.issue_key(self.args["issue"])
        answer: records.Checks = call.get("issues", key, "results")
        if not answer["verification_artifact_id"]:
            return [f"{key} has no Verification document, and so no checks."]
        checks = answer["checks"] or []
        return [f"{counted(len(checks), 'check')} on {key}.", *map(_check_row, checks)]


def _check_row(check: records.Check) -> str:
    latest = "no result"
    if results := check.get("results"):
        latest = "{verdict} at {commit_sha} by {role}".format_map(results[0])
        if currency := results[0].get("currency"):
            latest += f" ({currency})"
    return one_line(f"- {check['block_id']} [{check['when']}] {check['text']} · {latest}")
