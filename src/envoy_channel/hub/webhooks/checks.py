"""The checks of one commit of one pull request, folded from webhooks that come in any order."""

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
MAX_RUNS = 1500
MAX_NAME = 200

_GROUPS = ("failed", "running", "passed", "queued", "cancelled", "skipped")
# Any other conclusion is a failure, so a word that GitHub adds later cannot pass as green.
_GROUP_OF = {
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
    suite: int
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


class Checks(BaseModel):
    version: Literal[1] = 1
    repo: str
    number: int
    sha: str
    outsider: bool = False
    """The pull request is an outsider's, who can name its checks."""
    runs: dict[int, Run] = {}
    suites: dict[int, Suite] = {}
    announcements: int = 0
    announced: str = ""
    """The snapshot last announced."""

    @property
    def key(self) -> str:
        return f"{self.repo}/{self.number}/{self.sha}"

    def observe(self, body: Fields) -> None:
        """Take in a `check_run` or `check_suite` event. A late or repeated one changes nothing."""
        given = body.at("check_run")
        suite = given.at("check_suite") if given else body.at("check_suite")
        if number := suite.number("id"):
            seen = Suite(
                app=(suite.text("app.slug") or suite.text("app.name"))[:MAX_NAME],
                conclusion=_conclusion(suite),
                **suite.pick(created_at="created_at", updated_at="updated_at"),
            )
            self.suites[number] = max(seen, self.suites.get(number, seen), key=Suite.recency)
        if given.number("id"):
            run = Run(
                id=given.number("id"),
                name=given.text("name")[:MAX_NAME].encode(errors="replace").decode(),
                suite=number,
                conclusion=_conclusion(given),
                **given.pick(url="html_url", started_at="started_at", ended_at="completed_at"),
            )
            self.runs[run.id] = max(run, self.runs.get(run.id, run), key=Run.recency)

    def wait(self) -> float | None:
        """How long nothing may change before announcing. None if there is nothing to announce."""
        results = self._results()
        if not results or not all(run.conclusion for run in results):
            return None
        if self.snapshot() == self.announced:
            return None
        # A suite with no run holds nothing up: GitHub opens one for every app, used or not.
        heard = [self.runs[run.id] for run in results if run.id in self.runs]
        suites = [self.suites[run.suite] for run in heard if run.suite in self.suites]
        sure = all(part.conclusion for part in heard) and all(part.conclusion for part in suites)
        return QUIET_SECONDS if sure else UNSURE_SECONDS

    def snapshot(self) -> str:
        outcomes = [(run.id, run.conclusion) for run in self._results()]
        return hashlib.sha256(json.dumps([self.key, outcomes]).encode()).hexdigest()[:32]

    def delivery(self) -> str:
        """The same on every hub that announces this result, so that the stream keeps one copy."""
        return f"checks.{self.snapshot()}.{self.announcements}"

    def event(self) -> Event:
        results = self._results()
        groups: dict[str, list[Run]] = {name: [] for name in _GROUPS}
        for run in results:
            groups[_GROUP_OF.get(run.conclusion, "failed")].append(run)
        counts = ", ".join(f"{len(runs)} {name}" for name, runs in groups.items() if runs)
        failing = ", ".join(run.name for run in groups["failed"])
        return Event(
            topics=[github.repo_topic(self.repo, "pr", str(self.number), "checks")],
            summary=f"checks on {self.repo}#{self.number} at {self.sha[:7]}: {counts}"
            + (f" ({failing} failed)" if failing else ""),
            payload={
                "kind": "checks",
                "repo": self.repo,
                "number": str(self.number),
                "sha": self.sha,
                "failing_checks": [{"name": r.name, "url": r.url} for r in groups["failed"]],
                **{
                    name: {"count": len(runs), "checks": [run.name for run in runs]}
                    for name, runs in groups.items()
                },
                "check_runs": [{"name": r.name, "id": r.id} for r in results if r.id in self.runs],
                "generation": self.announcements + 1,
                "snapshot": self.snapshot(),
                "superseded_settlement": "true" if self.announcements else "",
            },
            outsider=github.OUTSIDER if self.outsider else "",
        )

    def _results(self) -> list[Run]:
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


def _conclusion(part: Fields) -> str:
    return (part.text("conclusion") or "unknown") if part.text("status") == "completed" else ""
