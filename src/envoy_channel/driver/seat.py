"""A worker behind an Envoy role: each message to the role is a task, and its sender is answered.

A message stays pending at the hub until the model has been given it. From just before then, the
journal has it too. So after a kill, a task that had not begun is offered again, one that had begun
is resumed in its worktree, and one that had finished only has its answer sent.
"""

import hashlib
import math
import os
import re
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

import anyio
from anyio.abc import TaskGroup

from envoy_channel.cards import cards
from envoy_channel.driver import mail, readiness, reports, stored, task_messages, trust, worktree
from envoy_channel.driver.errors import DriverError, NotReady
from envoy_channel.driver.journal import Job, Journal, key_of
from envoy_channel.driver.options import Options
from envoy_channel.driver.records import Approver, OnEvent
from envoy_channel.driver.senders import SeatSenders
from envoy_channel.driver.task import MAX_SECONDS, Task, TaskResult
from envoy_channel.driver.task_messages import MailKind
from envoy_channel.hosts.base import Route
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, whole_text
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.profile import Presence
from envoy_channel.session.session import Session
from envoy_channel.util.tasks import background
from envoy_channel.util.text import head

MOST_ATTEMPTS = 3
ANSWER_LENGTH = 30_000

# The others would let a task give up the role, or read mail that the seat has not vetted.
_TOOLS = ("envoy_send", "envoy_publish", "envoy_role_get", "envoy_whoami", "envoy_sessions")
_RESUMED = "The seat was restarted during this task, and took it up where it was."
_CANCELLED = "It was cancelled."


@dataclass(frozen=True, kw_only=True)
class SeatOptions:
    """What the person chose for a seat, besides the `Options` of its tasks."""

    role: str
    senders: Collection[str]
    """Who may give it work: addresses, or `human`."""
    workers: int = 1
    max_seconds: float = MAX_SECONDS
    approver: Callable[[Session], Approver | None] = lambda _: None
    on_event: OnEvent = lambda _: None
    say: Callable[[str], None] = lambda _: None
    """Hears what the seat is doing."""


def seat_id(role: str, options: Options) -> str:
    """The same at every start, so that its mail waits for it."""
    where = hashlib.sha256(os.fsencode(f"{role}\0{os.path.realpath(options.folder)}"))
    path = stored.folder(options.env, "seats", f"{where.hexdigest()[:16]}.json")
    saved = stored.load(path)
    if not saved:
        # Drawn at random, as two machines may share a path, and one machine may change its name.
        saved = {"id": f"seat-{role}-{os.urandom(4).hex()}"}
        stored.save(path, saved, durable=True)
    return str(saved["id"])


async def run(seat: SeatOptions, options: Options) -> None:
    """Until cancelled. A task that is running then is committed, and resumed next time."""
    role = seat.role
    if not re.fullmatch(subjects.ROLE_NAME, role):
        raise DriverError(f"{role!r} is no role name: use lower-case letters, digits, - and _")
    if not seat.senders or not all(sender.strip() for sender in seat.senders):
        raise DriverError("name who may give the seat work: a name, an id, role:NAME or human")
    trust.require(options)
    session_id = seat_id(role, options)
    await worktree.plan(options.env, options.folder, session_id, role)
    await readiness.require(options.env, options.folder)
    folder = stored.folder(options.env, "seats", session_id)
    with stored.lock(folder, f"the seat for {role} in this folder"):
        route = SeatRoute(seat, options, session_id, Journal(folder))
        async with background() as tasks:
            tasks.start_soon(route.session.run)
            await route.session.receiving()
            await route.session.roles.claim(role, soft=True)
            seat.say(f"{session_id} holds the role {role}.")
            seat.say(f"Give it a task with: claude-envoy send role:{role} TEXT --reply")
            await route.run()


