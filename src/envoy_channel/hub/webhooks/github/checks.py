"""The checks of one commit, folded from webhooks that come in any order.

They are kept by commit and not by pull request. A commit status never names its pull request,
and nor does a check that runs on a fork's commit or before the pull request is opened.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Literal

from pydantic import BaseModel

from envoy_channel.hub.webhooks.events import Event
from envoy_channel.hub.webhooks.github.payloads import Checked, CheckRun, CheckSuite, Status
from envoy_channel.hub.webhooks.github.translate import OUTSIDER, Delivery, repo_topic

QUIET_SECONDS = 5.0
"""Another app's checks may be about to start."""
UNSURE_SECONDS = 15.0
"""The wait when a suite has not said that it is complete, or a run's end was never heard."""
STALLED_SECONDS = 600.0
"""A check that waits for a person may never end, and must not hide another's failure."""
MAX_RUNS = 1500
MAX_LISTED = 20
MAX_NAME = 200
MAX_URL = 1000

_GROUPS = ("failed", "running", "passed", "queued", "cancelled", "skipped")
# Any other conclusion is a failure, so a word that GitHub adds later cannot pass as green.
_GROUP_OF = {
    "": "running",
    "success": "passed",
    "neutral": "passed",
    "cancelled": "cancelled",
    "stale": "cancelled",
    "skipped": "skipped",
}


class Run(BaseModel):
    """One attempt at a check, or a commit status. Times are in UTC, and so sort as text."""

    id: int
    name: str
    suite: int = 0
    url: str = ""
    started_at: str = ""
    ended_at: str = ""
    conclusion: str = ""

    def recency(self) -> tuple[str, bool, str]:
        # A skipped job can end a second before it starts.
        return max(self.ended_at, self.started_at), bool(self.conclusion), self.conclusion


class Suite(BaseModel):
    """The runs that one app, or one workflow, made for the commit."""

    app: str
    created_at: str
    updated_at: str
    conclusion: str

    def recency(self) -> tuple[str, bool, str]:
        return self.updated_at, bool(self.conclusion), self.conclusion


class Pull(BaseModel):
    """What one pull request of the commit has been told."""

    outsider: bool = False
    """It comes from the fork of an outsider, who can name its checks."""
    announcements: int = 0
    announced: str = ""
    """The snapshot last announced."""


