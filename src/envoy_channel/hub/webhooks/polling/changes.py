"""From two readings of GitHub to the webhooks that it would have sent between them.

The result goes the way of a real webhook, so topics, payloads and trust are decided in one place.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from pydantic import BaseModel

from envoy_channel.hub.webhooks.github.payloads import (
    Body,
    Branch,
    Changes,
    CheckRun,
    CheckSuite,
    IssueEvent,
    Item,
    Link,
    Remark,
    Repository,
    Status,
    WorkflowRun,
)

COMMENT = "issue_comment"
REVIEW_COMMENT = "pull_request_review_comment"
REVIEW = "pull_request_review"

_PHASES = ("requested", "in_progress", "completed")
_NEVER_STARTED = ("skipped", "startup_failure", "action_required")
# The webhook's action for each event of an issue's history that has one.
_ACTIONS = {
    **{name: name for name in ("labeled", "unlabeled", "assigned", "unassigned")},
    **{name: name for name in ("milestoned", "demilestoned", "locked", "unlocked")},
    **{name: name for name in ("review_requested", "review_request_removed", "ready_for_review")},
    **{name: name for name in ("closed", "reopened", "pinned", "unpinned")},
    "merged": "closed",
    "renamed": "edited",
    "convert_to_draft": "converted_to_draft",
}


class CommitChecks(NamedTuple):
    suites: Sequence[CheckSuite] = ()
    runs: Sequence[CheckRun] = ()
    statuses: Sequence[Status] = ()

    @property
    def are_running(self) -> bool:
        used = {run.check_suite.id for run in self.runs}
        parts = [*self.runs, *(suite for suite in self.suites if suite.id in used)]
        pending = any(status.state == "pending" for status in self.statuses)
        return pending or any(part.status != "completed" for part in parts)

    @property
    def last_change(self) -> str:
        ends = [run.completed_at or run.started_at for run in self.runs]
        ends += [suite.updated_at for suite in self.suites if suite.conclusion]
        return max([*ends, *(status.updated_at for status in self.statuses)], default="")


class Discussion(NamedTuple):
    remarks: dict[str, Sequence[Remark]]
    """By the name of their webhook."""
    history: Sequence[IssueEvent]


class Snapshot(NamedTuple):
    """A pull request or an issue as it stands."""

    repository: Repository
    item: Item
    discussion: Discussion
    checks: CommitChecks


class Seen(BaseModel):
    """What the last poll read, as far as the next needs it. Texts are kept as digests."""

    version: Literal[1] = 1
    repository_id: int
    item: Item = Item()
    remarks: dict[str, dict[int, Remark]] = {}
    last_event: int = 0
    checks: str = ""
    runs: dict[int, tuple[int, int]] = {}
    """The attempt of each recent workflow run, and how many of its phases it has been through."""


class PolledEvent(NamedTuple):
    """A webhook that GitHub would have sent."""

    name: str
    body: Body
    occurrence: str = ""
    """Tells it from an earlier change just like it. A poll that is repeated gives the same."""


class ChecksChange(NamedTuple):
    """All that is known of the head commit's checks."""

    parts: list[PolledEvent]
    is_past: bool = False
    """They had ended before the next change, so there is no need to wait for them to settle."""


class _Push(NamedTuple):
    head: Branch


class _Edit(NamedTuple):
    body: str


class _RemarkChange(NamedTuple):
    name: str
    action: str
    remark: Remark


_Step = IssueEvent | _Push | _Edit | _RemarkChange | CommitChecks


def item_changes(
    before: Seen | None, now: Snapshot
) -> tuple[list[PolledEvent | ChecksChange], Seen]:
    """What has happened since `before`, oldest first. A first reading has no news."""
    if before is None:
        # A result that is out is the present state. One that is still to come will be news.
        running = [checks_change(now, now.item)] if now.checks.are_running else []
        return [*running], _seen(now, now.item)

    # Each webhook has the item as it was at the time, so the steps are played from the old one.
    kept = ("title", "state", "head", "merged", "merged_by", "merge_commit_sha")
    item = now.item.model_copy(update={name: getattr(before.item, name) for name in kept})
    steps = sorted(_steps(before, now), key=lambda step: step[:2])
    since = _digest(before.model_dump_json())
    changes: list[PolledEvent | ChecksChange] = []
    for position, (at, _, step) in enumerate(steps, 1):
        item = _after(item, at, step)
        if isinstance(step, CommitChecks):
            is_past = position < len(steps) and not step.are_running
            changes.append(checks_change(now, item)._replace(is_past=is_past))
        elif isinstance(step, _RemarkChange):
            changes.append(_remark_change(now.repository, item, step, since))
        elif change := _item_change(now.repository, item, step, since):
            changes.append(change)
    return changes, _seen(now, item)


