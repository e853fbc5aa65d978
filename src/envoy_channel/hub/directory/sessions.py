"""What a session asks of the directory, and how sessions are listed."""

import socket
from dataclasses import replace
from typing import cast

from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.record import CheckedRegistration, SessionRecord
from envoy_channel.hub.directory.registry import Registry, require_own
from envoy_channel.hub.directory.roles import Roles
from envoy_channel.hub.limits import MEMBER_ENTRIES, SESSIONS, Limits
from envoy_channel.hub.mail.peers import Peers
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.services import Follow, Principal
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.store.stream import Info
from envoy_channel.protocol import subjects
from envoy_channel.protocol.records import (
    DeliveryGrant,
    HubAdditions,
    Interests,
    Registered,
    RegisterRequest,
    SessionRow,
)
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

ADDITIONS: HubAdditions = {"version": 2}


class Sessions:
    """Carries out registrations, unfollows and goodbyes. The state is its collaborators'."""

    def __init__(
        self,
        *,
        store: Store,
        registry: Registry,
        addresses: Addresses,
        roles: Roles,
        tracker: DeliveryTracker,
        peers: Peers,
        limits: Limits,
    ) -> None:
        self._store = store
        self._registry = registry
        self._addresses = addresses
        self._roles = roles
        self._tracker = tracker
        self._peers = peers
        self._limits = limits
        self._machine = socket.gethostname()

    async def register(self, principal: Principal, request: RegisterRequest) -> Registered:
        asked = CheckedRegistration(request)
        known = await self._registry.own(principal, asked.id)
        if not known:
            self._check_room(principal.member)
        stream = await self._store.feed.sync()
        known = known or SessionRecord(id=asked.id, stream_id=stream.id)
        start = asked.start(known, stream.last_seq)
        if start:
            await self._tracker.start_at(asked.id, start)
        await self._follow_clear(principal, asked, stream.last_seq)
        follow_from = stream.last_seq
        previous = self._registry.records.get(asked.previous)
        if previous and previous.successor == asked.id and not known.last_seen:
            follow_from = previous.cleared_at  # An earlier try may have failed half way.

        def change(old: SessionRecord) -> SessionRecord:
            if not old.updated_at:
                old = replace(old, member=principal.member)
            require_own(principal, old)
            new = asked.apply(old, last_seq=follow_from, now=now_ms())
            # Heartbeats that a load balancer spreads must not move the relay each time.
            stays = old.hub in self._peers and (old.epoch, old.follows) == (new.epoch, new.follows)
            hub = old.hub if stays else self._store.bus.id
            alias = self._addresses.alias_for(old, new)
            inbox = self._addresses.name_inbox_for(new, asked.former_project_id)
            return replace(new, hub=hub, alias=alias, name_inbox=inbox, machine_id=self._machine)

        await self._registry.upsert(asked.id, change)
        record = self._registry.records[asked.id]
        await self._addresses.claim_name(record)
        answer = cast(Registered, self.interests(record))
        answer["delivery"] = self._grant(asked, known, stream, start)
        answer["name"] = self._addresses.own_name(record).text
        answer["hub"] = ADDITIONS
        if record.member:
            answer["member"] = record.member
        if asked.warnings:
            answer["warnings"] = asked.warnings
        return answer

    async def reserve(self, principal: Principal, session_id: str) -> None:
        """Make an id the caller's before it registers. Refuses one that is another member's."""

        def change(old: SessionRecord) -> SessionRecord:
            if old.updated_at:
                require_own(principal, old)
                return old
            return replace(old, member=principal.member, has_interests=False, updated_at=now_ms())

        if not await self._registry.own(principal, session_id):
            self._check_room(principal.member)
            await self._registry.upsert(session_id, change)

    async def assign(self, session_id: str, member: str) -> None:
        """Give a session that was stored before there were members to one of them."""
        await self._registry.current()
        await self._registry.update(session_id, lambda old: replace(old, member=member))

    async def unfollow(self, principal: Principal, session_id: str, topics: list[str]) -> None:
        """A role's topic gives up the role."""
        named = {topic.strip() for topic in topics}

        def change(old: SessionRecord) -> SessionRecord:
            follows = {topic: since for topic, since in old.follows.items() if topic not in named}
            return replace(old, follows=follows)

        await self._registry.own(principal, session_id)
        await self._registry.update(session_id, change)
        roles = [role for role in self._roles.of(session_id) if subjects.role(role) in named]
        await self._roles.release(session_id, roles)

    async def drop_interests(self, principal: Principal, session_id: str) -> None:
        await self._registry.own(principal, session_id)
        await self._roles.release(session_id, self._roles.of(session_id))
        await self._registry.update(
            session_id, lambda old: replace(old, follows={}, has_interests=False)
        )

    async def deregister(self, principal: Principal, session_id: str, instance: str) -> bool:
        """False if another process has registered under this id since."""

        def is_ours(record: SessionRecord) -> bool:
            return not instance or record.instance in ("", instance) or not record.registered

        def change(old: SessionRecord) -> SessionRecord:
            leaving = old.registered and is_ours(old)
            return replace(old, registered=False, last_seen=now_ms()) if leaving else old

        await self._registry.own(principal, session_id)
        await self._registry.update(session_id, change)
        record = self._registry.records.get(session_id)
        return record is None or is_ours(record)

    async def all_interests(self, principal: Principal) -> list[Interests]:
        records = (await self._registry.current()).values()
        own = (record for record in records if principal.acts_for(record.member))
        return [self.interests(record) for record in own if record.has_interests]

    async def interests_of(self, principal: Principal, session_id: str) -> Interests:
        record = await self._registry.own(principal, session_id)
        if not record or not record.has_interests:
            raise Refusal(404, f"no interests for session {session_id}")
        return self.interests(record)

    def interests(self, record: SessionRecord) -> Interests:
        roles = map(subjects.role, self._roles.of(record.id))
        interests: Interests = {
            "session_id": record.id,
            "machine_id": record.machine_id,
            "dir": record.dir,
            "topics": sorted([subjects.inbox(record.id), *record.follows, *roles]),
            "updated_at": record.updated_at,
        }
        if record.last_seen:
            interests["last_seen"] = record.last_seen
        return interests

    def follows(self, prefix: str) -> list[Follow]:
        return [
            Follow(record.id, topic, record.dir, record.member, self._registry.has_lease(record))
            for record in self._registry.records.values()
            if not record.successor
            for topic in record.follows
            if topic.startswith(prefix)
        ]

    async def rows(
        self, *, stopped: bool = False, directory: str = "", title: str = ""
    ) -> list[SessionRow]:
        """Every member's sessions, since each may be written to. The last seen come first."""
        await self._tracker.pending.load_all()
        records = [
            record
            for record in (await self._registry.current()).values()
            if _is_listed(record) and directory in record.dir and title in record.title
        ]
        records.sort(key=lambda record: record.last_seen, reverse=True)
        running = await self._registry.live(records)
        rows = []
        for record in records:
            if record.id in running:
                rows.append(self._row(record, running=True))
            elif stopped:
                row = self._row(record, running=False)
                # One that dropped its interests and left is not coming back.
                if record.has_interests or row["pending"]:
                    rows.append(row)
        return rows

    async def listed_row(self, session_id: str) -> SessionRow | None:
        record = (await self._registry.current()).get(session_id)
        return await self.row(record) if record and _is_listed(record) else None

    async def running_row(self, session_id: str) -> SessionRow:
        row = await self.listed_row(session_id)
        if not row or row.get("activity") == "stopped":
            raise Refusal(404, f"no live session {session_id}")
        return row

    async def row(self, record: SessionRecord) -> SessionRow:
        await self._tracker.pending.load_all()
        return self._row(record, running=await self._registry.is_live(record))

    def _row(self, record: SessionRecord, *, running: bool) -> SessionRow:
        presence = record.presence.copy()
        held = presence.pop("held", 0)
        cut = presence.pop("cut", 0)
        presence.pop("events_from", None)
        always = {
            **self.interests(record),
            "port": 0,
            "title": record.title,
            "name": self._addresses.own_name(record).text,
            "host": record.host,
            "self_subscribed": record.self_subscribed,
            "capabilities": record.capabilities,
            "roles": self._roles.of(record.id),
            "pending": self._tracker.count_pending(self._addresses.inboxes(record.id), held, cut),
        }
        known = {
            "project": record.project_name,
            "project_id": record.project_id,
            "branch": record.branch,
            "program": record.program,
            "member": record.member,
            "plugin": record.plugin,
            "plugin_version": record.plugin_version,
            **(presence if running else _stopped_presence(record)),
        }
        present = {name: value for name, value in known.items() if value != ""}
        return cast(SessionRow, always | present)

    def _check_room(self, member: str) -> None:
        if member and self._registry.counts[member] >= MEMBER_ENTRIES:
            raise Refusal(
                429, f"this hub knows {MEMBER_ENTRIES} of {member}'s sessions, which is the limit"
            )
        if len(self._registry.records) >= SESSIONS:
            raise Refusal(429, f"this hub knows {SESSIONS} sessions, which is its limit")

    async def _follow_clear(
        self, principal: Principal, asked: CheckedRegistration, last_seq: int
    ) -> None:
        """After `/clear`, give the session the mail of the one that it was."""
        previous = self._registry.records.get(asked.previous)
        if not previous or previous.id == asked.id or previous.successor:
            return
        require_own(principal, previous)
        # Another process may have resumed the old conversation since, and then its mail is its own.
        if previous.instance not in ("", asked.entry.instance) and (
            asked.id in self._registry.records or await self._registry.is_live(previous)
        ):
            return
        await self._store.bus.round_trip()  # Hear the old session's last answers first.
        await self._addresses.succeed(previous.id, asked.id, last_seq)

    def _grant(
        self, asked: CheckedRegistration, known: SessionRecord, stream: Info, start: int | None
    ) -> DeliveryGrant:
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


def seen_by(principal: Principal, row: SessionRow) -> SessionRow:
    """A seat's `tasks` are the first lines of its mail, so other members are not shown them."""
    if "tasks" not in row or principal.acts_for(row.get("member", "")):
        return row
    shared = row.copy()
    del shared["tasks"]
    return shared


def _is_listed(record: SessionRecord) -> bool:
    """Not one that has only named its topics, nor one that `/clear` has replaced."""
    return bool(record.last_seen and not record.successor)


def _stopped_presence(record: SessionRecord) -> dict[str, object]:
    """The presence of a session that is not running, with what a sender needs to get it back."""
    presence: dict[str, object] = {"activity": "stopped", "wakeable": False}
    if record.registered:
        presence["signed_off"] = False
    if record.presence.get("resumable") is False:
        presence["resumable"] = False
    if "peers" in record.presence:
        presence["peers"] = record.presence["peers"]
    return presence
