"""Asking for a document's approval, and giving a plan's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envoy_channel.dispatch import advice, guards, lookup
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.command import ARTIFACT, ISSUE, PROJECT, THE_ISSUE, Command
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.fields import Number, Switch, Text
from envoy_channel.dispatch.owners import named_owner

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records


class RequestApproval(Command):
    """Ask a person to approve a document's latest version.

    It is refused while the document has an open ask block.
    """

    fields = (
        ISSUE,
        PROJECT,
        ARTIFACT,
        Text("summary", "What the person is approving, or what changed since", required=True),
        Switch("include_verification", "Have the Verification document approved with it"),
    )
    example = "--issue OPS-7 --summary 'Keys rotate every 90 days, staging first.'"

    def check(self) -> None:
        self._target = named_owner(self, None)

    def run(self, call: Call) -> list[str]:
        assert self._target
        where = lookup.document(call, self._target, from_ref=False)
        guards.require_decided(call, where)
        path = "artifacts", where.artifact["id"], "approval-requests"
        body = self.pick("summary", "include_verification")
        answer: records.ApprovalRequest
        status, answer = call.write_with_status("POST", path, body)
        subject = f"{where.artifact['name']} at version {answer['version']}"
        ask = answer["ask"]
        if not ask:
            return [f"{subject} is already approved; nothing was requested."]
        advice.note_following(call, ask["id"], where.owner)
        if status == 200:
            return [
                f"{subject} is already waiting for approval (ask {ask['id']}); nothing changed."
            ]
        return [
            f"Approval requested for {subject} (ask {ask['id']}): {ask['question']}",
            "If you edit the document before or after the answer, request approval again.",
            *advice.after_write(call, where.owner, answer, "triage"),
        ]


class PlanApprove(Command):
    """Approve a version of an issue's plan, as its reviewing agent."""

    fields = (
        THE_ISSUE,
        Number("version", "The version that you read", required=True, least=1),
        Text("artifact", "The plan, by id, slug or file name; the issue's plan unless given"),
    )
    example = "--issue OPS-7 --version 2"

    def run(self, call: Call) -> list[str]:
        issue: records.IssueDetails = call.get("issues", call.issue_key(self.args["issue"]))
        name = self.args.get("artifact") or issue.get("plan_artifact_id")
        if not (name or issue.get("documents_not_served")):
            raise DispatchError(f"{issue['key']} has no plan; name the document with --artifact")
        plan = lookup.in_issue(issue, name or "", from_ref=False)
        call.details["artifact"] = plan["id"]
        review = call.write("POST", ("artifacts", plan["id"], "plan-reviews"), self.pick("version"))
        return [f"Approved {plan['name']} of {issue['key']} at version {review['version']}."]