def checks_change(now: Snapshot, pull: Item) -> ChecksChange:
    body = partial(Body, repository=now.repository)
    parts = [PolledEvent("check_suite", body(check_suite=suite)) for suite in now.checks.suites]
    parts += [PolledEvent("check_run", body(check_run=run)) for run in now.checks.runs]
    for status in now.checks.statuses:
        parts.append(PolledEvent("status", body(sha=pull.head.sha, **dict(status))))
    # Last, so that a closed pull request stays out although a check still lists it.
    parts.append(PolledEvent("pull_request", body(pull_request=pull)))
    return ChecksChange(parts)


def run_changes(
    before: Seen | None, repository: Repository, runs: Sequence[WorkflowRun]
) -> tuple[list[PolledEvent], Seen]:
    """Each phase that a workflow run has entered since `before`, oldest first."""
    seen = Seen(repository_id=repository.id)
    seen.runs = {run.id: (run.run_attempt, _phases_entered(run)) for run in runs}
    if before is None:
        return [], seen
    oldest = min(before.runs, default=0)
    timed: list[tuple[str, PolledEvent]] = []
    for run in runs:
        attempt, told = before.runs.get(run.id, (1, 0))
        if run.id < oldest:
            continue  # It was over before following began, and is on a page that was not read then.
        if run.run_attempt > attempt:
            told = 1  # GitHub sends no `requested` for a rerun.
        timed += _run_phases(repository, run, _PHASES[told : _phases_entered(run)])
    return [change for _, change in sorted(timed, key=lambda each: each[0])], seen


def oldest_run_to_read(before: Seen | None) -> int | None:
    """Runs are listed newest first. This is how far down there can be news; None for not at all."""
    if before is None:
        return None
    unfinished = [run for run, (_, phases) in before.runs.items() if phases < len(_PHASES)]
    return min(unfinished, default=max(before.runs, default=0))


def _steps(before: Seen, now: Snapshot) -> Iterator[tuple[str, int, _Step]]:
    """Each with its time, and a rank for those of the same second."""
    item = now.item
    pushed_at = ""
    if item.head.sha != before.item.head.sha:
        # No route says when a commit was pushed, but its check suites are made at that moment.
        forced = [e.created_at for e in now.discussion.history if e.commit_id == item.head.sha]
        created = [suite.created_at for suite in now.checks.suites]
        since = [at for at in (*forced, *created) if at >= before.item.updated_at]
        pushed_at = min([*since, item.updated_at])
        yield pushed_at, 0, _Push(item.head)
    if _checks_digest(now) != before.checks and any(now.checks):
        yield max(now.checks.last_change, pushed_at), 1, now.checks
    for name, remarks in now.discussion.remarks.items():
        for at, step in _remark_steps(name, before.remarks.get(name, {}), remarks):
            yield at or item.updated_at, 2, step
    if _digest(item.body) != before.item.body:
        yield item.updated_at, 3, _Edit(item.body)
    history = now.discussion.history
    is_merged = any(event.event == "merged" for event in history)
    reopened = max((event.id for event in history if event.event == "reopened"), default=0)
    for event in history:
        # A merge is listed twice, and a merged pull request cannot be opened again.
        repeats_merge = event.event == "closed" and is_merged and event.id > reopened
        if event.id > before.last_event and not repeats_merge:
            yield event.created_at, 4, event


def _remark_steps(
    name: str, known: dict[int, Remark], remarks: Sequence[Remark]
) -> Iterator[tuple[str, _RemarkChange]]:
    present = _published(remarks)
    for remark in present.values():
        old = known.get(remark.id)
        if old is None:
            action = "submitted" if name == REVIEW else "created"
            yield remark.submitted_at or remark.created_at, _RemarkChange(name, action, remark)
        elif remark.state == "DISMISSED" and old.state != remark.state:
            yield "", _RemarkChange(name, "dismissed", remark)
        elif _digest(remark.body) != old.body:
            yield remark.updated_at, _RemarkChange(name, "edited", remark)
    for old in known.values():
        if old.id not in present and name != REVIEW:
            yield "", _RemarkChange(name, "deleted", old)


