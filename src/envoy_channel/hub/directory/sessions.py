"""Registration, following and the lists of sessions."""

import socket
from dataclasses import replace

from envoy_channel.hub.directory.record import RegistrationRequest, SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.directory.roles import Roles
from envoy_channel.hub.http import fields
from envoy_channel.hub.limits import SESSIONS, Limits
from envoy_channel.hub.mail.peers import Peers
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.store.stream import Info
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

ADDITIONS = {"version": 1}


class Sessions:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        tracker: DeliveryTracker,
        roles: Roles,
        peers: Peers,
        limits: Limits,
    ) -> None:
        self._store = store
        self._registry = registry
        self._tracker = tracker
        self._roles = roles
        self._peers = peers
        self._limits = limits
        self._machine = socket.gethostname()

    async def register(self, body: Json) -> Json:
        asked = RegistrationRequest(body)
        await self._registry.sync()
        if len(self._registry.records) >= SESSIONS and asked.id not in self._registry.records:
            raise Refusal(429, f"this hub knows {SESSIONS} sessions, which is its limit")
        stream = await self._store.feed.sync()
        known = self._registry.records.get(asked.id) or SessionRecord(
            id=asked.id, stream_id=stream.id
        )
        if start := asked.start(known, stream.last_seq):
            await self._tracker.start_at(asked.id, start)
        await self._inherit(asked, stream.last_seq)

        def change(old: SessionRecord) -> SessionRecord:
            new = asked.apply(
                old,
                last_seq=stream.last_seq,
                now=now_ms(),
                hub=self._store.bus.id,
                machine=self._machine,
            )
            # Heartbeats that a load balancer spreads must not move the relay each time.
            stays = old.hub in self._peers and (old.epoch, old.follows) == (new.epoch, new.follows)
            return replace(new, hub=old.hub) if stays else new

        await self._registry.upsert(asked.id, change)
        answer = self.interest(self._registry.records[asked.id])
        answer["delivery"] = self._delivery(asked, known, stream, start)
        if asked.warnings:
            answer["warnings"] = asked.warnings
        return answer | {"hub": ADDITIONS}

    async def unfollow(self, body: Json) -> Json:
        session_id, topics = fields.session_id(body), fields.strings(body, "topics")
        if not topics:
            await self.drop_interests(session_id)
            return {"removed": []}
        named = {topic.strip() for topic in topics}

        def change(old: SessionRecord) -> SessionRecord:
            follows = {topic: since for topic, since in old.follows.items() if topic not in named}
            return replace(old, follows=follows)

        await self._registry.sync()
        await self._registry.update(session_id, change)
        roles = [role for role in self._roles.of(session_id) if subjects.role(role) in named]
        await self._roles.release(session_id, roles)
        return {"removed": topics}

    async def drop_interests(self, session_id: str) -> None:
        await self._registry.sync()
        await self._roles.release(session_id, self._roles.of(session_id))
        await self._registry.update(
            session_id, lambda old: replace(old, follows={}, has_interests=False)
        )

    async def deregister(self, session_id: str, instance: str) -> bool:
        """False if another process has registered under this id since."""

        def is_ours(record: SessionRecord) -> bool:
            return not instance or record.instance in ("", instance) or not record.registered

        def change(old: SessionRecord) -> SessionRecord:
            leaving = old.registered and is_ours(old)
            return replace(old, registered=False, last_seen=now_ms()) if leaving else old

        await self._registry.sync()
        await self._registry.update(session_id, change)
        return is_ours(self._registry.records.get(session_id) or SessionRecord(id=session_id))

    async def interests(self) -> list[Json]:
        await self._registry.sync()
        return [self.interest(r) for r in self._registry.records.values() if r.has_interests]

    async def interests_of(self, session_id: str) -> Json:
        await self._registry.sync()
        record = self._registry.records.get(session_id)
        if not record or not record.has_interests:
            raise Refusal(404, f"no interests for session {session_id}")
        return self.interest(record)

    def interest(self, record: SessionRecord) -> Json:
        roles = map(subjects.role, self._roles.of(record.id))
        interest = {
            "session_id": record.id,
            "machine_id": record.machine_id,
            "dir": record.dir,
            "topics": sorted([subjects.inbox(record.id), *record.follows, *roles]),
            "updated_at": record.updated_at,
        }
        return interest | ({"last_seen": record.last_seen} if record.last_seen else {})

    async def rows(
        self, *, stopped: bool = False, directory: str = "", title: str = ""
    ) -> list[Json]:
        await self._registry.sync()
        await self._store.feed.sync()
        await self._tracker.backlog.load_all()
        records = [
            record
            for record in self._registry.records.values()
            if record.last_seen and not record.successor
            if directory in record.dir and title in record.title
        ]
        live = await self._registry.live(records)
        records.sort(key=lambda record: record.last_seen, reverse=True)
        rows = [(r, self._row(r, r.id in live)) for r in records if stopped or r.id in live]
        # One that dropped its interests and left is not coming back.
        return [row for r, row in rows if r.id in live or r.has_interests or row["pending"]]

    async def row(self, session_id: str) -> Json:
        await self._registry.sync()
        record = self._registry.records.get(session_id)
        if not record or not await self._registry.live([record]):
            raise Refusal(404, f"no live session {session_id}")
        await self._tracker.backlog.load_all()
        return self._row(record, live=True)

    def _row(self, record: SessionRecord, live: bool) -> Json:
        presence = dict(record.presence)
        line = self._registry.line(record.id)
        pending = self._tracker.pending(line, presence.pop("held", 0), presence.pop("cut", 0))
        known = {"plugin": record.plugin, "plugin_version": record.plugin_version}
        return {
            **self.interest(record),
            "port": 0,
            "title": record.title,
            "host": record.host,
            "self_subscribed": record.self_subscribed,
            "capabilities": record.capabilities,
            "roles": self._roles.of(record.id),
            **{name: value for name, value in known.items() if value},
            **(presence if live else _stopped(record)),
            "pending": pending,
        }

    async def _inherit(self, asked: RegistrationRequest, last_seq: int) -> None:
        """After `/clear`, make the session the heir of the one it was."""
        previous = self._registry.records.get(asked.previous)
        if not previous or previous.id == asked.id or previous.successor:
            return
        # Another process may have resumed the old conversation since, and then its mail is its own.
        if previous.instance not in ("", asked.entry.instance) and (
            asked.id in self._registry.records or await self._registry.live([previous])
        ):
            return
        await self._store.bus.round_trip()  # Hear the old session's last answers first.
        await self._registry.update(
            previous.id,
            lambda old: replace(old, successor=asked.id, cleared_at=last_seq, registered=False),
        )

    def _delivery(
        self, asked: RegistrationRequest, known: SessionRecord, stream: Info, start: int | None
    ) -> Json:
        if asked.core_reason:
            return {"mode": "core", "reason": asked.core_reason}
        # Direct mail outlasts an absence, so only a follower of topics can have missed anything.
        away = known.last_seen and now_ms() - known.last_seen > self._limits.event_seconds * 1000
        return {
            "mode": "consumer",
            "subject": subjects.relay(asked.id),
            "stream_id": stream.id,
            "gap": bool((start and start < stream.first_seq - 1) or (away and known.follows)),
        }


def _stopped(record: SessionRecord) -> Json:
    """The presence of a session that is not running, with what a sender needs to get it back."""
    presence: Json = {"activity": "stopped", "wakeable": False}
    if record.registered:
        presence["signed_off"] = False
    if record.presence.get("resumable") is False:
        presence["resumable"] = False
    return presence
