"""Reading whatever a reference names."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from envoy_channel.dispatch import issue_text, item_text, lookup, pictures, refs
from envoy_channel.dispatch.call import Call, meanwhile
from envoy_channel.dispatch.command import OWNER, Command
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.fields import Number, Switch, Text
from envoy_channel.dispatch.item_text import section
from envoy_channel.dispatch.owners import named_owner
from envoy_channel.dispatch.refs import Ref
from envoy_channel.util.text import one_line

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_EVENTS = 10
_EVENT_PAGE = 200


class Read(Command):
    """Print an issue, an ask, a comment, a message, a block or a document's summary.

    With `--project` alone it lists the project's documents. Pictures in the texts are saved.
    """

    fields = (
        *OWNER,
        Text("message", "A message's conversation, a direct one too: its full id or its address"),
        Number("events", f"List an issue's last so many events; {_EVENTS} unless given", least=1),
        Switch("all_events", "List all of them"),
    )
    example = "--ref dispatch://OPS-7/log --events 30"

    def needs_owner(self) -> bool:
        return super().needs_owner() and "message" not in self.given

    def check(self) -> None:
        if "message" in self.given:
            self.refuse_together("message", "issue", "project", "artifact", "ref")
            self._target = self.item("message", "message")
        else:
            self._target = named_owner(self, self.reference("ref"), bare_project=True)
        self.refuse_together("events", "all_events")
        target = self._target
        if not target:
            return
        if target.agent or (target.version and not target.block):
            self.problems.append(f"read {target.address} with dispatch doc-read --ref")
        if target.kind == "message" and not refs.uuid(target.item):
            self.problems.append("a message is named by its full id")
        has_events = target.issue and not target.document and target.kind in ("", "log")
        for name in ("events", "all_events"):
            if self.uses(name) and not has_events:
                self.problems.append(f"{self.flag(name)} is for an issue or its log only")

    def run(self, call: Call) -> list[str]:
        assert self._target
        target = self._target
        if target.issue:
            target = target._replace(issue=call.issue_key(target.issue))
        if target.block:
            return _block(call, target)
        if target.item:
            return _item(call, target, whole_thread="message" in self.given)
        if target.document:
            where = lookup.document(call, target, from_ref="artifact" not in self.given)
            return [
                *item_text.document(where.artifact, where.ref),
                *_graph(call, where.ref)(),
            ]
        if target.project:
            documents = call.get("projects", target.project, "artifacts", unlinked="true")
            return [
                f"Project: {target.project}",
                *section("Documents", map(issue_text.document_row, documents)),
            ]
        if target.kind == "children":
            children = call.get("issues", target.issue)["children"]
            return section(
                f"Children of {target.issue}",
                (f"- {issue_text.issue_row(one)}" for one in children),
            )
        return self._issue(call, target)

    def _issue(self, call: Call, target: Ref) -> list[str]:
        path = "issues", target.issue
        if not target.kind:
            graph = _graph(call, target)
            references = meanwhile(
                lambda: call.get_if_possible(*path, "references", versions="latest")
            )
            coverage = meanwhile(lambda: call.get_if_possible(*path, "coverage"))
        issue: records.IssueDetails = call.get(*path)
        events = _events(
            call, issue, None if self.uses("all_events") else self.args.get("events", _EVENTS)
        )
        log = issue_text.event_log(issue, events)
        texts = [issue_text.event_words(event) for event in events]
        if target.kind:
            return [
                one_line(f"{issue['key']}: {issue['title']}"),
                *log,
                *pictures.show_embedded(call, texts),
            ]
        titles = issue_text.session_titles(call, [issue])
        return [
            *issue_text.issue_summary(issue, call.dashboard, titles),
            *issue_text.references(references()),
            *issue_text.coverage(coverage()),
            *log,
            *pictures.show_embedded(
                call, [*(ask["question"] for ask in issue["open_asks"]), *texts]
            ),
            *graph(),
        ]


def _events(call: Call, issue: records.Issue, count: int | None) -> list[records.Event]:
    """The last `count` events that the issue had when it was read, oldest first."""
    last = issue["last_seq"]
    after = max(0, last - count) if count else 0
    events: list[records.Event] = []
    while after < last:
        limit = min(_EVENT_PAGE, last - after)
        page: list[records.Event] = call.get(
            "issues", issue["key"], "events", after=after, limit=limit
        )
        events += page
        if len(page) < limit:
            break
        after = page[-1]["seq"]
    return events


def _item(call: Call, target: Ref, *, whole_thread: bool) -> list[str]:
    if target.kind != "message":
        thread = lookup.read_thread(call, target)
    elif whole_thread:
        thread = call.get("messages", target.item, session=call.session_id)
    else:
        thread = call.get("issues", target.issue, "messages", target.item)
    item = lookup.first_post(thread)
    call.details[target.kind] = item["id"]
    if target.kind == "message":
        target = Ref(issue=item.get("issue_key") or "", kind="message")
    # A direct message has no address, and so no place in the graph.
    graph = (
        _graph(call, target._replace(item=item["id"])) if target.issue or target.project else list
    )
    lines = (
        item_text.ask(thread)
        if target.kind == "ask"
        else item_text.conversation(thread, target.kind)
    )
    said = [(one["created_at"], item_text.words(one)) for one in [item, *thread["replies"]]]
    said += [(one["at"], one.get("text") or "") for one in thread.get("answers") or []]
    return [*lines, *pictures.show_embedded(call, (text for _, text in sorted(said))), *graph()]


def _block(call: Call, target: Ref) -> list[str]:
    outward = meanwhile(lambda: call.get_if_possible("references", **{"from": target.address}))
    try:
        inward: records.Links = call.get("references", to=target.address)
    except DispatchError as error:
        if error.not_found:
            error.adding(f"There is no block {target.address}.")
        raise
    node = inward["node"]
    shown = pictures.show_embedded(call, [node.get("text") or ""])
    return [*item_text.block(node), *shown, *item_text.graph(inward, outward())]


def _graph(call: Call, target: Ref) -> Callable[[], list[str]]:
    """Start reading what links to and from `target`; the result waits for the lines."""
    inward = meanwhile(lambda: call.get_if_possible("references", to=target.address))
    outward = meanwhile(lambda: call.get_if_possible("references", **{"from": target.address}))
    return lambda: item_text.graph(inward(), outward())
