"""A letter's last steps: into the ledger, and then word to whoever would offer it again."""

import logging
from collections import deque
from collections.abc import Sequence

from envoy_channel.delivery.letters import Letter
from envoy_channel.session.store import Store

log = logging.getLogger(__name__)


class Settlement:
    def __init__(self) -> None:
        self.store: Store | None = None
        self.behind = False
        """Whether the journal has refused letters; their sources then go on waiting."""
        self._by_id: dict[str | None, Letter] = {}
        self._by_key: dict[str | None, Letter] = {}
        self._unrecorded: list[Letter] = []
        self._recorded: deque[Letter] = deque()

    def claim(self, letter: Letter) -> None:
        if letter.event_id:
            self._by_id[letter.event_id] = letter
        if letter.key:
            self._by_key[letter.key] = letter

    def claimed(self, event_id: str | None, key: str | None) -> Letter | None:
        """The unsettled letter of which this is another copy."""
        return self._by_id.get(event_id) or self._by_key.get(key)

    def handed(self, letters: Sequence[Letter]) -> None:
        """Note the attempt, so that after a crash the repeat can be labelled."""
        if self.store and (ids := [x.event_id for x in letters if x.event_id and x.row is None]):
            self.store.record_handed(ids)

    def add(self, letters: Sequence[Letter]) -> None:
        """They were shown, or are in the spool."""
        self._unrecorded += letters

    async def flush(self) -> bool:
        """Whether everything added is now settled."""
        if letters := self._unrecorded:
            if not (self.store and self.store.record_shown([(x.event_id, x.key) for x in letters])):
                if self.store and not self.behind:
                    log.warning(
                        "the journal cannot be written; mail stays unconfirmed until it can"
                    )
                self.behind = True
                return False
            self._unrecorded, self.behind = [], False
            self._recorded += letters
        while self._recorded:
            letter = self._recorded.popleft()
            self._by_id.pop(letter.event_id, None)
            self._by_key.pop(letter.key, None)
            for origin in letter.origins:
                await origin.settle(letter.row is not None)
        return True
