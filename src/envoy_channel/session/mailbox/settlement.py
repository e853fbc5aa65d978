"""A message's last steps: into the ledger, and then word to whoever would offer it again."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator

from envoy_channel.session.mailbox.messages import PendingMessage
from envoy_channel.session.mailbox.states import MessageState
from envoy_channel.session.state.store import SessionState

log = logging.getLogger(__name__)


class Settlement:
    """Owns the messages whose origins have not been told yet, by id and by key.

    A message is settled once it is delivered or in the spool. Its id enters the ledger only
    when it is delivered: if the spool is lost, the hub's second copy must not pass for a repeat.
    """

    def __init__(self) -> None:
        self.behind = False
        """Whether the journal has refused some; their origins then go on waiting."""
        self._by_id: dict[str | None, PendingMessage] = {}
        self._by_key: dict[str | None, PendingMessage] = {}
        self._unrecorded: list[PendingMessage] = []
        self._recorded: deque[PendingMessage] = deque()

    def claim(self, message: PendingMessage) -> None:
        if message.event_id:
            self._by_id[message.event_id] = message
        if message.key:
            self._by_key[message.key] = message

    def claimed(self, event_id: str | None, key: str | None) -> PendingMessage | None:
        """The unsettled message of which this is another copy."""
        return self._by_id.get(event_id) or self._by_key.get(key)

    def add(self, messages: Iterable[PendingMessage]) -> None:
        self._unrecorded += messages

    async def flush(self, state: SessionState | None) -> None:
        if self._unrecorded and not self._record(state):
            return
        while self._recorded:
            message = self._recorded.popleft()
            self._by_id.pop(message.event_id, None)
            self._by_key.pop(message.key, None)
            origins = message.origins
            message.origins = ()
            for origin in origins:
                await origin.settle(message.state)

    def _record(self, state: SessionState | None) -> bool:
        names = [pair for message in self._unrecorded for pair in _ledger_names(message)]
        if state and (not names or state.record_shown(names)):
            self._recorded += self._unrecorded
            self._unrecorded = []
            self.behind = False
            return True
        if state and not self.behind:
            log.warning("the journal cannot be written; mail stays unconfirmed until it can")
        self.behind = True
        return False


def _ledger_names(message: PendingMessage) -> Iterator[tuple[str | None, str | None]]:
    """A spooled event's key goes in at once, since the spool cannot find a resend by that."""
    is_delivered = message.state is MessageState.DELIVERED
    if message.row is not None and not message.is_direct:
        if message.key:
            yield None, message.key
        if is_delivered:
            yield message.event_id, None
    elif is_delivered:
        yield message.event_id, message.key
