"""One polled pull request, issue or list of workflow runs."""

import time
from datetime import UTC, datetime, timedelta

from envoy_channel.hub.webhooks.github.payloads import (
    CheckRun,
    CheckSuite,
    IssueEvent,
    Item,
    Remark,
    Repository,
    Status,
    WorkflowRun,
)
from envoy_channel.hub.webhooks.github.receiver import GitHubReceiver
from envoy_channel.hub.webhooks.polling import changes
from envoy_channel.hub.webhooks.polling.changes import (
    ChecksChange,
    CommitChecks,
    Discussion,
    PolledEvent,
    Seen,
    Snapshot,
)
from envoy_channel.hub.webhooks.polling.gh import Unreadable
from envoy_channel.hub.webhooks.polling.reader import REFUSED_SECONDS, Reader
from envoy_channel.hub.webhooks.polling.targets import Target
from envoy_channel.hub.webhooks.records import Records

IDLE_SECONDS = 15.0
"""With the requests, the settling and a log, a failed check is still told within 30 s."""
CHECKING_SECONDS = 10.0
"""Less than `checks.UNSURE_SECONDS`, so the gap between two jobs is not taken for the end."""
THOROUGH_SECONDS = 60.0
"""How often a discussion is read although its pull request or issue has not changed."""
AFTER_CLOSING = timedelta(hours=1)
RUNS_PAGE_SIZE = 30
SHOWN = 20


