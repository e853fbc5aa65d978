"""Runs a relay for each session that this hub serves, and hands them messages and answers."""

import asyncio

import anyio
from anyio.abc import TaskGroup
from nats.aio.msg import Msg

from envoy_channel.hub.mail.peers import Peers
from envoy_channel.hub.mail.pending import Waiting
from envoy_channel.hub.mail.relay import Relay, RelayParts
from envoy_channel.hub.store import layout
from envoy_channel.hub.store.bus import unheard
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.protocol import subjects

# A session's last answers travel over NATS and can arrive after its goodbye over HTTP.
LATE_ANSWER_SECONDS = 10


class Relays:
    """Owns the relays' lifetimes: one runs while its session is registered with this hub."""

    def __init__(self, parts: RelayParts, peers: Peers) -> None:
        self._parts = parts
        self._peers = peers
        self._relays: dict[str, Relay] = {}
        self._group: TaskGroup | None = None
        parts.addresses.changed.listen(self._review)
        peers.changed.listen(self._review_all)
        parts.store.feed.messages.listen(self._offer)
        parts.store.feed.reset.listen(self._start_over)
        parts.store.bus.connections.listen(self.restart)
        parts.store.bus.answers.listen(self._hear)

    def __len__(self) -> int:
        return len(self._relays)

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            self._group = group
            try:
                self._review_all()
                await anyio.sleep_forever()
            finally:
                self._group = None

    def may_have_sent(self, session_id: str, waiting: Waiting) -> bool:
        relay = self._relays.get(session_id)
        return relay is None or relay.may_have_sent(waiting)

    def keep_only(self, live: set[str], seen_before: int) -> None:
        """End the relays of sessions that went without a goodbye. Registering starts a new one."""
        for session_id in self._relays.keys() - live:
            if self._parts.registry.records[session_id].last_seen < seen_before:
                self._end(session_id)

    def restart(self) -> None:
        for relay in self._relays.values():
            relay.restart()

    def _review(self, session_id: str) -> None:
        registry = self._parts.registry
        record = registry.records.get(session_id)
        if not (record and record.relayed and record.registered and self._peers.relays(record)):
            self._end(session_id)
            return
        if session_id not in self._relays and self._group and registry.may_be_live(record):
            self._relays[session_id] = Relay(session_id, self._parts)
            self._group.start_soon(self._relays[session_id].run)
        if session_id in self._relays:
            self._relays[session_id].review()

    def _review_all(self) -> None:
        for session_id in self._parts.registry.records:
            self._review(session_id)

    def _end(self, session_id: str) -> None:
        if relay := self._relays.pop(session_id, None):
            relay.stop()
            asyncio.get_running_loop().call_later(LATE_ANSWER_SECONDS, relay.forget_replies)

    def _start_over(self) -> None:
        for session_id in list(self._relays):
            self._end(session_id)
        # Until the index is read again, a late answer would settle mail and leave no receipt.
        self._parts.replies.clear()
        self._review_all()

    def _offer(self, message: StoredMessage) -> None:
        if message.subject.startswith(subjects.INBOXES):
            inbox = message.subject.removeprefix(subjects.INBOXES)
            reader = self._parts.addresses.reader(inbox)
            if reader and reader.id in self._relays:
                self._relays[reader.id].offer(message, inbox)
            return
        if message.subject == layout.PADDING:
            return
        followers = self._parts.registry.followers.of(layout.topic_of(message.subject))
        for session_id, since in followers.items():
            if since < message.seq and session_id in self._relays:
                self._relays[session_id].offer(message, session_id)

    def _hear(self, answer: Msg) -> None:
        if found := self._parts.replies.get(answer.subject):
            relay, frame = found
            relay.hear(frame, answer.subject, None if unheard(answer) else answer.data.strip())
