"""A worker behind an Envoy role: each message to the role is a task, and its sender is answered.

A message stays pending at the listener until Claude Code has taken it. From just before then, the
journal has it too. So after a kill, a task that had not begun is offered again, one that had begun
is resumed in its worktree, and one that had finished only has its answer sent.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import uuid
from collections.abc import Callable, Collection
from dataclasses import replace

from envoy_channel.cards import cards
from envoy_channel.driver import mail, readiness, reports, stored, task_messages, trust, worktree
from envoy_channel.driver.errors import DriverError, NotReady
from envoy_channel.driver.journal import Job, Journal, key_of
from envoy_channel.driver.options import Options
from envoy_channel.driver.records import OnEvent
from envoy_channel.driver.task import MAX_SECONDS, Task, TaskResult
from envoy_channel.driver.task_messages import MailKind
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, whole_text
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.session import Session
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import head

MOST_ATTEMPTS = 3
ANSWER_LENGTH = 30_000
RETRY_SECONDS = 5.0

# The others would let a task give up the role, or read mail that the seat has not vetted.
_TOOLS = ("envoy_send", "envoy_publish", "envoy_role_get", "envoy_whoami", "envoy_sessions")
_RESUMED = "The seat was restarted during this task, and took it up where it was."


def seat_id(role: str, options: Options) -> str:
    """The same at every start, so that its mail waits for it."""
    where = hashlib.sha256(os.fsencode(f"{role}\0{os.path.realpath(options.folder)}"))
    path = stored.folder(options.env, "seats", f"{where.hexdigest()[:16]}.json")
    # Drawn at random, as two machines may share a path, and one machine may change its name.
    if not (saved := stored.load(path)):
        stored.save(path, saved := {"id": f"seat-{role}-{os.urandom(4).hex()}"}, durable=True)
    return str(saved["id"])


class Seat:
    """`senders` are session ids, `role:<name>` or `human`. `say` hears what the seat is doing."""

    def __init__(
        self,
        role: str,
        senders: Collection[str],
        options: Options,
        *,
        max_seconds: float = MAX_SECONDS,
        on_event: OnEvent = lambda _: None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        if not re.fullmatch(subjects.ROLE_NAME, role):
            raise DriverError(f"{role!r} is no role name: use lower-case letters, digits, - and _")
        if not senders or not all(sender.strip() for sender in senders):
            raise DriverError("name who may give the seat work: a session id, role:NAME or human")
        self.id = seat_id(role, options)
        self._role, self._senders = role, senders
        self._options = options
        self._max_seconds, self._on_event, self._say = max_seconds, on_event, say
        self._folder = stored.folder(options.env, "seats", self.id)
        self._journal = Journal(self._folder)
        self._session: Session
        self._jobs: asyncio.Queue[Job] = asyncio.Queue()
        self._unconfirmed: dict[str, Batch | None] = {}
        """The jobs that Claude Code has yet to take, each with its message once that has come."""
        self._task: Task | None = None
        self._errands: asyncio.TaskGroup

    async def run(self) -> None:
        """Until cancelled. A task that is running then is committed, and resumed next time."""
        options = self._options
        trust.require(options)
        await worktree.plan(options.env, options.folder, self.id, self._role)
        if not (reading := await readiness.check(options.env, options.folder)).ready:
            raise NotReady(reading.summary)
        title = f"seat {self._role}"
        with stored.lock(self._folder, f"the seat for {self._role} in this folder"):
            self._journal.prune()
            left = self._journal.open_jobs()
            async with mail.envoy_session(options, self.id, title, paced=False) as self._session:
                await self._session.receiving()
                await self._session.roles.claim(self._role, soft=True)
                self._options = mail.with_tools(options, self._session, _TOOLS)
                self._say(f"{self.id} holds the role {self._role}.")
                self._say(f"Give it a task with: claude-envoy publish role.{self._role} TEXT")
                try:
                    await self._serve(left)
                except* (EnvoyError, OSError) as failures:
                    raise failures.exceptions[0] from None

    async def _serve(self, left: list[Job]) -> None:
        async with asyncio.TaskGroup() as self._errands:
            for job in left:
                if job.answer is None:
                    self._queue(job, None)
                else:
                    self._errands.create_task(self._answer(job))
            self._errands.create_task(self._work())
            mailbox = self._session.mailbox
            while True:
                await mailbox.wait_for_waking_mail()
                if batch := mailbox.take_one():
                    await self._sort(batch)

    def _queue(self, job: Job, batch: Batch | None) -> None:
        self._unconfirmed[job.key] = batch
        self._jobs.put_nowait(job)

    async def _sort(self, batch: Batch, *, may_steer: bool = True) -> None:
        envelope = batch.messages[0].envelope
        key = key_of(envelope.get("event_id") or batch.id)
        task = self._task if may_steer else None
        kind = task_messages.classify(
            envelope, self._senders, role=self._role, seat=self.id, busy=task is not None
        )
        if key in self._unconfirmed:
            self._unconfirmed[key] = batch
        elif self._journal.has(key):
            await self._session.mailbox.confirm(batch)
        elif kind is MailKind.TASK:
            self._queue(Job(key, envelope, str(uuid.uuid4())), batch)
        elif kind is MailKind.STEER and task:
            self._errands.create_task(self._steer(task, batch))
        else:
            self._errands.create_task(self._decline(batch, kind))

    async def _steer(self, task: Task, batch: Batch) -> None:
        if await task.deliver(f"{mail.HEADING}\n\n{batch.text}"):
            await self._session.mailbox.confirm(batch)
        else:
            await self._sort(batch, may_steer=False)

    async def _decline(self, batch: Batch, kind: MailKind) -> None:
        envelope = batch.messages[0].envelope
        sender, summary = cards.sender_name(envelope), envelope.get("payload_summary", batch.text)
        self._say(f"Not run, as {kind.value}. From {sender}: {head(summary, 200)}")
        if task_messages.is_told(envelope, kind):
            await self._reply(envelope, f"Not run: {kind.value}.")
        await self._refuse(batch, kind.value)

    async def _refuse(self, batch: Batch, reason: str) -> None:
        """Settle a message that no model was given, with a receipt that says so."""
        report = {"refused": [batch.messages[0].envelope.get("event_id", "")], "reason": reason}
        while True:
            try:
                await self._session.link.call(lambda hub: hub.report(self.id, report))
                break
            except HubError as error:
                if 0 < error.status < 500:  # Legion's listener keeps no receipts.
                    break
            await asyncio.sleep(RETRY_SECONDS)
        await self._session.mailbox.confirm(batch)

    async def _work(self) -> None:
        while True:
            job = await self._jobs.get()
            mail.set_activity(self._session, "busy")
            try:
                job.answer = await self._attempt(job)
            except NotReady:
                raise  # Every other task would fail too, so they all stay pending.
            except DriverError as error:
                job.answer = await self._give_up(job, str(error))
                if not job.attempts and (batch := self._unconfirmed.pop(job.key, None)):
                    await self._refuse(batch, head(str(error), 200))
            finally:
                self._task = None
            self._journal.save(job)
            await self._confirm(job)
            self._say(job.answer)
            self._errands.create_task(self._answer(job))
            mail.set_activity(self._session, "idle")

    async def _attempt(self, job: Job) -> str:
        if job.attempts >= MOST_ATTEMPTS:
            raise DriverError(f"the seat was killed during it {job.attempts} times")
        resumed = job.place is not None
        self._task = task = Task(
            task_messages.brief(job.envelope),
            self._options,
            max_seconds=self._max_seconds,
            title=whole_text(job.envelope),
            identity=self.id,
            verbatim=True,
            id=job.task_id,
            place=job.place,
        )
        verb = "Resuming" if resumed else "Starting"
        self._say(f"{verb} a task from {cards.sender_name(job.envelope)}: {task.title}")
        job.place = await task.prepare()
        self._journal.save(replace(job, attempts=job.attempts + 1))

        def on_taken() -> None:
            with contextlib.suppress(RuntimeError):  # The seat is closing, and the journal has it.
                self._errands.create_task(self._confirm(job))

        try:
            return _wording(await task.run(self._on_event, on_taken=on_taken), resumed=resumed)
        except (asyncio.CancelledError, NotReady):
            # An orderly stop does not count as an attempt, and the task may have won the race.
            if task.result and task.result.outcome == "pass":
                job.answer = _wording(task.result, resumed=resumed)
            self._journal.save(job)
            raise

    async def _give_up(self, job: Job, why: str) -> str:
        text = f"Outcome: fail. The task was not finished: {why}"
        if job.place and os.path.isdir(job.place.worktree):
            kept = await worktree.leave(self._options.env, job.place, f"Unfinished: {why}")
            return f"{text}\n{kept.problem or f'Branch: {kept.branch}'}"
        return text

    async def _confirm(self, job: Job) -> None:
        if batch := self._unconfirmed.pop(job.key, None):
            await self._session.mailbox.confirm(batch)

    async def _answer(self, job: Job) -> None:
        await self._reply(job.envelope, job.answer or "", job.task_id)
        self._journal.close(job)

    async def _reply(self, to: Envelope, text: str, key: str | None = None) -> None:
        """Tries until it is stored or refused for good. The key makes a repeat harmless."""
        fields = {
            "in_reply_to": to.get("event_id"),
            "expects_reply": "none",
            "idempotency_key": key or str(uuid.uuid4()),
        }
        while True:
            try:
                if sender := to.get("source_session"):
                    await self._session.send(sender, text, **fields)
                else:  # A person at a terminal has no inbox.
                    await self._session.publish(f"{subjects.ROOT}seat.{self._role}", text, **fields)
                return
            except EnvoyError as error:
                if isinstance(error, HubError) and error.status in (400, 403, 404, 410, 413):
                    self._say(f"The answer to {cards.sender_name(to)} was refused: {error}")
                    return
            await asyncio.sleep(RETRY_SECONDS)


def _wording(result: TaskResult, *, resumed: bool) -> str:
    text = reports.report(replace(result, answer=head(result.answer, ANSWER_LENGTH)))
    return f"{text}\n{_RESUMED}" if resumed else text
