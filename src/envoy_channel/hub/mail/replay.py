"""`POST /v1/replay`: stored messages by subject, for a session that has no relay."""

import time

from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.http import fields
from envoy_channel.hub.store.layout import Store
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import rfc3339

SUBJECTS = 32
MESSAGES = 500
BYTES = 2 * 1024 * 1024
SECONDS = 4


class Replay:
    """One call. Its subjects share the limits."""

    def __init__(self, store: Store, registry: Registry, body: Json) -> None:
        self._store = store
        self._registry = registry
        self._session = fields.required(body, "session_id").strip()
        if not subjects.is_token(self._session):
            raise fields.bad("session_id", "cannot hold a dot, a wildcard or a space")
        entries: list[Json] = fields.optional(body, "subjects", [])
        if len(entries) > SUBJECTS or not all(isinstance(entry, dict) for entry in entries):
            raise fields.bad("subjects", f"must be an array of at most {SUBJECTS} objects")
        self._asked = [_read_entry(entry) for entry in entries]
        self._messages = min(fields.optional(body, "max_messages", 100), MESSAGES)
        if self._messages < 1:
            raise fields.bad("max_messages", "must be at least 1")
        self._bytes = 0
        self._deadline = time.monotonic() + SECONDS

    async def answer(self) -> Json:
        await self._registry.sync()
        info = await self._store.feed.sync()
        return {
            "stream": {
                "id": info.id,
                "created": info.created,
                "first_seq": info.first_seq,
                "last_seq": info.last_seq,
            },
            "subjects": [await self._read(*asked, info.last_seq) for asked in self._asked],
        }

    async def _read(self, subject: str, after: int | None, last_seq: int) -> Json:
        found: list[Json] = []
        entry = {"subject": subject, "next_after": last_seq, "more": False, "messages": found}
        if not self._allows(subject):
            return entry | {"next_after": after or 0, "refused": "not_followed"}
        while after is not None and after < last_seq:
            message = await self._store.mail.next(subject, after)
            if not message or message.seq > last_seq:
                break
            too_large = self._bytes and self._bytes + len(message.data) > BYTES
            if not self._messages or too_large or time.monotonic() > self._deadline:
                return entry | {"next_after": after, "more": True}
            self._messages -= 1
            self._bytes += len(message.data)
            after = message.seq
            found.append(
                {
                    "seq": message.seq,
                    "subject": message.subject,
                    "time": rfc3339(message.stored_at),
                    "data": message.data.decode(errors="replace"),
                }
            )
        return entry

    def _allows(self, subject: str) -> bool:
        record = self._registry.records.get(self._session)
        followed = bool(record and subject in record.follows and subjects.is_stored(subject))
        return followed or subject == subjects.inbox(self._session)


def _read_entry(entry: Json) -> tuple[str, int | None]:
    subject = fields.topic(fields.required(entry, "subject"), "subjects", pattern=True)
    after = None if entry.get("after") is None else fields.optional(entry, "after", 0)
    if after is not None and after < 0:
        raise fields.bad("after", "cannot be negative")
    return subject, after
