"""Claude Code's messages, read as turns. No I/O and no clock.

Results cannot be counted against messages: one written in mid-turn may be folded into the running
turn or get a result of its own. So each message has an id, which Claude Code echoes when it takes
the message, and a turn is over at the first result that leaves no id waiting.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import claude_agent_sdk as sdk

from envoy_channel.driver import results, steps
from envoy_channel.driver.records import OWN, Answer, Event, Said, Started


@dataclass(frozen=True)
class Settled:
    """Claude Code has taken this message, or never will."""

    id: str
    taken: bool


Reading: TypeAlias = Event | Settled | Answer


class TurnReader:
    """Follows one Claude Code's messages, and owns which of ours it has yet to take."""

    def __init__(self) -> None:
        self.busy = False
        """Whether an answer is still to come."""
        self.session_id: str | None = None
        self._waiting: set[str] = set()
        self._running = False
        self._billed = False
        self._model: str | None = None
        self._fill = 0
        self._text = ""
        self._result: sdk.ResultMessage | None = None
        self._last = Answer("")
        self._calls: dict[str, tuple[sdk.ToolUseBlock, float]] = {}
        self._reply_id: str | None = None

    def sent(self, message_id: str) -> None:
        self._open()
        self._waiting.add(message_id)

    def running_tool(self, now: float) -> tuple[str, float] | None:
        """The oldest call that has no result yet, and its age."""
        return next(((call.name, now - since) for call, since in self._calls.values()), None)

    def read(self, message: sdk.Message, now: float) -> Iterator[Reading]:
        match message:
            case sdk.SystemMessage(subtype="init", data=data):
                self._open()  # Claude Code begins a turn itself when a background task ends.
                self._running = True
                self._result = None
                self._billed = results.is_billed(data)
                self._model = data.get("model")
                self.session_id = data.get("session_id", self.session_id)
            case sdk.SystemMessage(subtype="command_lifecycle", data=data):
                if data.get("state") in ("completed", "cancelled", "discarded"):
                    yield from self._settle(data.get("command_uuid"), data["state"] == "completed")
            case sdk.AssistantMessage():
                yield from self._assistant(message, now)
            case sdk.UserMessage():
                yield from self._settle(message.uuid, True)
                yield from self._tool_results(message, now)
            case sdk.ResultMessage():
                for message_id in message.user_message_uuids or ():
                    yield from self._settle(message_id, True)
                self._running = False
                self._result = message
                self.session_id = message.session_id
                self._last = self._answer(message)
                if self._last.ending == "over_budget":
                    yield from self._drop_waiting()
        if self.busy and not self._running and not self._waiting:
            yield self._close(self._last if self._result else results.stopped(self._last))

    def ended(self, why: str) -> Iterator[Reading]:
        """The process is gone."""
        yield from self._drop_waiting()
        if self.busy:
            yield from self._flush_text()
            yield self._close(results.crashed(self._last, why, self.session_id))

    def note_reply(self, message: sdk.Message) -> bool:
        """True if it shows that the model was given all that had been echoed before it.

        A reply comes block by block, and a tool's result can come between two of them.
        """
        if isinstance(message, sdk.ResultMessage):
            return not message.is_error and message.num_turns > 0
        if not isinstance(message, sdk.AssistantMessage) or message.parent_tool_use_id:
            return False
        is_new = message.message_id is None or message.message_id != self._reply_id
        self._reply_id = message.message_id
        return is_new and message.error is None

    def _open(self) -> None:
        if not self.busy:
            self.busy = True
            self._fill = 0
            self._result = None

    def _close(self, answer: Answer) -> Answer:
        self.busy = False
        self._running = False
        self._text = ""
        self._calls.clear()
        return answer

    def _settle(self, message_id: str | None, taken: bool) -> Iterator[Settled]:
        if message_id and message_id in self._waiting:
            self._waiting.remove(message_id)
            yield Settled(message_id, taken)

    def _drop_waiting(self) -> Iterator[Settled]:
        for message_id in list(self._waiting):
            yield from self._settle(message_id, False)

    def _flush_text(self) -> Iterator[Said]:
        """Text is held until more follows, as the last of it comes again as the answer."""
        if self._text:
            said = Said(self._text)
            self._text = ""
            yield said

    def _assistant(self, message: sdk.AssistantMessage, now: float) -> Iterator[Event]:
        is_main = message.parent_tool_use_id is None  # A subagent has a context of its own.
        if is_main:
            self._fill = results.input_tokens(message.usage) or self._fill
        for block in message.content:
            if isinstance(block, sdk.TextBlock) and is_main:
                yield from self._flush_text()
                self._text = block.text
            elif isinstance(block, sdk.ToolUseBlock):
                if is_main:
                    yield from self._flush_text()
                self._calls[block.id] = (block, now)
                argument = steps.main_argument(block.input)
                yield Started(OWN + block.id, block.name, argument, by_subagent=not is_main)

    def _tool_results(self, message: sdk.UserMessage, now: float) -> Iterator[Event]:
        for block in message.content if isinstance(message.content, list) else ():
            if isinstance(block, sdk.ToolResultBlock) and block.tool_use_id in self._calls:
                call, since = self._calls.pop(block.tool_use_id)
                took_ms = round((now - since) * 1000)
                output = _text_of(block.content)
                failed = bool(block.is_error)
                step = steps.record(call.id, call.name, call.input, output, took_ms, failed)
                yield replace(step, by_subagent=message.parent_tool_use_id is not None)

    def _answer(self, result: sdk.ResultMessage) -> Answer:
        frame: Mapping[str, Any] = {**vars(result), "modelUsage": result.model_usage}
        return results.answer(frame, billed=self._billed, fill=self._fill, model=self._model)


def _text_of(content: str | list[dict[str, Any]] | None) -> str:
    if isinstance(content, list):
        return "\n".join(block.get("text") or f"[{block.get('type')}]" for block in content)
    return content or ""