class Watch:
    """Owns what has been seen of one target, which it stores after publishing the difference.

    So a poll that is cut short is made again in full, and its events get the same ids.
    """

    def __init__(
        self,
        target: Target,
        reader: Reader,
        branch: str,
        receiver: GitHubReceiver,
        stored: Records[Seen],
    ) -> None:
        self.reader = reader
        self.repository = Repository()
        self._target = target
        self._branch = branch
        self._receiver = receiver
        self._stored = stored
        self._reading: Snapshot | None = None
        self._runs: list[WorkflowRun] = []
        self._thorough_at = 0.0
        self._saved_at = 0.0

    @property
    def interval(self) -> float:
        is_checking = self._reading and self._reading.checks.are_running
        usual = CHECKING_SECONDS if is_checking else IDLE_SECONDS
        return max(usual, self.reader.next_poll_at - time.time())

    @property
    def is_over(self) -> bool:
        """Whether it was closed so long ago that its followers have heard the last of it."""
        item = self._reading.item if self._reading else Item()
        cutoff = (datetime.now(UTC) - AFTER_CLOSING).strftime("%Y-%m-%dT%H:%M:%SZ")
        return item.state == "closed" and "" < item.closed_at < cutoff

    async def poll(self, *, thorough: bool = False) -> None:
        """Publish what has happened since the last poll. Raises `Unreadable`."""
        thorough = thorough or time.time() >= self._thorough_at
        if thorough or self.reader.public_only:
            self.repository = await self.reader.repository()
            self._receiver.note_name(self.reader.repo.name, self.repository.full_name)
        before, _ = await self._stored.get(str(self._target))
        if before and before.repository_id != self.repository.id:
            before = None  # Another repository of the same name.

        news: list[PolledEvent | ChecksChange]
        if self._target.kind in ("pr", "issue"):
            self._reading = await self._read_item(thorough)
            news, seen = changes.item_changes(before, self._reading)
        else:
            self._runs = await self._read_runs(changes.oldest_run_to_read(before))
            phases, seen = changes.run_changes(before, self.repository, self._runs)
            news = [*phases]
        for change in news:
            await self._publish(change)

        # A bucket forgets what is not written for a week.
        if news or time.time() - self._saved_at > 86400 or _differ(before, seen):
            await self._stored.put(str(self._target), seen)
            self._saved_at = time.time()

    async def state(self) -> dict[str, object]:
        """How things stood at the last poll. It has no title or comment, which anyone may write."""
        if self._reading is None:
            return {"runs": self._latest_runs()}
        item = self._reading.item
        standing = "draft" if item.draft and item.state == "open" else item.state
        state: dict[str, object] = {
            "url": item.html_url,
            "state": "merged" if item.merged else standing,
        }
        if self._target.kind == "pr":
            parts = changes.checks_change(self._reading, item).parts
            state["head_sha"] = item.head.sha
            state |= await self._receiver.describe_checks([part[:2] for part in parts])
            state["reviews"] = _verdicts(self._reading.discussion)
        return state

    async def _publish(self, change: PolledEvent | ChecksChange) -> None:
        if isinstance(change, ChecksChange):
            parts = [part[:2] for part in change.parts]
            await self._receiver.receive_checks(parts, are_past=change.is_past)
        else:
            await self._receiver.receive_polled(*change)

    async def _read_item(self, thorough: bool) -> Snapshot:
        number = self._target.name
        item = await self.reader.item("pulls" if self._target.kind == "pr" else "issues", number)
        if item.pull_request:
            text = f"#{number} is a pull request: follow pr.{number}.> instead"
            raise Unreadable(text, pause=REFUSED_SECONDS, lasting=True)
        checks = await self._read_checks(item.head.sha) if item.head.sha else CommitChecks()

        last = self._reading
        has_changed = last is None or last.item != item
        if last and not (thorough or has_changed):
            return Snapshot(self.repository, item, last.discussion, checks)
        discussion = await self._read_discussion()
        # A list can lag behind the item, so a change is followed by a second look.
        self._thorough_at = time.time() + (0 if last and has_changed else THOROUGH_SECONDS)
        return Snapshot(self.repository, item, discussion, checks)

    async def _read_checks(self, sha: str) -> CommitChecks:
        """Suites come first: one that was complete by then has all its runs in the later list."""
        every = self.reader.every
        return CommitChecks(
            await every(f"/commits/{sha}/check-suites", CheckSuite, "check_suites"),
            await every(f"/commits/{sha}/check-runs", CheckRun, "check_runs"),
            await every(f"/commits/{sha}/status", Status, "statuses"),
        )

    async def _read_discussion(self) -> Discussion:
        number = self._target.name
        paths = {changes.COMMENT: f"/issues/{number}/comments"}
        if self._target.kind == "pr":
            paths[changes.REVIEW] = f"/pulls/{number}/reviews"
            paths[changes.REVIEW_COMMENT] = f"/pulls/{number}/comments"
        return Discussion(
            {name: await self.reader.every(path, Remark) for name, path in paths.items()},
            await self.reader.every(f"/issues/{number}/events", IssueEvent),
        )

    async def _read_runs(self, oldest: int | None) -> list[WorkflowRun]:
        return await self.reader.every(
            "/actions/runs",
            WorkflowRun,
            "workflow_runs",
            is_last=lambda page: oldest is None or page[-1].id <= oldest,
            query={"per_page": RUNS_PAGE_SIZE} | ({"branch": self._branch} if self._branch else {}),
        )

    def _latest_runs(self) -> list[dict[str, str]]:
        latest: dict[str, dict[str, str]] = {}
        for run in self._runs:
            if not run.is_from_fork(self.repository):
                outcome = run.conclusion or run.status
                row = {
                    "workflow": run.name,
                    "state": outcome,
                    "sha": run.head_sha,
                    "url": run.html_url,
                }
                latest.setdefault(run.path, row)
        return list(latest.values())[:SHOWN]


def _differ(before: Seen | None, seen: Seen) -> bool:
    return before is None or before.model_dump_json() != seen.model_dump_json()


def _verdicts(discussion: Discussion) -> dict[str, str]:
    """Each reviewer's standing verdict, which a later comment does not take back."""
    verdicts: dict[str, str] = {}
    for review in discussion.remarks[changes.REVIEW]:
        state = review.state.lower()
        if state == "commented":
            verdicts.setdefault(review.user.login, state)
        elif state != "pending":
            verdicts[review.user.login] = state
    return dict(list(verdicts.items())[-SHOWN:])
