"""The checks of one commit, folded from webhooks that come in any order.

They are kept by commit and not by pull request. A commit status never names its pull request,
and nor does a check that runs on a fork's commit or before the pull request is opened.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from envoy_channel.hub.webhooks import github
from envoy_channel.hub.webhooks.events import Event
from envoy_channel.hub.webhooks.fields import Fields

QUIET_SECONDS = 5.0
"""Another app's checks may be about to start."""
UNSURE_SECONDS = 15.0
"""The wait when a suite has not said that it is complete, or a run's end was never heard."""
STALLED_SECONDS = 600.0
"""A check that waits for a person may never end, and must not hide another's failure."""
MAX_RUNS = 1500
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
    """Times are GitHub's, in UTC, and so sort as text."""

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
    app: str
    created_at: str
    updated_at: str
    conclusion: str

    def recency(self) -> tuple[str, bool, str]:
        return self.updated_at, bool(self.conclusion), self.conclusion


class Pull(BaseModel):
    outsider: bool = False
    """It comes from the fork of an outsider, who can name its checks."""
    announcements: int = 0
    announced: str = ""
    """The snapshot last announced."""


class Checks(BaseModel):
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

    def observe(self, delivery: github.Delivery) -> None:
        """Take in a pull request, status or check event. A late or repeated check does nothing."""
        if delivery.name == "pull_request":
            self._observe_pull(delivery)
        elif delivery.name == "status":
            self._observe_status(delivery.body)
        else:
            self._observe_check(delivery.body)
            # The list also has pull requests from this repository to others, with their numbers.
            here = (0, delivery.body.number("repository.id"))
            for pull in delivery.body.rows(f"{delivery.name}.pull_requests"):
                if pull.number("base.repo.id") in here:
                    self.pulls.setdefault(pull.number("number"), Pull())

    def _observe_pull(self, delivery: github.Delivery) -> None:
        pull = delivery.body.at("pull_request")
        if pull.text("state") == "closed":  # Its commit may go on to be checked on other branches.
            self.pulls.pop(pull.number("number"), None)
        else:
            forked = pull.text("head.repo.full_name") != delivery.repo
            known = self.pulls.setdefault(pull.number("number"), Pull())
            known.outsider = forked and delivery.is_outsider(pull)

    def _observe_status(self, body: Fields) -> None:
        name, state = _name(body.text("context")), body.text("state") or "unknown"
        run = Run(
            id=body.number("id"),
            name=name,
            url=_name(body.text("target_url"), MAX_URL),
            conclusion="" if state == "pending" else _name(state),
        )
        if run.id >= self.statuses.get(name.lower(), run).id:
            self.statuses[name.lower()] = run

    def _observe_check(self, body: Fields) -> None:
        given = body.at("check_run")
        suite = given.at("check_suite") if given else body.at("check_suite")
        if number := suite.number("id"):
            seen = Suite(
                app=_name(suite.text("app.slug") or suite.text("app.name")),
                conclusion=_conclusion(suite),
                **suite.pick(created_at="created_at", updated_at="updated_at"),
            )
            self.suites[number] = max(seen, self.suites.get(number, seen), key=Suite.recency)
        if given.number("id"):
            run = Run(
                id=given.number("id"),
                name=_name(given.text("name")),
                suite=number,
                conclusion=_conclusion(given),
                **given.pick(url="html_url", started_at="started_at", ended_at="completed_at"),
            )
            self.runs[run.id] = max(run, self.runs.get(run.id, run), key=Run.recency)

    def due(self) -> list[int]:
        """The pull requests that have yet to hear the present result."""
        results, snapshot = self._results(), self.snapshot()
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
        outcomes = [(run.id, run.conclusion) for run in self._run_results()]
        # A status has a new id each time it is posted, even with the same state.
        states = sorted((name, run.conclusion) for name, run in self.statuses.items())
        return hashlib.sha256(json.dumps([self.key, outcomes, states]).encode()).hexdigest()[:32]

    def delivery(self, number: int) -> str:
        """The same on every hub that announces this result, so that the stream keeps one copy."""
        return f"checks.{self.snapshot()}.{number}.{self.pulls[number].announcements}"

    def event(self, number: int) -> Event:
        pull, results = self.pulls[number], self._results()
        groups: dict[str, list[Run]] = {name: [] for name in _GROUPS}
        for run in results:
            groups[_GROUP_OF.get(run.conclusion, "failed")].append(run)
        counts = ", ".join(f"{len(runs)} {name}" for name, runs in groups.items() if runs)
        failing = ", ".join(run.name for run in groups["failed"])
        return Event(
            topics=[github.repo_topic(self.repo, "pr", str(number), "checks")],
            summary=f"checks on {self.repo}#{number} at {self.sha[:7]}: {counts}"
            + (f" ({failing} failed)" if failing else ""),
            payload={
                "kind": "checks",
                "repo": self.repo,
                "number": str(number),
                "sha": self.sha,
                "failing_checks": [{"name": r.name, "url": r.url} for r in groups["failed"]],
                **{
                    name: {"count": len(runs), "checks": [run.name for run in runs]}
                    for name, runs in groups.items()
                },
                "check_runs": [{"name": r.name, "id": r.id} for r in self._run_results() if r.id],
                "generation": pull.announcements + 1,
                "snapshot": self.snapshot(),
                "superseded_settlement": "true" if pull.announcements else "",
            },
            outsider=github.OUTSIDER if pull.outsider else "",
        )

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
            app, created = (suite.app, suite.created_at) if suite else ("", "")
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


def _name(text: str, limit: int = MAX_NAME) -> str:
    return text[:limit].encode(errors="replace").decode()


def _conclusion(part: Fields) -> str:
    return (part.text("conclusion") or "unknown") if part.text("status") == "completed" else ""
