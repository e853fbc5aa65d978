"""`expects_reply: required` promises its sender that it will hear something.

The hub keeps that promise, since it sees every reply and outlives a session that is killed. The
session tells it what only the session knows: which messages are open, and how each turn ended.
"""

from collections import deque

from envoy_channel.protocol.records import TurnEnd
from envoy_channel.session.mailbox.messages import PendingMessage
from envoy_channel.session.mailbox.states import MessageState

MOST_OPEN = 200
LONGEST_WORDS = 4000
_NOT_YET_SHOWN = (MessageState.WAITING, MessageState.OUT)
_NEVER_SHOWN = (MessageState.WITHDRAWN, MessageState.EXPIRED, MessageState.LOST)


class Promises:
    """Owns the messages that require a reply, until the turn that read them has been reported."""

    def __init__(self) -> None:
        self.unreported: deque[TurnEnd] = deque(maxlen=MOST_OPEN)
        self._open: dict[str, PendingMessage] = {}
        self._prompts = 0

    @property
    def open_ids(self) -> list[str]:
        ended = [event_id for turn in self.unreported for event_id in turn["read"]]
        waiting = [
            name for name, message in self._open.items() if message.state not in _NEVER_SHOWN
        ]
        return [*ended, *waiting][-MOST_OPEN:]

    def arrived(self, message: PendingMessage) -> None:
        required = message.envelope.get("expects_reply") == "required"
        if required and message.is_direct and message.event_id:
            self._open[message.event_id] = message
            if len(self._open) > MOST_OPEN:
                del self._open[next(iter(self._open))]

    def turn_ended(self, last_words: str | None, prompts: int) -> None:
        """`prompts` counts the person's. A turn that they spoke in ends with words for them."""
        if prompts != self._prompts:
            last_words = None
        self._prompts = prompts
        closed = {name: m.state for name, m in self._open.items() if m.state not in _NOT_YET_SHOWN}
        for event_id in closed:
            del self._open[event_id]
        if read := [name for name, state in closed.items() if state not in _NEVER_SHOWN]:
            words = (last_words or "").strip()
            if len(words) > LONGEST_WORDS:
                words = "…" + words[-LONGEST_WORDS:]
            self.unreported.append({"read": read, "last_words": words})

    def clear(self) -> None:
        """The session has gone over to another conversation."""
        self._open.clear()
        self.unreported.clear()
