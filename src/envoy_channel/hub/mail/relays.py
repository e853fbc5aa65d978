"""Runs a relay for each session that this hub serves, and hands them messages and answers."""

import asyncio
from collections import Counter

from nats.aio.msg import Msg

from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.mail.peers import Peers
from envoy_channel.hub.mail.relay import Relay, RelayParts
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.store.bus import unheard
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.tasks import persist
from envoy_channel.protocol import subjects

# A session's last answers travel over NATS and can arrive after its goodbye over HTTP.
LATE_ANSWER_SECONDS = 10


class Relays:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        tracker: DeliveryTracker,
        peers: Peers,
        counts: Counter[str],
    ) -> None:
        self._shared = RelayParts(store, registry, tracker, counts, {})
        self._peers = peers
        self._relays: dict[str, tuple[Relay, asyncio.Task[None]]] = {}
        self._group: asyncio.TaskGroup | None = None
        registry.on_change.append(self._review)
        peers.on_change = self._review_all
        store.feed.on_message.append(self._offer)
        store.feed.on_reset.append(self._start_over)
        store.bus.on_connect.append(self.restart)
        store.bus.on_answer = self._hear

    def __len__(self) -> int:
        return len(self._relays)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            self._group = group
            try:
                self._review_all()
                await asyncio.Event().wait()
            finally:
                self._group = None

    def keep_only(self, live: set[str], seen_before: int) -> None:
        """End the relays of sessions that went without a goodbye. Registering starts a new one."""
        for session_id in self._relays.keys() - live:
            if self._shared.registry.records[session_id].last_seen < seen_before:
                self._end(session_id)

    def restart(self) -> None:
        for relay, _ in self._relays.values():
            relay.restart()

    def _review(self, session_id: str) -> None:
        registry = self._shared.registry
        record = registry.records.get(session_id)
        if not (record and record.relayed and record.registered and self._peers.relays(record)):
            self._end(session_id)
            return
        if session_id not in self._relays and self._group and registry.may_be_live(record):
            relay = Relay(session_id, self._shared)
            task = self._group.create_task(persist(f"relaying to {session_id}", relay.step))
            self._relays[session_id] = relay, task
        if session_id in self._relays:
            self._relays[session_id][0].review()

    def _review_all(self) -> None:
        for session_id in self._shared.registry.records:
            self._review(session_id)

    def _end(self, session_id: str) -> None:
        if session_id in self._relays:
            relay, task = self._relays.pop(session_id)
            task.cancel()
            asyncio.get_running_loop().call_later(LATE_ANSWER_SECONDS, relay.forget_replies)

    def _start_over(self) -> None:
        for session_id in list(self._relays):
            self._end(session_id)
        # Until the backlog is read again, a late answer would settle mail and leave no receipt.
        self._shared.replies.clear()
        self._review_all()

    def _offer(self, message: StoredMessage) -> None:
        registry = self._shared.registry
        if message.subject.startswith(subjects.INBOXES):
            owner = message.subject.removeprefix(subjects.INBOXES)
            if (heir := registry.heir(owner)) and heir.id in self._relays:
                self._relays[heir.id][0].offer(message, owner)
            return
        for owner, since in registry.followers.of(message.subject).items():
            if since < message.seq and owner in self._relays:
                self._relays[owner][0].offer(message, owner)

    def _hear(self, answer: Msg) -> None:
        if found := self._shared.replies.get(answer.subject):
            relay, frame = found
            relay.hear(frame, answer.subject, None if unheard(answer) else answer.data.strip())
