"""A message's last steps: into the ledger, and then word to whoever would offer it again."""

import logging
from collections import deque
from collections.abc import Sequence

from envoy_channel.session.mailbox.messages import PendingMessage
from envoy_channel.session.state.store import StateStore

log = logging.getLogger(__name__)


class Settlement:
    def __init__(self) -> None:
        self.store: StateStore | None = None
        self.behind = False
        """Whether the journal has refused messages; their sources then go on waiting."""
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

    def handed(self, messages: Sequence[PendingMessage]) -> None:
        """Note the attempt, so that after a crash the repeat can be labelled."""
        if self.store and (ids := [x.event_id for x in messages if x.event_id and x.row is None]):
            self.store.record_handed(ids)

    def add(self, messages: Sequence[PendingMessage]) -> None:
        """They were shown, or are in the spool."""
        self._unrecorded += messages

    async def flush(self) -> bool:
        """Whether everything added is now settled."""
        if messages := self._unrecorded:
            if not (
                self.store and self.store.record_shown([(x.event_id, x.key) for x in messages])
            ):
                if self.store and not self.behind:
                    log.warning(
                        "the journal cannot be written; mail stays unconfirmed until it can"
                    )
                self.behind = True
                return False
            self._unrecorded, self.behind = [], False
            self._recorded += messages
        while self._recorded:
            message = self._recorded.popleft()
            self._by_id.pop(message.event_id, None)
            self._by_key.pop(message.key, None)
            for origin in message.origins:
                await origin.settle(message.row is not None)
        return True
