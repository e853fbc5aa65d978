"""What Gemini CLI's hooks are given, and what its transcript shows of that."""

from envoy_channel.hosts.gemini.hook import SUBAGENT_TOOL
from envoy_channel.hosts.growing_file import GrowingFile
from envoy_channel.hosts.headline import headline
from envoy_channel.hosts.recorded import RecordedRoute, Stage
from envoy_channel.protocol.http import Json
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.session import Session
from envoy_channel.util import jsontext

_UNANSWERED = (Stage.HANDED, Stage.RECORDED, Stage.REQUESTED)


class GeminiRoute(RecordedRoute):
    """Answers hooks. It also counts running subagents, whose hooks look like their parent's."""

    name = "gemini"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.subagents = 0
        self._transcript: GrowingFile | None = None
        self._answers: set[str] = set()

    def obstacle(self) -> str:
        return "Gemini CLI takes mail only with its next prompt or tool result"

    def expect_read(self, batch: Batch) -> bool:
        return self._transcript is not None and super().expect_read(batch)

    async def follow(self, transcript_path: str) -> None:
        await self.read_record()
        if not self._transcript or self._transcript.path != transcript_path:
            self._transcript = GrowingFile(transcript_path)

    async def end_conversation(self) -> None:
        await self.read_record()
        self.handovers.give_back(*_UNANSWERED)

    def answer(self, event: Json) -> Json:
        """A hook's output."""
        self.look_again()
        self.in_dialog = False
        match event:
            case {"hook_event_name": "BeforeAgent"}:
                # Gemini CLI takes a prompt that got no answer out of the conversation.
                self.handovers.give_back(*_UNANSWERED)
                self.subagents = 0
                self.turn_began()
                self.person_spoke()
                return self._with_mail("BeforeAgent")
            case {"hook_event_name": "BeforeTool"}:
                self.subagents += 1
            case {"hook_event_name": "AfterTool", "tool_name": tool}:
                if tool == SUBAGENT_TOOL:
                    self.subagents = max(0, self.subagents - 1)
                return {} if self.subagents else self._with_mail("AfterTool")
            case {"hook_event_name": "Notification", "notification_type": "ToolPermission"}:
                self.in_dialog = True
            case {"hook_event_name": "AfterAgent"}:
                self.turn_ended(event.get("prompt_response"))
        return {}

    async def read_record(self) -> None:
        for row in self._transcript.new_rows() if self._transcript else ():
            match row:
                case {"type": "user"}:
                    self.handovers.recorded(jsontext.compact(row.get("content")))
                case {"type": "gemini", "id": str(answer)} if answer not in self._answers:
                    self._answers.add(answer)  # Its row is written again as its tools run.
                    if row.get("model"):  # Gemini CLI makes up some answers itself.
                        self.handovers.request_began()
                        await self.model_answered()
                case {"type": "info", "content": "Request cancelled."} | {"type": "error"}:
                    # No hook reports these.
                    self.handovers.give_back(*_UNANSWERED)
                    self.turn_ended(None, interrupted=True)

    def _with_mail(self, event_name: str) -> Json:
        taken = self.take() if self.session.mailbox.has_mail else None
        if taken is None:
            return {}
        batch, text = taken
        return {
            "systemMessage": headline(batch),
            "hookSpecificOutput": {"hookEventName": event_name, "additionalContext": text},
        }