class Checks(BaseModel):
    """All that is known of one commit's checks, as it is stored."""

    version: Literal[1] = 1
    repo: str
    sha: str
    pulls: dict[int, Pull] = {}
    runs: dict[int, Run] = {}
    suites: dict[int, Suite] = {}
    statuses: dict[str, Run] = {}
    """The latest of each context, which GitHub compares in any letter case."""

    @property
    def key(self) -> str:
        return f"{self.repo}/{self.sha}"

    def observe(self, delivery: Delivery) -> None:
        """Take in a pull request, status or check event. A late or repeated check does nothing."""
        body = delivery.body
        if delivery.name == "pull_request":
            self._observe_pull(delivery)
        elif delivery.name == "status":
            self._observe_status(body)
        else:
            self._observe_suite(body.check_run.check_suite or body.check_suite)
            self._observe_run(body.check_run)
            for number in (body.check_run or body.check_suite).pulls_into(body.repository):
                self.pulls.setdefault(number, Pull())

    def _observe_pull(self, delivery: Delivery) -> None:
        pull = delivery.body.pull_request
        if pull.state == "closed":  # Its commit may go on to be checked on other branches.
            self.pulls.pop(pull.number, None)
        else:
            forked = pull.head.repo.full_name != delivery.repo
            known = self.pulls.setdefault(pull.number, Pull())
            known.outsider = forked and delivery.is_outsider(pull)

    def _observe_status(self, status: Status) -> None:
        run = Run(
            id=status.id,
            name=status.context[:MAX_NAME],
            url=status.target_url[:MAX_URL],
            conclusion="" if status.state == "pending" else status.state[:MAX_NAME] or "unknown",
        )
        context = run.name.lower()
        if run.id >= self.statuses.get(context, run).id:
            self.statuses[context] = run

    def _observe_suite(self, given: CheckSuite) -> None:
        if not given.id:
            return
        suite = Suite(
            app=(given.app.slug or given.app.name)[:MAX_NAME],
            created_at=given.created_at,
            updated_at=given.updated_at,
            conclusion=_conclusion(given),
        )
        self.suites[given.id] = max(suite, self.suites.get(given.id, suite), key=Suite.recency)

    def _observe_run(self, given: CheckRun) -> None:
        if not given.id:
            return
        run = Run(
            id=given.id,
            name=given.name[:MAX_NAME],
            suite=given.check_suite.id,
            url=given.html_url[:MAX_URL],
            started_at=given.started_at,
            ended_at=given.completed_at,
            conclusion=_conclusion(given),
        )
        self.runs[run.id] = max(run, self.runs.get(run.id, run), key=Run.recency)

    def due(self) -> list[int]:
        """The pull requests that have yet to hear the present result."""
        results = self._results()
        snapshot = self.snapshot()
        if results and all(run.conclusion for run in results):
            return [number for number, pull in self.pulls.items() if pull.announced != snapshot]
        if any(run.conclusion not in _GROUP_OF for run in results):
            return [number for number, pull in self.pulls.items() if not pull.announcements]
        return []

    def wait(self) -> float | None:
        """How long nothing may change before announcing. None if there is nothing to announce."""
        if not (self.pulls and self.due()):
            return None
        results = self._run_results()
        if not all(run.conclusion for run in (*results, *self.statuses.values())):
            return STALLED_SECONDS
        # A suite with no run holds nothing up: GitHub opens one for every app, used or not.
        heard = [self.runs[run.id] for run in results if run.id in self.runs]
        suites = [self.suites[run.suite] for run in heard if run.suite in self.suites]
        sure = all(part.conclusion for part in heard) and all(part.conclusion for part in suites)
        return QUIET_SECONDS if sure else UNSURE_SECONDS

    def snapshot(self) -> str:
        """A digest of the result, which changes when it is worth announcing again."""
        outcomes = [(run.id, run.conclusion) for run in self._run_results()]
        # A status has a new id each time it is posted, even with the same state.
        states = sorted((name, run.conclusion) for name, run in self.statuses.items())
        return hashlib.sha256(json.dumps([self.key, outcomes, states]).encode()).hexdigest()[:32]

    def delivery(self, number: int) -> str:
        """The same on every hub that announces this result, so that the stream keeps one copy."""
        return f"checks.{self.snapshot()}.{number}.{self.pulls[number].announcements}"

    def failed_jobs(self) -> list[int]:
        """The failed runs that are jobs of GitHub Actions, and so have a log under the same id."""
        actions = {number for number, suite in self.suites.items() if suite.app == "github-actions"}
        return [run.id for run in self._groups()["failed"] if run.id and run.suite in actions]

    def present(self) -> dict[str, object]:
        """How the checks stand, settled or not."""
        groups = self._groups()
        standing: dict[str, object] = {"checks": _counts(groups) or "none yet"}
        if groups["failed"]:
            standing["failing_checks"] = [_link(run, {}) for run in groups["failed"][:MAX_LISTED]]
        if any(pull.outsider for pull in self.pulls.values()):
            standing["warning"] = f"the checks were named by someone who is {OUTSIDER}"
        return standing

    def event(self, number: int, logs: Mapping[int, str] | None = None) -> Event:
        """The announcement to one pull request. `logs` has the end of each failed job's log."""
        pull = self.pulls[number]
        groups = self._groups()
        failing = ", ".join(run.name for run in groups["failed"])
        return Event(
            topics=[repo_topic(self.repo, "pr", str(number), "checks")],
            summary=f"checks on {self.repo}#{number} at {self.sha[:7]}: {_counts(groups)}"
            + (f" ({failing} failed)" if failing else ""),
            payload={
                "kind": "checks",
                "repo": self.repo,
                "number": str(number),
                "sha": self.sha,
                "failing_checks": [_link(run, logs or {}) for run in groups["failed"]],
                **{
                    name: {"count": len(runs), "checks": [run.name for run in runs]}
                    for name, runs in groups.items()
                },
                "check_runs": [{"name": r.name, "id": r.id} for r in self._run_results() if r.id],
                "generation": pull.announcements + 1,
                "snapshot": self.snapshot(),
                "superseded_settlement": "true" if pull.announcements else "",
            },
            outsider=OUTSIDER if pull.outsider else "",
        )

    def _groups(self) -> dict[str, list[Run]]:
        groups: dict[str, list[Run]] = {name: [] for name in _GROUPS}
        for run in self._results():
            groups[_GROUP_OF.get(run.conclusion, "failed")].append(run)
        return groups

    def _results(self) -> list[Run]:
        return [*self._run_results(), *(run for _, run in sorted(self.statuses.items()))]

    def _run_results(self) -> list[Run]:
        """The latest attempt at each check, by name."""
        results = [self._concluded(run) for run in self._latest_attempts()]
        used = {run.suite for run in self.runs.values()}
        for number, suite in self.suites.items():
            # A workflow file that cannot be read fails its suite without any run.
            if number not in used and suite.conclusion and suite.conclusion not in _GROUP_OF:
                name = f"{suite.app} (no check started)"
                results.append(Run(id=0, name=name, suite=number, conclusion=suite.conclusion))
        return sorted(results, key=lambda run: (run.name, run.id, run.suite))

    def _latest_attempts(self) -> Iterator[Run]:
        """A run is replaced by a later one of its name in its suite, or in a suite that its app
        created after it had ended. Two workflows of one push may each have a `build`, and neither
        may hide the other.
        """
        seen: set[tuple[str, int]] = set()
        last_created: dict[tuple[str, str], str] = {}
        for _, run in sorted(self.runs.items(), reverse=True):
            suite = self.suites.get(run.suite)
            app = suite.app if suite else ""
            created = suite.created_at if suite else ""
            later = last_created.get((run.name, app), "")
            if (run.name, run.suite) not in seen and not "" < run.ended_at <= later:
                yield run
            seen.add((run.name, run.suite))
            last_created[run.name, app] = max(later, created)

    def _concluded(self, run: Run) -> Run:
        """GitHub does not repeat a webhook that failed, so a suite's end stands for its runs'."""
        suite = self.suites.get(run.suite)
        if run.conclusion or suite is None or not "" < run.started_at < suite.updated_at:
            return run
        return run.model_copy(update={"conclusion": suite.conclusion})


def _counts(groups: dict[str, list[Run]]) -> str:
    return ", ".join(f"{len(runs)} {name}" for name, runs in groups.items() if runs)


def _link(run: Run, logs: Mapping[int, str]) -> dict[str, str]:
    log = logs.get(run.id) if run.suite else None  # A status is numbered apart from the runs.
    return {"name": run.name, "url": run.url} | ({"log": log} if log else {})


def _conclusion(part: Checked) -> str:
    return (part.conclusion or "unknown") if part.status == "completed" else ""
