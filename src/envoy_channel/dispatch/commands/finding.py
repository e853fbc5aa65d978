"""Listing and searching."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envoy_channel.dispatch import hits
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.command import ISSUE_FORM, PROJECT_FORM, STATUSES, THE_PROJECT, Command
from envoy_channel.dispatch.fields import Choice, Many, Number, Switch, Text
from envoy_channel.dispatch.issue_text import issue_row, session_titles
from envoy_channel.protocol.http import Json
from envoy_channel.util.text import counted, one_line

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_PAGE = 50
_OFFSET = Number("offset", "How many to skip")
_TIME_FORM = (
    r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)",
    "a time such as 2026-11-03T09:00:00Z",
)


class Issues(Command):
    """List a project's issues."""

    fields = (
        THE_PROJECT,
        Choice("status", "Only in this status", STATUSES),
        Text("parent", "Only the children of this issue", form=ISSUE_FORM),
        Text("label", "Only with this label"),
        Many(Number("priority", "Only of this priority", most=3, word="none"), least=1, most=5),
        Text("updated_since", "Only those changed since", form=_TIME_FORM),
        Choice("route_status", "Only those whose route is in this state", "live no_holder unknown"),
        Number("limit", f"How many to list; {_PAGE} unless given", least=1, most=250),
        _OFFSET,
        Switch("all", "List every match at once"),
    )
    example = "--project OPS --status todo --priority 0 --priority 1"
    local_default = "project"

    def check(self) -> None:
        self.refuse_together("all", "limit", "offset")

    def run(self, call: Call) -> list[str]:
        query: Json = {} if self.uses("all") else {"limit": _PAGE, "offset": 0}
        query |= {name: value for name, value in self.args.items() if name != "all"}
        if "parent" in query:
            query["parent"] = call.issue_key(query["parent"])
        answer: records.IssuePage | list[records.IssueRow] = call.get("issues", **query)
        offset = query.get("offset", 0)
        if isinstance(answer, list):
            # A server from before paging sends everything, whatever it was asked.
            rows = answer[offset:][: query.get("limit")]
            total = len(answer)
        else:
            rows = answer["issues"]
            total = answer["total"]
        titles = session_titles(call, rows)
        heading = f"{counted(total, 'issue')} in {self.args['project']}"
        return [
            heading + _range(offset, len(rows), total),
            *(issue_row(row, titles) for row in rows),
        ]


class Search(Command):
    """Search issues, documents, comments, asks and messages."""

    fields = (
        Text(
            "query", 'Words; also `"a phrase"`, `-word` and `OR`', required=True, least=2, most=1000
        ),
        Text("project", "Only in this project", form=PROJECT_FORM),
        Number("limit", "How many to list; 20 unless given", least=1, most=50),
        _OFFSET,
    )
    example = "--query 'key rotation' --project OPS"

    def run(self, call: Call) -> list[str]:
        query = self.args["query"]
        answer: records.SearchResults = call.get(
            "search", q=query, **self.pick("project", "limit", "offset")
        )
        found = answer["results"]
        total = answer.get("total", len(found))
        reachable = answer.get("reachable", total)
        lines = [one_line(f'{counted(total, "result") if total else "No results"} for "{query}"')]
        lines[0] += _range(answer.get("offset", 0), len(found), reachable)
        if self.args.get("offset") and "offset" not in answer:
            lines.append("This Dispatch is too old to take --offset, so this is the first page.")
        lines += [hits.hit_line(hit, call.dashboard) for hit in found]
        if reachable < total:
            lines.append(f"Only the best {reachable} can be listed; narrow the query for the rest.")
        if degraded := answer.get("degraded"):
            lines.append(f"The search was degraded ({degraded}), so it may have missed things.")
        return lines


class Related(Command):
    """Check whether something like this exists, without creating anything."""

    fields = (
        THE_PROJECT,
        Text("title", "The title that you would give it"),
        Text("text", "What you would write"),
        Text("exclude_issue", "An issue to leave out", form=ISSUE_FORM),
        Switch("keywords_only", "Do not search by meaning"),
    )
    example = "--project OPS --title 'Rotate the staging key'"
    local_default = "project"

    def check(self) -> None:
        self.require_any("title", "text")

    def run(self, call: Call) -> list[str]:
        project = self.args["project"]
        body = self.pick("title", "text", "keywords_only")
        if "exclude_issue" in self.args:
            body["exclude_issue"] = call.issue_key(self.args["exclude_issue"])
        check = call.run(call.client.write("POST", ("projects", project, "related"), body))
        return hits.related_check(check, project, body.get("title") or body["text"], call.dashboard)


def _range(offset: int, listed: int, total: int) -> str:
    if listed == total:
        return "."
    if not listed:
        return f"; none from offset {offset}."
    end = offset + listed
    more = f"; continue with --offset {end}" if end < total else ""
    return f" (showing {offset + 1}-{end}{more})."
