"""A conversation whose history the host keeps, and which Claude Code may share with other models.

A host steers by cancelling its `turn` and calling it again with one more message. So a cancelled
turn is not interrupted but parked: it runs on for a moment, keeping its events for the next call
to adopt. A turn that mail or a background task starts waits to be adopted in the same way.
"""

import contextlib
import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import TracebackType
from typing import Self

import anyio
from anyio.abc import TaskGroup

from envoy_channel.driver import checkpoints, readiness, running, steps, stored
from envoy_channel.driver import history as rules
from envoy_channel.driver.checkpoints import Checkpoint, Rewound
from envoy_channel.driver.errors import Crashed, DriverError, NotReady
from envoy_channel.driver.history import HistoryPosition
from envoy_channel.driver.options import TOOL_SERVER, Options
from envoy_channel.driver.records import (
    Answer,
    Event,
    History,
    Message,
    OnEvent,
    Progress,
    Said,
    Started,
    Step,
)
from envoy_channel.driver.running import RunningClaude, StartOptions, Submission
from envoy_channel.util.tasks import Flag, background
from envoy_channel.util.text import counted

PARK_SECONDS = 3.0

_STATE_FILE = "session.json"
_CHECKPOINTING = {"CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING": "true"}
_OUTWARD = "Pushing, pull requests, releases and publishing are for the person: do not try them."


@dataclass
class _Start:
    """One attempt to start Claude Code, which every caller that needs it waits for."""

    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    over: anyio.Event = field(default_factory=anyio.Event)
    failure: Exception | None = None