class SeatRoute(Route):
    """Turns a seat's mail into tasks. It owns each job from its message until its answer."""

    def __init__(
        self, seat: SeatOptions, options: Options, session_id: str, journal: Journal
    ) -> None:
        self.session = mail.new_session(
            options, session_id, f"seat {seat.role}", paced=False, withdraw=self._withdraw
        )
        self._seat = seat
        self._questions = mail.OpenQuestions(lambda: self.session.set_presence(self.presence()))
        options = replace(options, approve=self._questions.watch(seat.approver(self.session)))
        self._options = mail.with_tools(options, self.session, _TOOLS)
        self._journal = journal
        self._senders = SeatSenders(self.session, seat.role, seat.senders, seat.say)
        self._queue, self._queued = anyio.create_memory_object_stream[Job](math.inf)
        self._jobs: dict[str, Job] = {}
        """By key, those that are queued or running."""
        self._running: dict[str, Task] = {}
        self._unconfirmed: dict[str, Batch | None] = {}
        """The jobs that Claude Code has yet to take, each with its message once that has come."""
        self._tasks: TaskGroup
        journal.prune()
        self._left = journal.open_jobs()
        for job in self._left:
            if job.answer is None:
                self._enqueue(job, None)
        self.session.set_presence(self.presence())

    def presence(self) -> Presence:
        titles = tuple(task.title for task in self._running.values())
        # While one task goes on, those who wait for it must not hear that it is stuck.
        all_ask = 0 < len(titles) <= len(set(self._questions.folders))
        return mail.presence(busy=bool(self._jobs), asking=all_ask, tasks=titles)

    async def run(self) -> None:
        mailbox = self.session.mailbox
        with self._queue, self._queued:
            async with background() as self._tasks:
                for job in self._left:
                    if job.answer is not None:
                        self._tasks.start_soon(self._answer, job)
                for _ in range(self._seat.workers):
                    self._tasks.start_soon(self._work)
                while True:
                    await mailbox.wait_for_waking_mail()
                    batch = mailbox.take(most=1)
                    if batch:
                        await self._sort(batch)

    def _enqueue(self, job: Job, batch: Batch | None) -> None:
        self._jobs[job.key] = job
        self._unconfirmed[job.key] = batch
        self._queue.send_nowait(job)
        # Before the message is confirmed, so that the seat never looks idle with work to do.
        self.session.set_presence(self.presence())

    def _withdraw(self, event_id: str) -> Literal["withdrawn", "stopped"] | None:
        """Drop a job that its sender has cancelled. None if the message is no open job."""
        job = self._jobs.pop(key_of(event_id), None)
        if job is None:
            return None
        task = self._running.get(job.key)
        if task:
            # Should the seat be killed as it stops, the task must not be resumed.
            self._journal.save(replace(job, answer=f"Outcome: budget. {_CANCELLED}"))
            task.stop(_CANCELLED)
            return "stopped"
        self._journal.close(job)
        self._seat.say(f"Dropped a cancelled task from {cards.address(job.envelope)}.")
        self.session.set_presence(self.presence())
        return "stopped" if job.place else "withdrawn"

    async def _sort(self, batch: Batch, *, may_steer: bool = True) -> None:
        envelope = batch.messages[0].envelope
        key = key_of(envelope.get("event_id") or batch.id)
        if key in self._unconfirmed:
            self._unconfirmed[key] = batch
            return
        if self._journal.has(key):
            await self.session.mailbox.confirm(batch)
            return
        allowed = await self._senders.allow(envelope)
        steered = self._steered_by(envelope) if may_steer else []
        kind = task_messages.classify(
            envelope, allowed=allowed, role=self._seat.role, seat=self.session.id, busy=len(steered)
        )
        if kind is MailKind.TASK:
            self._enqueue(Job(key, envelope, str(uuid.uuid4())), batch)
        elif kind is MailKind.STEER:
            self._tasks.start_soon(self._steer, steered[0], batch)
        else:
            self._tasks.start_soon(self._decline, batch, kind)

    def _steered_by(self, envelope: Envelope) -> list[Task]:
        """The running task that a message names, or else all that it could mean."""
        named = self._running.get(key_of(envelope.get("in_reply_to", "")))
        return [named] if named else list(self._running.values())

    async def _steer(self, task: Task, batch: Batch) -> None:
        if await task.deliver(f"{mail.HEADING}\n\n{batch.text}"):
            await self.session.mailbox.confirm(batch)
        else:
            await self._sort(batch, may_steer=False)

    async def _decline(self, batch: Batch, kind: MailKind) -> None:
        envelope = batch.messages[0].envelope
        summary = head(envelope.get("payload_summary", batch.text), 200)
        self._seat.say(f"Not run, as {kind.value}. From {cards.address(envelope)}: {summary}")
        await self._senders.refuse(envelope, kind.value)
        if task_messages.is_told(envelope, kind):
            await self._senders.reply(envelope, f"Not run: {kind.value}.", str(uuid.uuid4()))
        await self.session.mailbox.confirm(batch)

    async def _work(self) -> None:
        async for job in self._queued:
            if job.key not in self._jobs:  # It was cancelled.
                await self._confirm(job)
                continue
            try:
                job.answer = await self._attempt(job)
            except NotReady:
                raise  # Every other task would fail too, so they all stay pending.
            except DriverError as error:
                job.answer = await self._give_up(job, str(error))
            finally:
                self._running.pop(job.key, None)
                self._jobs.pop(job.key, None)
            self._journal.save(job)
            await self._confirm(job)
            self._seat.say(job.answer)
            self._tasks.start_soon(self._answer, job)
            self.session.set_presence(self.presence())

    async def _attempt(self, job: Job) -> str:
        if job.attempts >= MOST_ATTEMPTS:
            raise DriverError(f"the seat was killed during it {job.attempts} times")
        resumed = job.place is not None
        task = Task(
            task_messages.brief(job.envelope),
            self._options,
            max_seconds=self._seat.max_seconds,
            title=whole_text(job.envelope),
            identity=self.session.id,
            verbatim=True,
            id=job.task_id,
            place=job.place,
        )
        self._running[job.key] = task
        self.session.set_presence(self.presence())
        verb = "Resuming" if resumed else "Starting"
        self._seat.say(f"{verb} a task from {cards.address(job.envelope)}: {task.title}")
        job.place = await task.prepare()
        if job.key in self._jobs:
            self._journal.save(replace(job, attempts=job.attempts + 1))

        def on_taken() -> None:
            self._tasks.start_soon(self._confirm, job)

        try:
            result = await task.run(self._seat.on_event, on_taken=on_taken)
        except (anyio.get_cancelled_exc_class(), NotReady):
            # An orderly stop does not count as an attempt, and the task may have won the race.
            if task.result and task.result.outcome == "pass":
                job.answer = _wording(task.result, resumed=resumed)
            if job.key in self._jobs:
                self._journal.save(job)
                if task.begun:
                    self._seat.say(f"Kept on {job.place.branch} for this seat's next start.")
            raise
        if result.reason:
            await self._refuse_if_unread(job, result.reason)
        return _wording(result, resumed=resumed)

    async def _refuse_if_unread(self, job: Job, why: str) -> None:
        if job.key in self._unconfirmed and not job.attempts:
            await self._senders.refuse(job.envelope, head(why, 200))

    async def _give_up(self, job: Job, why: str) -> str:
        await self._refuse_if_unread(job, why)
        text = f"Outcome: fail. The task was not finished: {why}"
        if job.place and os.path.isdir(job.place.worktree):
            kept = await worktree.leave(self._options.env, job.place, f"Unfinished: {why}")
            return f"{text}\n{kept.problem or f'Branch: {kept.branch}'}"
        return text

    async def _confirm(self, job: Job) -> None:
        batch = self._unconfirmed.pop(job.key, None)
        if batch:
            await self.session.mailbox.confirm(batch)

    async def _answer(self, job: Job) -> None:
        await self._senders.reply(job.envelope, job.answer or "", job.task_id)
        self._journal.close(job)
        if not self._running:  # Whoever steered the task, and required a reply, hears this.
            self.session.turn_ended(job.answer)


def _wording(result: TaskResult, *, resumed: bool) -> str:
    text = reports.report(replace(result, answer=head(result.answer, ANSWER_LENGTH)))
    return f"{text}\n{_RESUMED}" if resumed else text