def _after(item: Item, at: str, step: _Step) -> Item:
    update: dict[str, object] = {"updated_at": at}
    match step:
        case _Push(head):
            update["head"] = head
        case IssueEvent(event="renamed"):
            update["title"] = step.rename.to
        case IssueEvent(event="reopened"):
            update["state"] = "open"
        case IssueEvent(event="closed"):
            update["state"] = "closed"
        case IssueEvent(event="merged"):
            update["state"] = "closed"
            update["merged"] = True
            update["merged_by"] = step.actor
            update["merge_commit_sha"] = step.commit_id
    return item.model_copy(update=update)


def _item_change(
    repository: Repository, item: Item, step: IssueEvent | _Push | _Edit, since: str
) -> PolledEvent | None:
    if isinstance(step, IssueEvent):
        if step.event not in _ACTIONS:
            return None
        body = Body(
            action=_ACTIONS[step.event],
            sender=step.assigner or step.review_requester or step.actor,
            label=step.label,
            assignee=step.assignee,
            requested_reviewer=step.requested_reviewer,
            requested_team=step.requested_team,
            milestone=step.milestone,
        )
        occurrence = str(step.id)
    else:
        # Who did it is not told. Taking it for the author keeps an outsider's words labelled.
        action = "synchronize" if isinstance(step, _Push) else "edited"
        body = Body(action=action, sender=item.user)
        occurrence = since
    name, key = ("pull_request", "pull_request") if item.head.sha else ("issues", "issue")
    return PolledEvent(
        name, body.model_copy(update={"repository": repository, key: item}), occurrence
    )


def _remark_change(
    repository: Repository, item: Item, step: _RemarkChange, since: str
) -> PolledEvent:
    parts: dict[str, object] = {"review" if step.name == REVIEW else "comment": step.remark}
    if step.name != COMMENT:
        parts["pull_request"] = item
    elif item.head.sha:
        as_issue = {"head": Branch(), "pull_request": Link(url=item.html_url)}
        parts["issue"] = item.model_copy(update=as_issue)
    else:
        parts["issue"] = item
    is_edit = step.action == "edited"
    if is_edit:
        parts["changes"] = Changes(body={})
    body = Body(action=step.action, repository=repository, sender=step.remark.user)
    return PolledEvent(step.name, body.model_copy(update=parts), since if is_edit else "")


def _run_phases(
    repository: Repository, run: WorkflowRun, phases: Sequence[str]
) -> Iterator[tuple[str, PolledEvent]]:
    for phase in phases:
        if phase == "in_progress" and run.conclusion in _NEVER_STARTED:
            continue
        at = run.updated_at
        then = run
        if phase != "completed":
            at = run.created_at if phase == "requested" else run.run_started_at
            status = "queued" if phase == "requested" else phase
            then = run.model_copy(update={"status": status, "conclusion": ""})
        body = Body(action=phase, repository=repository, workflow_run=then)
        yield at, PolledEvent("workflow_run", body)


def _phases_entered(run: WorkflowRun) -> int:
    return _PHASES.index(run.status) + 1 if run.status in _PHASES else 1


def _seen(now: Snapshot, item: Item) -> Seen:
    remarks = {
        name: {
            remark.id: remark.model_copy(update={"body": _digest(remark.body)})
            for remark in _published(listed).values()
        }
        for name, listed in now.discussion.remarks.items()
    }
    latest = {"body": _digest(now.item.body), "updated_at": now.item.updated_at}
    return Seen(
        repository_id=now.repository.id,
        item=item.model_copy(update=latest),
        remarks=remarks,
        last_event=max((event.id for event in now.discussion.history), default=0),
        checks=_checks_digest(now),
    )


def _published(remarks: Sequence[Remark]) -> dict[int, Remark]:
    """The list of reviews includes the person's own draft."""
    return {remark.id: remark for remark in remarks if remark.state != "PENDING"}


def _checks_digest(now: Snapshot) -> str:
    parts = [(run.id, run.conclusion) for run in (*now.checks.runs, *now.checks.suites)]
    parts += [(status.id, status.state) for status in now.checks.statuses]
    return _digest(repr([now.item.head.sha, sorted(parts)]))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
