"""Creating, changing and claiming an issue."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from envoy_channel.dispatch import advice, hits, refs
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.command import (
    ISSUE_FORM,
    MAX_BODY,
    REPOSITORY_FORM,
    STATUSES,
    THE_ISSUE,
    THE_PROJECT,
    Command,
)
from envoy_channel.dispatch.commands.projects import architecture_sources
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.fields import Choice, Many, Number, Record, Switch, Text
from envoy_channel.dispatch.refs import Ref
from envoy_channel.protocol.http import Json

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_MAX_TITLE = 1000
_LATER_FIELDS = ("repo", "blocked_by", "components")
"""A server that predates one of these may take the write and ignore it."""
_ROUTE_FORM = r"(role|session):\S+", "role:<name> or session:<id>"
_LABELS = Many(Text("labels", "A label", most=40), most=20)
_BLOCKERS = Many(Text("blocked_by", "An issue that it waits on", form=ISSUE_FORM), most=20)
_COMPONENTS = Record(
    "components",
    "The parts of the architecture that it changes. Mode explicit needs ids, and none a reason",
    Choice("mode", "", "inherit explicit none", required=True),
    Many(Text("ids"), least=1, most=50),
    Text("reason"),
)


class _Edit(Command):
    def check(self) -> None:
        components = self.args.get("components")
        if components and (components["mode"] == "explicit") != ("ids" in components):
            self.problems.append("--components-json takes ids with mode explicit, and only then")
        if components and components["mode"] == "none" and "reason" not in components:
            self.problems.append("--components-json needs a reason with mode none")

    def with_keys(self, call: Call, body: Json) -> Json:
        """`body` with the other issues that it mentions named by their keys."""
        for name in ("parent", "before", "after"):
            if body.get(name):
                body[name] = call.issue_key(body[name])
        if "blocked_by" in body:
            body["blocked_by"] = [call.issue_key(issue) for issue in body["blocked_by"]]
        return body


class Issue(_Edit):
    """Create an issue.

    If it looks like one that exists, nothing is created and the likely duplicates are listed.
    """

    fields = (
        THE_PROJECT,
        Text("title", "The title", required=True, most=_MAX_TITLE),
        Text("parent", "The issue that it is part of", form=ISSUE_FORM),
        _BLOCKERS,
        Text(
            "external", "The GitHub issue that it stands for", form=(refs.EXTERNAL, "owner/repo#12")
        ),
        Switch("force", "Create it even if it looks like a duplicate"),
        Text("spec", "Its own document, in Markdown", least=0),
        _LABELS,
        Number("priority", "0 is the highest", most=3),
        Text("assignee", "The email of the person who answers for it"),
        _COMPONENTS,
        Text("repo", "The repository that it changes", form=REPOSITORY_FORM),
    )
    example = "--project OPS --title 'Rotate the staging key' --label security --priority 1"
    local_default = "project"

    def run(self, call: Call) -> list[str]:
        project = self.args["project"]
        title = self.args["title"]
        try:
            issue: records.Issue = call.write(
                "POST", ("issues",), self.with_keys(call, dict(self.args))
            )
        except DispatchError as error:
            if error.code != "POSSIBLE_DUPLICATE":
                raise
            return [
                f"Not created: {title} looks like an issue that exists.",
                *(
                    hits.candidate_line(one, call.dashboard)
                    for one in error.body.get("candidates", [])
                ),
                "Work on one of those, or repeat the call with --force if yours is different.",
            ]
        key = issue["key"]
        call.details["issue"] = key
        named = f"{key}: {issue['title']} → {call.dashboard}/issues/{key}"
        if issue.get("created") is False:
            return [f"Not created: {self.args.get('external', title)} is already held by {named}"]
        assignee = f"assigned to {issue['assignee']}" if issue.get("assignee") else "unassigned"
        check = (issue.get("advice") or {}).get("suggestions")
        kinds = ("openers", "decisions") if self.args.get("spec") else ()
        return [
            f"Created {named}; {assignee}",
            *(_unsaved(name) for name in _LATER_FIELDS if name in self.args and name not in issue),
            *hits.related_check(check, project, title, call.dashboard),
            *_components_hint(call, issue),
            *advice.after_write(call, Ref(issue=key), issue, *kinds),
        ]


def _unsaved(name: str) -> str:
    return f"{name.replace('_', ' ')} NOT saved, as this Dispatch has no such field"


def _components_hint(call: Call, issue: records.Issue) -> Iterator[str]:
    components = issue.get("components") or {}
    if components.get("ids") or components.get("mode") == "none":
        return
    try:
        if architecture_sources(call, issue["project"]):
            yield (
                f"{issue['project']} has an architecture model, and this issue is attached to none "
                "of it. Name its components, or why it has none, with dispatch issue-update "
                "--components-json."
            )
    except DispatchError:
        pass  # The issue exists, which matters more than the hint.


class IssueUpdate(_Edit):
    """Change an issue's status, title, labels, links or place.

    Labels and blockers replace the old ones; external links are added to them.
    """

    fields = (
        THE_ISSUE,
        Choice("status", "The new status", STATUSES),
        Text(
            "reason",
            "Why it is done; posted before it closes. Needed for done, and only then",
            most=MAX_BODY,
        ),
        Text("title", "The new title", most=_MAX_TITLE),
        _LABELS,
        Number("priority", "0 is the highest", most=3, nullable=True),
        Many(
            Text("external_links", "A link to add", form=(r"https?://\S+", "an http or https URL"))
        ),
        Text(
            "route",
            "Where people's activity on it is sent; empty clears",
            least=0,
            form=_ROUTE_FORM,
        ),
        Text("parent", "The issue that it is part of; empty clears", least=0, form=ISSUE_FORM),
        _BLOCKERS,
        _COMPONENTS,
        Text("repo", "The repository that it changes; empty clears", least=0, form=REPOSITORY_FORM),
        Text("before", "Rank it just before this issue", form=ISSUE_FORM),
        Text("after", "Rank it just after this issue", form=ISSUE_FORM),
    )
    example = "--issue OPS-7 --status done --reason 'Both keys are rotated.'"
    names_code = True

    def check(self) -> None:
        super().check()
        self._changes = [one.name for one in self.fields if one.name not in ("issue", "reason")]
        self.require_any(*self._changes)
        closing = self.args.get("status") == "done"
        if closing and "reason" not in self.given:
            self.problems.append(
                "--status done needs --reason, since a closed issue takes no message"
            )
        elif "reason" in self.given and not closing:
            self.problems.append(
                "--reason goes with --status done only; post anything else with dispatch message"
            )

    def run(self, call: Call) -> list[str]:
        key = call.issue_key(self.args["issue"])
        before: records.IssueDetails = call.get("issues", key)
        body = self._body(call, before)
        posted: records.Message | None = None
        if "reason" in self.args:
            reason = {"body": self.args["reason"]}
            try:
                posted = call.write("POST", ("issues", key, "messages"), reason)
            except DispatchError as error:
                error.adding("That was the posting of the reason; the issue was not changed.")
                raise
        try:
            issue: records.Issue = call.write("PATCH", ("issues", key), body)
        except DispatchError as error:
            if posted:
                error.adding(f"The reason is already posted, as message {posted['id']}.")
            raise
        changes = [_change(name, body, before, issue) for name in body]
        changes += [f"reason posted as message {posted['id']}"] if posted else []
        kinds = ["asks"] if "status" in body else ["triage", "asks"]
        return [
            f"{key}: {'; '.join(changes)}",
            *advice.after_write(call, Ref(issue=key), issue, *kinds),
        ]

    def _body(self, call: Call, before: records.Issue) -> Json:
        body = self.with_keys(call, self.pick(*self._changes))
        body |= {name: None for name in ("parent", "repo") if body.get(name) == ""}
        if added := body.get("external_links"):
            links = {link["url"]: link for link in before["external_links"]}
            urls = dict.fromkeys([*links, *added])
            body["external_links"] = [links.get(url, {"url": url}) for url in urls]
        if rank := {name: body.pop(name) for name in ("before", "after") if name in body}:
            body["rank"] = rank
        return body


def _change(name: str, sent: Json, before: records.Issue, after: records.Issue) -> str:
    if name in _LATER_FIELDS and name not in after:
        return _unsaved(name)
    value = {**sent, **after}[name]
    if name == "status":
        return f"status {before['status']} -> {value}"
    if name == "rank":
        value = [f"{side} {key}" for side, key in sent["rank"].items()]
    elif name == "external_links":
        value = [link["url"] for link in value]
    elif name == "components":
        value = value.get("ids") or value["mode"]
    elif name == "priority" and value is not None:
        value = f"P{value}"
    text = ", ".join(value) if isinstance(value, list) else value
    return f"{name.replace('_', ' ')} -> {text or 'none'}"


class Claim(Command):
    """Take an issue, so that others see who works on it, or release it."""

    fields = (THE_ISSUE, Switch("release", "Give it up"))
    example = "--issue OPS-7"
    names_code = True

    def run(self, call: Call) -> list[str]:
        key = call.issue_key(self.args["issue"])
        release = self.uses("release")
        issue: records.Issue = call.write(
            "DELETE" if release else "POST", ("issues", key, "claim"), {}
        )
        mover = (
            "Legion moves it"
            if issue.get("legion_managed_status")
            else "move it with dispatch issue-update"
        )
        status = f"Its status is still {issue['status']}; {mover}."
        claim = issue.get("claim")
        if release or not claim:
            return [f"{key}: claim released. {status}"]
        return [
            f"{key}: claimed by you since {claim['at']}. {status} "
            "What people write on it now comes to this session. Release it when you stop."
        ]
