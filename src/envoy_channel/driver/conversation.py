"""A conversation whose history the host keeps, and which Claude Code may share with other models.

A host steers by cancelling its `turn` and calling it again with one more message. So a cancelled
turn is not interrupted but parked: it runs on for a moment, keeping its events for the next call
to adopt. A turn that mail or a background task starts waits to be adopted in the same way.
"""

import asyncio
import contextlib
import os
import uuid
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Self

from envoy_channel.driver import backups, checkpoints, readiness, steps, stored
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
from envoy_channel.driver.running import RunningClaude, Sent
from envoy_channel.util.text import counted

PARK_SECONDS = 3.0

_OUTWARD = "Pushing, pull requests, releases and publishing are for the person: do not try them."


class Conversation:
    """One Claude Code, started on first use and replaced if it dies. Use it in `async with`.

    The same `id` in a later process resumes it.
    """

    def __init__(self, id: str | None = None, options: Options | None = None) -> None:
        self.id = id or str(uuid.uuid4())
        self.options = options or Options()
        self.state_folder = stored.folder(self.options.env, "conversations", self.id)
        self._lock: IO[str] | None = None
        self._live: RunningClaude | None = None
        self._starting: asyncio.Task[RunningClaude] | None = None
        self._session: str | None = None
        self._sent = self._taken = HistoryPosition()
        self._checkpoints: list[Checkpoint] = []
        self._opener: str | None = None
        """The message that began the turn, unless another has joined it."""
        self._edited: set[str] = set()
        self._notes: list[str] = []
        self._listener: OnEvent | None = None
        self._parked: list[Event] = []
        self._park_timer: asyncio.Task[None] | None = None
        self._answer: Answer | None = None
        self._answered = asyncio.Event()
        self._active = asyncio.Event()

    async def __aenter__(self) -> Self:
        if not os.path.isdir(self.options.folder):
            raise NotReady(f"the folder {self.options.folder} does not exist")
        self._lock = stored.lock(self.state_folder, f"the conversation {self.id}")
        if state := stored.load(os.path.join(self.state_folder, "session.json")):
            self._session = state["session"]
            self._sent = self._taken = HistoryPosition(state["seen"], state["answered"])
            self._checkpoints = [Checkpoint(**fields) for fields in state["checkpoints"]]
            self._edited = set(state["edited"])
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.stop()
            await self._close_child()
        finally:
            if self._lock:
                self._lock.close()

    @property
    def busy(self) -> bool:
        return self._live is not None and self._live.busy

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
            while not (answer := self._take_answer()):
                await self._answered.wait()
        except asyncio.CancelledError:
            self._park_timer = asyncio.create_task(self._stop_unless_adopted())
            raise
        except DriverError:
            self._take_answer()  # Or `wait_unprompted` would offer the same failure for ever.
            raise
        finally:
            self._listener = None
        self._sent = self._taken = replace(self._taken, answered=answer.ending == "answered")
        self._save()
        return answer

    async def deliver(self, text: str) -> bool:
        """Put others' text into the running turn, or start a turn with it, outside the history.

        False if Claude Code never took it. See `wait_unprompted`.
        """
        sent = self._send(await self._running(), text, verbatim=True)
        return await asyncio.shield(sent.taken)

    async def wait_unprompted(self) -> None:
        """Until there is a turn for `turn` to adopt, though the history has nothing new."""
        await self._active.wait()

    async def stop(self) -> None:
        """End the running turn at once. Its `turn` call returns a `stopped` answer."""
        self._cancel_park_timer()
        if self._live:
            await self._live.stop()

    async def configure(self, options: Options) -> None:
        """A new model applies at once. Any other change restarts Claude Code, on the same session,
        and so has to wait for the turn's end."""
        if replace(options, model=self.options.model) != self.options:
            if self.busy:
                raise DriverError("that can change only between turns")
            await self._close_child()
        elif self._live and self._live.alive and options.model != self.options.model:
            await self._live.set_model(options.model)
        self.options = options

    async def rewind(self, turns: int = 1) -> Rewound:
        """Put the files that it has edited back as they were `turns` turns ago, and tell it so."""
        if self.busy:
            raise DriverError("a turn is running: stop it before a rewind")
        live = await self._running()
        if not 0 < turns <= len(self._checkpoints):
            kept = counted(len(self._checkpoints), "turn")
            raise DriverError(f"this conversation has {kept} to rewind, not {turns}")
        undone, edited = self._checkpoints[-turns:], sorted(self._edited)
        backup = os.path.join(self.state_folder, "rewound", os.urandom(4).hex())
        backups.save(edited, backup)
        await live.rewind_files(undone[0].id)
        not_undone = [call for turn in undone for call in turn.untracked]
        rewound = Rewound(backups.keep_changed(edited, backup), not_undone, backup)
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
        if adopting := self._active.is_set():
            listener(Progress("Claude Code is working"))
        parked, self._parked = self._parked, []
        for event in parked:
            listener(event)
        if adopting and not self._prompt(messages):
            if not rules.unseen(messages, self._sent):
                self._sent = self._taken = HistoryPosition(len(messages))
            return
        live = await self._running()
        if not (prompt := self._prompt(messages)):
            raise DriverError("there is nothing new to say: the history must end with a message")
        text = prompt.text
        if not prompt.is_command:  # Which would become plain words after a note.
            text = "\n\n".join([*(rules.note(n, self.options.host) for n in self._notes), text])
            self._notes.clear()
        sent = self._send(live, text, prompt.pictures, verbatim=prompt.verbatim)
        self._sent = position = HistoryPosition(len(messages))
        sent.taken.add_done_callback(lambda taken: self._settled(position, taken.result()))

    def _prompt(self, messages: list[Message]) -> rules.Prompt | None:
        return rules.compose(rules.unseen(messages, self._sent), self.options.host)

    def _send(
        self, live: RunningClaude, text: str, pictures: Sequence[str] = (), *, verbatim: bool
    ) -> Sent:
        if early := self._take_answer():  # One answer goes out, and it is the last.
            self._hear(Said(early.text))
        opens_turn = not live.busy
        sent = live.send(text, pictures, verbatim=verbatim)
        self._opener = sent.id if opens_turn else None
        if opens_turn:
            self._checkpoints = [*self._checkpoints[1 - checkpoints.KEPT :], Checkpoint(sent.id)]
            sent.taken.add_done_callback(lambda taken: self._unmark(sent.id, unless=taken.result()))
        self._active.set()
        return sent

    def _unmark(self, message_id: str | None, *, unless: bool) -> None:
        """Claude Code keeps no checkpoint for a message that never reached the model."""
        if not unless:
            self._checkpoints = [turn for turn in self._checkpoints if turn.id != message_id]

    def _settled(self, position: HistoryPosition, taken: bool) -> None:
        if taken:
            self._taken = position
            self._save()
        else:  # It goes again with the next turn.
            self._sent = self._taken

    def _hear(self, event: Event | Answer) -> None:
        if self.busy or isinstance(event, Answer):  # A background subagent is no turn.
            self._active.set()
        if isinstance(event, Answer):
            self._unmark(self._opener, unless=event.ending != "answered" or event.turns > 0)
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

    def _take_answer(self) -> Answer | None:
        answer, self._answer = self._answer, None
        self._answered.clear()
        if not self.busy:
            self._active.clear()
        return answer

    async def _stop_unless_adopted(self) -> None:
        await asyncio.sleep(PARK_SECONDS)
        self._park_timer = None
        await self.stop()
        if not self._listener and not self.busy:
            self._take_answer()
            self._parked.clear()

    def _cancel_park_timer(self) -> None:
        if self._park_timer:
            self._park_timer.cancel()
            self._park_timer = None

    async def _running(self) -> RunningClaude:
        if self._lock is None or self._lock.closed:
            raise DriverError("the conversation is not open: use it in `async with`")
        if self._live and self._live.alive:
            return self._live
        # A task of its own, so that a steer during the start does not begin it again.
        if self._starting is None or self._starting.done():
            self._starting = asyncio.create_task(self._start())
        return await asyncio.shield(self._starting)

    async def _start(self) -> RunningClaude:
        if self._live:
            await self._live.close()
        if not (reading := await readiness.check(self.options.env, self.options.folder)).ready:
            raise NotReady(reading.summary)
        if self._session:
            with contextlib.suppress(Crashed):
                self._live = await self._launch(self._session, resume=True)
                return self._live
        self._live = await self._launch(str(uuid.uuid4()), resume=False)
        self._forget_session()
        return self._live

    async def _launch(self, session_id: str, *, resume: bool) -> RunningClaude:
        names = ", ".join(f"mcp__{TOOL_SERVER}__{t.name}" for t in self.options.offered_tools)
        tools = names and f"You run inside {self.options.host}, whose own tools are: {names}."
        instructions = "\n\n".join(filter(None, (tools, _OUTWARD, self.options.instructions)))
        return await RunningClaude.start(
            replace(self.options, instructions=instructions),
            self._hear,
            session_id=session_id,
            identity=self.id,
            resume=resume,
            variables={"CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING": "true"},
        )

    def _forget_session(self) -> None:
        self._session, self._checkpoints, self._edited = None, [], set()
        self._sent = self._taken = HistoryPosition()

    async def _close_child(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.gather(self._starting, return_exceptions=True)
        if self._live:
            await self._live.close()
            self._live = None

    def _save(self) -> None:
        now = (self._live and self._live.session_id) or self._session
        if self._session not in (None, now):  # `/clear` has begun another.
            self._checkpoints, self._edited = [], set()
        self._session = now
        state = {"session": self._session, "edited": sorted(self._edited), **asdict(self._taken)}
        state["checkpoints"] = [asdict(checkpoint) for checkpoint in self._checkpoints]
        stored.save(os.path.join(self.state_folder, "session.json"), state)
