"""One brief, run to its end on a branch of its own."""

import contextlib
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

import anyio
from anyio.abc import TaskGroup

from envoy_channel.driver import history, readiness, running, sandbox, trust, worktree
from envoy_channel.driver.errors import Crashed, DriverError
from envoy_channel.driver.options import Options
from envoy_channel.driver.permissions import allow_all
from envoy_channel.driver.process import end_marked
from envoy_channel.driver.records import Answer, Ending, Event, OnEvent, Progress
from envoy_channel.driver.running import RunningClaude, StartOptions
from envoy_channel.driver.worktree import Change, Worktree
from envoy_channel.util.tasks import background, in_own_task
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
        self._claude: RunningClaude | None = None
        self._takes_mail = anyio.Event()
        self._over = anyio.Event()
        self._stop_reason: str | None = None
        self._answer: Answer | None = None

    def configure(self, options: Options) -> None:
        """Replace the options, before `run`: tools and approvers often need the task's id."""
        self.options = options

    async def prepare(self) -> Worktree:
        """Check what can fail early, and name the place. `run` does so if the host has not."""
        if self.place is None:
            trust.require(self.options)
            place = await worktree.plan(self.options.env, self.options.folder, self.id, self.title)
            await readiness.require(self.options.env, self.options.folder)
            self.place = place
        return self.place

    @property
    def begun(self) -> bool:
        """Until then there is no work to keep, and cancelling `run` leaves nothing behind."""
        return self._claude is not None

    def stop(self, reason: str = "It was stopped.") -> None:
        """Have `run` return soon, with the work so far committed."""
        self._stop_reason = self._stop_reason or reason
        self._over.set()

    async def deliver(self, text: str) -> bool:
        """Put others' text into the running turn. False if the model was never given it."""
        await self._takes_mail.wait()
        if self._over.is_set() or self._claude is None:
            return False
        return await self._claude.send(text, verbatim=True).wait_read()

    async def run(
        self, on_event: OnEvent | None = None, *, on_taken: Callable[[], object] | None = None
    ) -> TaskResult:
        """Raises only if the task could not begin. Cancelled, it still commits the work.

        `on_taken` is called once the model has been given the brief.
        """
        try:
            return await in_own_task(partial(self._run, on_event or (lambda _: None), on_taken))
        finally:
            self._over.set()
            self._takes_mail.set()

    async def _run(self, on_event: OnEvent, on_taken: Callable[[], object] | None) -> TaskResult:
        place = await self.prepare()
        if self._resumed:
            await end_marked(self.id)
        async with background() as tasks:
            try:
                await worktree.enter(self.options.env, place)
                self._claude = await self._start(tasks, place, on_event)
            except BaseException:
                if not self._resumed:
                    with anyio.CancelScope(shield=True):
                        await worktree.discard(self.options.env, place)
                raise
            try:
                await self._work(self._claude, on_taken)
            finally:
                with anyio.CancelScope(shield=True):
                    result = await self._finish(self._claude, place)
                    self.result = result
        return result

    async def _start(self, tasks: TaskGroup, place: Worktree, on_event: OnEvent) -> RunningClaude:
        def hear(event: Event | Answer) -> None:
            if isinstance(event, Answer):
                self._answer = event
                self._over.set()
            else:
                on_event(event)

        options, bounds = await self._confine(place, on_event)
        launch = StartOptions(
            session_id=self.id, identity=self._identity, variables=_FOREGROUND_ONLY, sandbox=bounds
        )
        if self._resumed:
            with contextlib.suppress(Crashed):  # There is no transcript until the first input.
                return await running.start(tasks, options, replace(launch, resume=True), hear)
        return await running.start(tasks, options, launch, hear)

    async def _confine(
        self, place: Worktree, on_event: OnEvent
    ) -> tuple[Options, sandbox.Sandbox | None]:
        """The host's options, moved into the worktree, and the sandbox if there is to be one."""
        given = self.options
        options = replace(
            given,
            folder=place.folder,
            checkout=place.checkout,
            instructions=f"{_INSTRUCTIONS}\n\n{given.instructions}".strip(),
            max_cost_usd=MAX_COST_USD if given.max_cost_usd is None else given.max_cost_usd,
        )
        if given.approve is allow_all or given.ask_for_shell:
            return options, None
        obstacle = await sandbox.obstacle(given.env)
        if obstacle:
            on_event(Progress(_NO_SANDBOX.format(remedy=obstacle)))
            return replace(options, ask_for_shell=True), None
        git_folder = await worktree.git_folder(given.env, place)
        bounds = sandbox.Sandbox(place.worktree, place.checkout, git_folder)
        instructions = f"{options.instructions}\n\n{sandbox.INSTRUCTIONS}"
        return replace(options, instructions=instructions), bounds

    async def _work(self, claude: RunningClaude, on_taken: Callable[[], object] | None) -> None:
        if self._over.is_set():
            return
        prompt = self._brief
        if self._resumed:  # The brief goes again, as the transcript may end before it.
            prompt = f"{history.note(_RESUMED, self.options.host)}\n\n{prompt}"
        claude.send(prompt, verbatim=self._verbatim, on_read=on_taken)
        self._takes_mail.set()
        with anyio.move_on_after(self._max_seconds) as ceiling:
            await self._over.wait()
        if ceiling.cancelled_caught:
            self.stop(f"The time ceiling of {age(self._max_seconds)} was reached.")

    async def _finish(self, claude: RunningClaude, place: Worktree) -> TaskResult:
        self._over.set()
        stopped = self._answer is None
        await claude.stop()
        await claude.close()
        await end_marked(self.id)  # Such as a server, whose folder is about to be removed.
        answer = self._answer or Answer("", "stopped")
        outcome = _OUTCOMES[answer.ending]
        reason = None if outcome == "pass" else answer.text
        if stopped and outcome != "pass":
            outcome = "budget"
            reason = self._stop_reason or "It was cancelled."
        message = self.title + (f"\n\nUnfinished. {reason}" if reason else "")
        kept = await worktree.leave(self.options.env, place, message)
        if kept.problem:
            outcome = "fail"
            reason = " ".join(filter(None, (reason, kept.problem)))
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
            denied=claude.permissions.denied,
            unconfined=claude.permissions.unconfined,
        )
