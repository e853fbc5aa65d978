"""`POST /v1/replay`: stored messages by subject, for a session that has no relay."""

import time
from contextlib import aclosing

from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry, require_own
from envoy_channel.hub.refusals import bad_field, check_topic
from envoy_channel.hub.services import Principal
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.protocol import subjects
from envoy_channel.protocol.records import Replayed, ReplayedSubject, ReplayRequest, ReplaySubject
from envoy_channel.util.clock import rfc3339

SUBJECTS = 32
MESSAGES = 500
BYTES = 2 * 1024 * 1024
SECONDS = 4


class Replay:
    """One call. Its subjects share the limits."""

    def __init__(self, store: Store, registry: Registry, request: ReplayRequest) -> None:
        self._store = store
        self._registry = registry
        self._session_id = request["session_id"]
        if not subjects.is_token(self._session_id):
            raise bad_field("session_id", "cannot hold a dot, a wildcard or a space")
        self._asked = request.get("subjects", [])
        if len(self._asked) > SUBJECTS:
            raise bad_field("subjects", f"must be an array of at most {SUBJECTS} objects")
        for asked in self._asked:
            check_topic(asked["subject"], "subjects", pattern=True)
        self._messages_left = min(request.get("max_messages", 100), MESSAGES)
        if self._messages_left < 1:
            raise bad_field("max_messages", "must be at least 1")
        self._bytes = 0
        self._deadline = time.monotonic() + SECONDS

    async def answer(self, principal: Principal) -> Replayed:
        records = await self._registry.current()
        record = records.get(self._session_id) or SessionRecord(id=self._session_id)
        require_own(principal, record)
        info = await self._store.feed.sync()
        return {
            "stream": {
                "id": info.id,
                "created": info.created,
                "first_seq": info.first_seq,
                "last_seq": info.last_seq,
            },
            "subjects": [await self._read(record, asked, info.last_seq) for asked in self._asked],
        }

    async def _read(
        self, record: SessionRecord, asked: ReplaySubject, last_seq: int
    ) -> ReplayedSubject:
        subject = asked["subject"]
        entry = ReplayedSubject(subject=subject, next_after=last_seq, more=False, messages=[])
        followed = subject in record.follows and subjects.is_stored(subject)
        if not followed and subject != subjects.inbox(record.id):
            return {**entry, "next_after": asked.get("after", 0), "refused": "not_followed"}
        after = asked.get("after", last_seq)
        # One more than fits, to learn whether there is more.
        pages = self._store.mail.pages(subject, after, last_seq, self._messages_left + 1, BYTES)
        async with aclosing(pages):
            async for page in pages:
                for message in page:
                    if not self._has_room(message):
                        return {**entry, "next_after": after, "more": True}
                    self._add(entry, message)
                    after = message.seq
        return entry

    def _has_room(self, message: StoredMessage) -> bool:
        too_large = self._bytes and self._bytes + len(message.data) > BYTES
        return bool(self._messages_left) and not too_large and time.monotonic() < self._deadline

    def _add(self, entry: ReplayedSubject, message: StoredMessage) -> None:
        self._messages_left -= 1
        self._bytes += len(message.data)
        entry["messages"].append(
            {
                "seq": message.seq,
                "subject": message.subject,
                "time": rfc3339(message.stored_at),
                "data": message.data.decode(errors="replace"),
            }
        )