class Conversation:
    """One Claude Code, started on first use and replaced if it dies. Use it in `async with`.

    It owns how much of the host's history that session holds, and the points it can rewind to.
    The same `id` in a later process resumes it.
    """

    def __init__(self, id: str | None = None, options: Options | None = None) -> None:
        self.id = id or str(uuid.uuid4())
        self.options = options or Options()
        self.state_folder = stored.folder(self.options.env, "conversations", self.id)
        self._resources = contextlib.AsyncExitStack()
        self._tasks: TaskGroup | None = None
        self._claude: RunningClaude | None = None
        self._starting: _Start | None = None
        self._session: str | None = None
        self._sent = HistoryPosition()
        """How much of the history has been written to Claude Code."""
        self._taken = HistoryPosition()
        """How much of that it has confirmed. Only this is saved."""
        self._checkpoints: list[Checkpoint] = []
        self._opener: str | None = None
        """The message that began the turn, unless another has joined it."""
        self._edited: set[str] = set()
        self._notes: list[str] = []
        self._listener: OnEvent | None = None
        self._parked: list[Event] = []
        self._park_timer: anyio.CancelScope | None = None
        self._answer: Answer | None = None
        self._answered = Flag()
        self._active = Flag()
        """Set while there is a turn, or an answer, for `turn` to adopt."""

    async def __aenter__(self) -> Self:
        if not os.path.isdir(self.options.folder):
            raise NotReady(f"the folder {self.options.folder} does not exist")
        async with contextlib.AsyncExitStack() as resources:
            resources.enter_context(stored.lock(self.state_folder, f"the conversation {self.id}"))
            self._load()
            self._tasks = await resources.enter_async_context(background())
            self._resources = resources.pop_all()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        self._tasks = None
        return await self._resources.__aexit__(kind, error, traceback)

    @property
    def busy(self) -> bool:
        return self._claude is not None and self._claude.busy

    async def start(self) -> None:
        """Start Claude Code ahead of the first turn. Raises `NotReady` or `Crashed`."""
        await self._running()

    async def turn(self, history: History, on_event: OnEvent | None = None) -> Answer:
        """Send what the session has not seen of `history`, and wait for the one answer.

        Cancelled, the turn is parked for `PARK_SECONDS` and then stopped.
        """
        if self._listener:
            raise DriverError("a turn is running: cancel that call before making another")
        self._listener = on_event or (lambda _: None)
        self._cancel_park_timer()
        try:
            await self._join(rules.spoken(history), self._listener)
            answer = await self._wait_for_answer()
        except anyio.get_cancelled_exc_class():
            self._park()
            raise
        except DriverError:
            self._take_answer()  # Or `wait_unprompted` would offer the same failure for ever.
            raise
        finally:
            self._listener = None
        self._move_to(replace(self._taken, answered=answer.ending == "answered"))
        self._save()
        return answer

    async def deliver(self, text: str) -> bool:
        """Put others' text into the running turn, or start a turn with it, outside the history.

        False if the model was never given it. See `wait_unprompted`.
        """
        return await self._send(await self._running(), text, verbatim=True).wait_read()

    async def wait_unprompted(self) -> None:
        """Until there is a turn for `turn` to adopt, though the history has nothing new."""
        await self._active.wait()

    async def stop(self) -> None:
        """End the running turn at once. Its `turn` call returns a `stopped` answer."""
        self._cancel_park_timer()
        if self._claude:
            await self._claude.stop()

    async def configure(self, options: Options) -> None:
        """A new model applies at once. Any other change restarts Claude Code, on the same session,
        and so has to wait for the turn's end."""
        if replace(options, model=self.options.model) != self.options:
            if self.busy:
                raise DriverError("that can change only between turns")
            await self._close_child()
        elif self._claude and self._claude.alive and options.model != self.options.model:
            await self._claude.set_model(options.model)
        self.options = options

    async def rewind(self, turns: int = 1) -> Rewound:
        """Put the files that it has edited back as they were `turns` turns ago, and tell it so."""
        if self.busy:
            raise DriverError("a turn is running: stop it before a rewind")
        claude = await self._running()
        if not 0 < turns <= len(self._checkpoints):
            kept = counted(len(self._checkpoints), "turn")
            raise DriverError(f"this conversation has {kept} to rewind, not {turns}")
        undone = self._checkpoints[-turns:]
        edited = sorted(self._edited)
        backup = os.path.join(self.state_folder, "rewound", os.urandom(4).hex())
        checkpoints.back_up(edited, backup)
        await claude.rewind_files(undone[0].id)
        not_undone = [call for turn in undone for call in turn.untracked]
        rewound = Rewound(checkpoints.keep_changed(edited, backup), not_undone, backup)
        del self._checkpoints[-turns:]
        self._save()
        if rewound.restored:
            text = "The latest changes to these files were undone:\n" + "\n".join(rewound.restored)
            self._notes.append(text)
        return rewound

    async def _join(self, messages: list[Message], listener: OnEvent) -> None:
        if len(messages) < self._sent.seen and not self._active.is_set():
            # The host has cut its history, so the session holds what is no longer true.
            await self._close_child()
            self._forget_session()
        adopting = self._active.is_set()
        if adopting:
            listener(Progress("Claude Code is working"))
        while self._parked:
            listener(self._parked.pop(0))
        position = HistoryPosition(len(messages))
        if adopting and not self._prompt(messages):
            if not rules.unseen(messages, self._sent):
                self._move_to(position)
            return
        claude = await self._running()
        prompt = self._prompt(messages)
        if prompt is None:
            raise DriverError("there is nothing new to say: the history must end with a message")
        text = prompt.text
        if not prompt.is_command:  # Which would become plain words after a note.
            text = "\n\n".join([*(rules.note(n, self.options.host) for n in self._notes), text])
            self._notes.clear()

        def on_settled(submission: Submission) -> None:
            if submission.taken:
                self._taken = position
                self._save()
            else:  # It goes again with the next turn.
                self._sent = self._taken

        self._sent = position
        self._send(claude, text, prompt.pictures, verbatim=prompt.verbatim, on_settled=on_settled)

    def _prompt(self, messages: list[Message]) -> rules.TurnInput | None:
        return rules.compose(rules.unseen(messages, self._sent), self.options.host)

    def _send(
        self,
        claude: RunningClaude,
        text: str,
        pictures: Sequence[str] = (),
        *,
        verbatim: bool,
        on_settled: Callable[[Submission], None] = lambda _: None,
    ) -> Submission:
        def settled(submission: Submission) -> None:
            if not submission.taken:
                self._drop_checkpoint(submission.id)
            on_settled(submission)

        early = self._take_answer()
        if early:  # One answer goes out, and it is the last.
            self._hear(Said(early.text))
        opens_turn = not claude.busy
        submission = claude.send(text, pictures, verbatim=verbatim, on_settled=settled)
        self._opener = submission.id if opens_turn else None
        if opens_turn:
            self._checkpoints.append(Checkpoint(submission.id))
            del self._checkpoints[: -checkpoints.KEPT]
        self._active.set()
        return submission

    def _drop_checkpoint(self, message_id: str | None) -> None:
        """Claude Code keeps none for a message that never reached the model."""
        self._checkpoints = [turn for turn in self._checkpoints if turn.id != message_id]

    def _hear(self, event: Event | Answer) -> None:
        if self.busy or isinstance(event, Answer):  # A background subagent is no turn.
            self._active.set()
        if isinstance(event, Answer):
            if event.ending == "answered" and event.turns == 0:  # It was a command.
                self._drop_checkpoint(self._opener)
            if self._answer:
                self._hear(Said(self._answer.text))
            self._answer = event
            self._answered.set()
            return
        if isinstance(event, Started) and self._checkpoints:
            self._checkpoints[-1].add(event)
        elif isinstance(event, Step) and (path := checkpoints.edited_by(event)):
            self._edited.add(os.path.normpath(Path(self.options.folder, os.path.expanduser(path))))
        if not isinstance(event, Step) or event.name in steps.UNIFORM_NAMES:
            (self._listener or self._parked.append)(event)

    async def _wait_for_answer(self) -> Answer:
        while True:
            await self._answered.wait()
            # A steer that came with the answer must not be told that the answer is to it.
            await anyio.lowlevel.checkpoint_if_cancelled()
            answer = self._take_answer()
            if answer:
                return answer

    def _take_answer(self) -> Answer | None:
        answer = self._answer
        self._answer = None
        self._answered.clear()
        if not self.busy:
            self._active.clear()
        return answer

    def _park(self) -> None:
        if self._tasks:
            self._park_timer = anyio.CancelScope()
            self._tasks.start_soon(self._stop_unless_adopted, self._park_timer)

    async def _stop_unless_adopted(self, timer: anyio.CancelScope) -> None:
        with timer:
            await anyio.sleep(PARK_SECONDS)
        if timer.cancel_called:
            return
        await self.stop()
        if not self._listener and not self.busy:
            self._take_answer()
            self._parked.clear()

    def _cancel_park_timer(self) -> None:
        if self._park_timer:
            self._park_timer.cancel()
            self._park_timer = None

    async def _running(self) -> RunningClaude:
        if self._tasks is None:
            raise DriverError("the conversation is not open: use it in `async with`")
        if self._claude and self._claude.alive:
            return self._claude
        # In a task of its own, so that a steer during the start does not begin it again.
        if self._starting is None or self._starting.over.is_set():
            self._starting = _Start()
            self._tasks.start_soon(self._start, self._tasks, self._starting)
        attempt = self._starting
        await attempt.over.wait()
        if self._claude and self._claude.alive:
            return self._claude
        raise attempt.failure or Crashed("Claude Code was ended as it started")

    async def _start(self, tasks: TaskGroup, attempt: _Start) -> None:
        try:
            with attempt.scope:
                if self._claude:
                    await self._claude.close()
                await readiness.require(self.options.env, self.options.folder)
                self._claude = await self._resume_or_begin(tasks)
        except (DriverError, OSError) as failure:
            attempt.failure = failure
        finally:
            attempt.over.set()

    async def _resume_or_begin(self, tasks: TaskGroup) -> RunningClaude:
        names = ", ".join(f"mcp__{TOOL_SERVER}__{t.name}" for t in self.options.offered_tools)
        tools = names and f"You run inside {self.options.host}, whose own tools are: {names}."
        instructions = "\n\n".join(filter(None, (tools, _OUTWARD, self.options.instructions)))
        options = replace(self.options, instructions=instructions)
        fresh = StartOptions(
            session_id=str(uuid.uuid4()), identity=self.id, variables=_CHECKPOINTING
        )
        if self._session:
            resumed = replace(fresh, session_id=self._session, resume=True)
            with contextlib.suppress(Crashed):
                return await running.start(tasks, options, resumed, self._hear)
        claude = await running.start(tasks, options, fresh, self._hear)
        self._forget_session()
        return claude

    async def _close_child(self) -> None:
        if self._starting:
            self._starting.scope.cancel()
            await self._starting.over.wait()
        if self._claude:
            await self._claude.close()
            self._claude = None

    def _move_to(self, position: HistoryPosition) -> None:
        self._sent = position
        self._taken = position

    def _forget_session(self) -> None:
        self._session = None
        self._forget_edits()
        self._move_to(HistoryPosition())

    def _forget_edits(self) -> None:
        self._checkpoints = []
        self._edited = set()

    def _load(self) -> None:
        state = stored.load(os.path.join(self.state_folder, _STATE_FILE))
        if state:
            self._session = state["session"]
            self._move_to(HistoryPosition(state["seen"], state["answered"]))
            self._checkpoints = [Checkpoint(**fields) for fields in state["checkpoints"]]
            self._edited = set(state["edited"])

    def _save(self) -> None:
        now = (self._claude and self._claude.session_id) or self._session
        if self._session not in (None, now):  # `/clear` has begun another.
            self._forget_edits()
        self._session = now
        state = {"session": self._session, "edited": sorted(self._edited), **asdict(self._taken)}
        state["checkpoints"] = [asdict(checkpoint) for checkpoint in self._checkpoints]
        stored.save(os.path.join(self.state_folder, _STATE_FILE), state)
