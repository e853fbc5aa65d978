"""How mail gets into one OpenCode session, and what its events show of that."""

import logging

from envoy_channel.hosts import naming
from envoy_channel.hosts.opencode.terminal import Terminal, TerminalSilent, agent_for
from envoy_channel.hosts.recorded import REMINDER, HostRefused, RecordedRoute, Stage
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session

log = logging.getLogger(__name__)

_NO_TITLE_YET = "New session - "


class OpenCodeRoute(RecordedRoute):
    """Mail is a prompt, made by the terminal that shows the session and by no other."""

    name = "opencode"

    def __init__(self, session: Session, *, exists: bool) -> None:
        super().__init__(session)
        self.exists = exists
        """False on the start screen, where our id stands for a session that is yet to be made."""
        self.source: Terminal | None = None
        """Whose events we take. Every terminal reports those of every session."""
        self.on_screen = False
        self._title: str | None = None
        self._undone = False
        self._prompt: Json = {}
        self._answer_id = ""
        self._last_words: str | None = None
        self._aborted = False

    def obstacle(self) -> str | None:
        if not self.on_screen:
            return "no OpenCode terminal shows this session, and mail never runs out of sight"
        if self._undone:  # A prompt would make the undo final.
            return "the person has undone a turn, so mail waits for their next prompt"
        return None

    async def catch_up(self, terminal: Terminal) -> None:
        """Learn the state of a session that has just come on screen."""
        seen = await terminal.call("look", sessionID=self.session.id)
        self._see_session(seen.get("session") or {})
        if (seen.get("status") or {}).get("type", "idle") != "idle":
            self.turn_began()

    async def become(self, session_id: str) -> None:
        """The start screen has turned into a session, which takes over its mail and its name."""
        self.exists = True
        await naming.enter(self.session, session_id, cleared=True)

    async def push(self, text: str) -> None:
        terminal = self.source
        if terminal is None:
            raise HostRefused("its terminal has closed")
        try:
            agent = await self._agent(terminal)
            if not self.exists:
                await self.become((await terminal.call("create"))["id"])
                await terminal.call("show", sessionID=self.session.id)
        except (TerminalSilent, LookupError, TypeError) as error:
            raise HostRefused(f"its terminal gave no usable answer ({error})") from error
        parts = [{"type": "text", "text": text}]
        try:
            await terminal.call("prompt", sessionID=self.session.id, agent=agent, parts=parts)
        except TerminalSilent as error:  # It may have the mail. The events will tell.
            log.warning("%s", error)

    async def _agent(self, terminal: Terminal) -> str:
        seen = await terminal.call("look", sessionID=self.session.id)
        last_used = (seen.get("session") or {}).get("agent")
        agents = [] if last_used else await terminal.call("agents")
        return agent_for(seen["screen"], last_used, [agent["name"] for agent in agents])

    async def hear(self, event: str, facts: Json) -> None:
        match event, facts:
            case "session.status", {"status": {"type": "idle"}}:
                self._end_turn()
            case "session.status", _:
                self.turn_began()
            case "session.error", {"error": {"name": "MessageAbortedError"}}:
                self._aborted = True
            case "session.updated", {"info": dict(info)}:
                self._see_session(info)
            case "message.updated", {"info": dict(message)}:
                self._see_message(message)
            case "message.part.updated", {"part": dict(part)}:
                await self._see_part(part)
            case "message.removed", _:
                self.handovers.give_back(Stage.RECORDED, Stage.REQUESTED)
        self.look_again()

    def _end_turn(self) -> None:
        if self.busy or self._aborted:
            self.turn_ended(None if self._aborted else self._last_words, interrupted=self._aborted)
        self._last_words = None
        self._aborted = False

    def _see_session(self, info: Json) -> None:
        self._undone = bool(info.get("revert"))
        title = info.get("title")
        # OpenCode replaces its placeholder with a title that it makes up. Any later one is given.
        if self._title and title != self._title and not self._title.startswith(_NO_TITLE_YET):
            naming.give(self.session, title or "")
        self._title = title

    def _see_message(self, message: Json) -> None:
        if message.get("role") == "user":
            # An old prompt is reported again whenever its summary changes.
            if _created(message) >= _created(self._prompt):
                self._prompt = message
        elif message.get("summary"):  # Only the summariser sees what was not yet answered.
            self.handovers.give_back(Stage.RECORDED, Stage.REQUESTED)
        elif message.get("id") != self._answer_id and not _has_ended(message):
            # An answer's row is made as its request is, and names the latest prompt in it.
            self._answer_id = message.get("id", "")
            if self._prompt.get("id") in (None, message.get("parentID")):
                self.handovers.request_began()

    async def _see_part(self, part: Json) -> None:
        text = str(part.get("text", ""))
        if part.get("messageID") == self._answer_id:
            if part.get("type") in ("text", "reasoning", "tool"):
                await self.model_answered()
            if part.get("type") == "text":
                self._last_words = text
        elif part.get("messageID") == self._prompt.get("id") and part.get("type") == "text":
            ours = self.handovers.recorded(text) or text == REMINDER
            if not ours and not part.get("synthetic"):
                self.turn_began()
                self.person_spoke()
        # Of any answer: with no terminal, we hear of a turn only from its call to us.
        self.handovers.recorded(str(part.get("state", {}).get("output", "")))


def _has_ended(answer: Json) -> bool:
    return bool(answer.get("finish")) or "completed" in answer.get("time", {})


def _created(message: Json) -> int:
    return int(message.get("time", {}).get("created", 0))
