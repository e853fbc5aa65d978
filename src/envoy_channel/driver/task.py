"""One brief, run to its end on a branch of its own."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from envoy_channel.driver import history, readiness, sandbox, trust, worktree
from envoy_channel.driver.errors import Crashed, DriverError, NotReady
from envoy_channel.driver.options import Options
from envoy_channel.driver.permissions import allow_all
from envoy_channel.driver.process import end_marked
from envoy_channel.driver.records import Answer, Ending, Event, OnEvent, Progress
from envoy_channel.driver.running import RunningClaude
from envoy_channel.driver.worktree import Change, Worktree
from envoy_channel.util.text import age, head, one_line

MAX_COST_USD = 10.0
MAX_SECONDS = 2 * 3600.0

Outcome: TypeAlias = Literal["pass", "fail", "budget", "crashed"]
_OUTCOMES: dict[Ending, Outcome] = {
    "answered": "pass",
    "refused": "fail",
    "failed": "fail",
    "stopped": "budget",
    "over_budget": "budget",
    "crashed": "crashed",
}

_INSTRUCTIONS = """\
You are doing one task unattended, on a branch of your own in a separate git worktree. Stay in it. \
Nobody will answer a question, so decide for yourself. Further messages may arrive while you work. \
Whatever you leave uncommitted is committed for you. Pushing, pull requests, releases and \
publishing are for the person: do not attempt them. End by saying what changed and how you checked.\
"""
_RESUMED = (
    "The program that ran this task was stopped, and has been started again. What you had done is "
    "in the worktree: look before you repeat anything, then finish the task and give your answer."
)
_NO_SANDBOX = (
    "Claude Code's sandbox cannot run here, so every shell command needs approval. "
    "To mend that, {remedy}."
)
# Work that goes on after the answer would be cut off, or end up outside the commit.
_FOREGROUND_ONLY = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "CLAUDE_CODE_DISABLE_CRON": "1"}


@dataclass(frozen=True)
class TaskResult:
    outcome: Outcome
    reason: str | None
    """Why the outcome is not `pass`."""
    answer: str
    branch: str
    changes: list[Change]
    worktree: str | None
    """Set if the worktree was kept, as it holds files that the branch does not."""
    cost_usd: float | None
    """At list price. None if Claude Code ended without reporting it."""
    billed: bool
    turns: int
    session_id: str
    denied: list[str]
    """Tool calls that were refused, so the work may be incomplete."""
    unconfined: list[str]
    """Tool calls that could reach outside the worktree. `changes` has nothing they did there."""


class Task:
    """`await Task(brief, options).run()`. The branch starts at the HEAD of `options.folder`.

    To take up a task whose process was killed, give its `id` and `place` again.
    """

    def __init__(
        self,
        brief: str,
        options: Options | None = None,
        *,
        max_seconds: float = MAX_SECONDS,
        title: str = "",
        identity: str | None = None,
        verbatim: bool = False,
        id: str | None = None,
        place: Worktree | None = None,
    ) -> None:
        if not brief.strip():
            raise DriverError("the brief is empty: say what the task is")
        self.id = id or str(uuid.uuid4())
        """Also the id of its Claude Code session."""
        self.place = place
        self.result: TaskResult | None = None
        """What `run` returned, or would have returned had it not been cancelled."""
        self.title = head(one_line((title or brief).strip().partition("\n")[0][:1000]), 72)
        self.options = options or Options()
        self._brief = brief
        self._max_seconds = max_seconds
        self._identity = identity or self.id
        self._verbatim = verbatim
        self._resumed = place is not None
        self._live: RunningClaude | None = None
        self._open = asyncio.Event()
        self._over = asyncio.Event()
        self._stop_reason: str | None = None
        self._answer: Answer | None = None
        self._on_event: OnEvent = lambda _: None

    async def prepare(self) -> Worktree:
        """Check what can fail early, and name the place. `run` does so if the host has not."""
        if self.place is None:
            env, folder = self.options.env, self.options.folder
            trust.require(self.options)
            checking = asyncio.create_task(readiness.check(env, folder))
            try:
                place = await worktree.plan(env, folder, self.id, self.title)
            finally:
                reading = await checking
            if not reading.ready:
                raise NotReady(reading.summary)
            self.place = place
        return self.place

    @property
    def begun(self) -> bool:
        """Until then there is no work to keep, and cancelling `run` leaves nothing behind."""
        return self._live is not None

    def stop(self, reason: str = "It was stopped.") -> None:
        """Have `run` return soon, with the work so far committed."""
        self._stop_reason = self._stop_reason or reason
        self._over.set()

    async def deliver(self, text: str) -> bool:
        """Put others' text into the running turn. False if Claude Code never took it."""
        await self._open.wait()
        if self._over.is_set() or self._live is None:
            return False
        return await self._live.send(text, verbatim=True).taken

    async def run(
        self, on_event: OnEvent | None = None, *, on_taken: Callable[[], object] | None = None
    ) -> TaskResult:
        """Raises only if the task could not begin. Cancelled, it still commits the work."""
        self._on_event = on_event or self._on_event
        env = self.options.env
        try:
            place = await self.prepare()
            if self._resumed:
                await end_marked(self.id)
            try:
                await worktree.enter(env, place)
                self._live, prompt = await self._start(place)
            except BaseException:
                if not self._resumed:
                    await worktree.discard(env, place)
                raise
            try:
                await self._work(self._live, prompt, on_taken)
            finally:
                finishing = asyncio.create_task(self._finish(self._live, place))
                try:
                    await asyncio.shield(finishing)
                finally:
                    self.result = await finishing
            return self.result
        finally:
            self._over.set()
            self._open.set()

    async def _start(self, place: Worktree) -> tuple[RunningClaude, str]:
        given = self.options
        confined = given.approve is not allow_all and not given.ask_for_shell
        obstacle = await sandbox.obstacle(given.env) if confined else None
        if obstacle:
            self._on_event(Progress(_NO_SANDBOX.format(remedy=obstacle)))
        bounds = None
        instructions = _INSTRUCTIONS
        if confined and not obstacle:
            git_folder = await worktree.git_folder(given.env, place)
            bounds = sandbox.Sandbox(place.worktree, place.checkout, git_folder)
            instructions += f"\n\n{sandbox.INSTRUCTIONS}"
        options = replace(
            given,
            folder=place.folder,
            checkout=place.checkout,
            ask_for_shell=given.ask_for_shell or obstacle is not None,
            instructions=f"{instructions}\n\n{given.instructions}".strip(),
            max_cost_usd=MAX_COST_USD if given.max_cost_usd is None else given.max_cost_usd,
        )

        async def start(*, resume: bool) -> RunningClaude:
            return await RunningClaude.start(
                options,
                self._hear,
                session_id=self.id,
                identity=self._identity,
                resume=resume,
                variables=_FOREGROUND_ONLY,
                sandbox=bounds,
            )

        if not self._resumed:
            return await start(resume=False), self._brief
        # The brief goes again, as the transcript may have been cut off before it.
        prompt = f"{history.note(_RESUMED, given.host)}\n\n{self._brief}"
        with contextlib.suppress(Crashed):  # There is no transcript until the first input.
            return await start(resume=True), prompt
        return await start(resume=False), prompt

    def _hear(self, event: Event | Answer) -> None:
        if isinstance(event, Answer):
            self._answer = event
            self._over.set()
        else:
            self._on_event(event)

    async def _work(
        self, live: RunningClaude, prompt: str, on_taken: Callable[[], object] | None
    ) -> None:
        if self._over.is_set():
            return
        taken = live.send(prompt, verbatim=self._verbatim).taken
        if on_taken:
            taken.add_done_callback(lambda _: taken.result() and on_taken())
        self._open.set()
        try:
            await asyncio.wait_for(self._over.wait(), self._max_seconds)
        except TimeoutError:
            self.stop(f"The time ceiling of {age(self._max_seconds)} was reached.")

    async def _finish(self, live: RunningClaude, place: Worktree) -> TaskResult:
        self._over.set()
        stopped = self._answer is None
        await live.stop()
        await live.close()
        await end_marked(self.id)  # Such as a server, whose folder is about to be removed.
        answer = self._answer or Answer("", "stopped")
        outcome = _OUTCOMES[answer.ending]
        reason = None if outcome == "pass" else answer.text
        if stopped and outcome != "pass":
            outcome, reason = "budget", self._stop_reason or "It was cancelled."
        message = self.title + (f"\n\nUnfinished. {reason}" if reason else "")
        kept = await worktree.leave(self.options.env, place, message)
        if kept.problem:
            outcome, reason = "fail", " ".join(filter(None, (reason, kept.problem)))
        return TaskResult(
            outcome=outcome,
            reason=reason,
            answer=answer.text if answer.ending == "answered" else "",
            branch=kept.branch,
            changes=kept.changes,
            worktree=kept.worktree,
            cost_usd=None if answer.ending == "crashed" else answer.cost_usd,
            billed=answer.billed,
            turns=answer.turns,
            session_id=self.id,
            denied=live.permissions.denied,
            unconfined=live.permissions.unconfined,
        )
