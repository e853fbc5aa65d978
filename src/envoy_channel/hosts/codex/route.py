"""How mail gets into a Codex thread, and what its rollout file shows of that."""

import logging
import subprocess
import time

import anyio

from envoy_channel.hosts.codex.daemon import CodexDaemon, DaemonGone
from envoy_channel.hosts.growing_file import GrowingFile
from envoy_channel.hosts.recorded import RecordedRoute, Stage
from envoy_channel.protocol.http import Json
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.session import Session
from envoy_channel.util import jsontext
from envoy_channel.util.backoff import Backoff

log = logging.getLogger(__name__)

WAKE_UP = "Envoy: mail is waiting for this session. Call envoy_read."
"""Codex shows a queued text as the person's own prompt, so it never holds any mail."""

_TURN_EVENTS = ("task_started", "task_complete", "turn_aborted")
_FROM_MODEL = ("function_call", "custom_tool_call")
_FROM_TOOL = ("function_call_output", "custom_tool_call_output")


class CodexRoute(RecordedRoute):
    """In the daemon, mail is a tool's result. Outside it, a queued line asks the model to read."""

    name = "codex"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._rollout: GrowingFile | None = None
        self._daemon: CodexDaemon | None = None
        self._program: str | None = None
        self._obstacle: str | None = "the session is starting"
        self._wake_ups = Backoff(30.0, 3600.0)
        self._next_wake_up = 0.0
        self._rollout_tells_turns = False

    @property
    def has_rollout(self) -> bool:
        return self._rollout is not None

    def use_daemon(self, daemon: CodexDaemon) -> None:
        self._choose(daemon, None, None)

    def use_queue(self, program: str) -> None:
        """`program` is Codex itself."""
        self._choose(None, program, None)

    def cannot_wake(self, why: str) -> None:
        self._choose(None, None, f"{why}, so mail waits for envoy_read")

    def follow(self, rollout_path: str) -> None:
        if self._rollout and self._rollout.path == rollout_path:
            return
        if self._rollout:  # The person went back to an earlier prompt.
            self.handovers.give_back(Stage.RECORDED, Stage.REQUESTED)
        self._rollout = GrowingFile(rollout_path)

    def see_status(self, *, active: bool) -> None:
        """The daemon's word, for a turn whose start or end lies before what we read of the rollout.

        After that the rollout decides, as only it has a turn's last words.
        """
        if self._rollout_tells_turns:
            return
        if active:
            self.turn_began()
        else:
            self.busy = False

    def obstacle(self) -> str | None:
        return self._obstacle

    def expect_read(self, batch: Batch) -> bool:
        self._wake_ups.reset()
        self._next_wake_up = 0.0
        return self.has_rollout and super().expect_read(batch)

    async def offer_mail(self) -> None:
        if not self._program:
            await super().offer_mail()
        elif self.session.mailbox.has_waking_mail and not self.busy:
            await self._queue_wake_up(self._program)

    async def push(self, text: str) -> None:
        if self._program:
            await self._queue_wake_up(self._program)
        elif self._daemon:
            mail = {"name": "envoy_mail", "output": text}
            try:
                await self._daemon.call(
                    "turn/start", threadId=self.session.id, input=[], toolOutput=mail
                )
            except DaemonGone as error:  # It may have the mail. The rollout will tell.
                log.warning("%s", error)

    async def read_record(self) -> None:
        for row in self._rollout.new_rows() if self._rollout else ():
            match row:
                case {"type": "response_item", "payload": dict(item)}:
                    await self._see_item(item)
                case {"type": "event_msg", "payload": dict(event)}:
                    self._see_event(event)
                case {"type": "compacted"}:  # At most the summariser saw it.
                    self.handovers.give_back(Stage.RECORDED, Stage.REQUESTED)

    async def _see_item(self, item: Json) -> None:
        if item.get("type") in _FROM_TOOL:
            self.handovers.recorded(jsontext.compact(item.get("output")))
        elif item.get("type") in _FROM_MODEL or item.get("role") == "assistant":
            # Codex adds to the conversation only between one answer and the next request.
            self.handovers.request_began()
            await self.model_answered()

    def _see_event(self, event: Json) -> None:
        if event.get("type") in _TURN_EVENTS:
            self._rollout_tells_turns = True
        match event:
            case {"type": "task_started"}:
                self.turn_began()
            case {"type": "item_completed", "item": {"type": "UserMessage"} as prompt}:
                if WAKE_UP not in jsontext.compact(prompt):
                    self.person_spoke()
            case {"type": "task_complete"}:
                self.turn_ended(event.get("last_agent_message"))
            case {"type": "turn_aborted"}:  # Esc discards what was waiting for the turn.
                self.handovers.give_back(Stage.HANDED)
                self.turn_ended(None, interrupted=True)
            case {"type": "thread_rolled_back"}:
                self.handovers.give_back(Stage.RECORDED, Stage.REQUESTED)

    def _choose(
        self, daemon: CodexDaemon | None, program: str | None, obstacle: str | None
    ) -> None:
        self._daemon = daemon
        self._program = program
        self._obstacle = obstacle
        self.look_again()

    async def _queue_wake_up(self, program: str) -> None:
        if time.monotonic() < self._next_wake_up:
            return
        self._next_wake_up = time.monotonic() + self._wake_ups.next_pause()
        argv = [program, "queue", "--thread", self.session.id, "--message", WAKE_UP]
        try:
            with anyio.fail_after(20):
                await anyio.run_process(argv, stdin=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError) as error:
            log.warning("could not wake the session with `codex queue`: %s", error)
