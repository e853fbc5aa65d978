"""Keeps the promise of `expects_reply: required`: its sender hears something.

A session lists such messages in its presence until it reports the end of the turn that read them.
If no reply has come by then, the sender gets that turn's last words. If the session stops or is
stuck first, the sender is told so. Each kind of notice has one key, so it is stored once.
"""

import hashlib
import logging
import time
from dataclasses import replace
from typing import Literal, TypeAlias

import anyio

from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.peers import Peers
from envoy_channel.hub.mail.receipts import Receipts
from envoy_channel.hub.mail.replies import ReplyFinder
from envoy_channel.hub.mail.senders import Senders
from envoy_channel.hub.mail.tracker import StoredReceipt
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.services import Principal
from envoy_channel.hub.tasks import persist
from envoy_channel.protocol.records import MessageRequest, TurnEnd
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal
from envoy_channel.util.tasks import Flag

log = logging.getLogger(__name__)

Kind: TypeAlias = Literal["last_words", "no_reply", "stuck", "stopped"]

MOST_PER_SESSION = 200
LOOK_SECONDS = 1.0
PATIENCE: dict[Kind, float] = {"stopped": 3.0, "stuck": 10.0}
"""Seconds. A /clear looks like a stop for a moment, and most dialogs are answered at once."""
_WORDS = {
    "no_reply": "It has read your message, and its turn ended with no reply.",
    "stuck": "It is waiting on a dialog that only its person can answer, and has not replied.",
    "stopped": "It stopped after reading your message, with no reply.",
}
_STOPPED_UNREAD = "It stopped before reading your message, which waits for it."


class PromiseKeeper:
    """Owns the list of sessions that owe a reply, and how long each has been unable to give one."""

    def __init__(
        self,
        *,
        registry: Registry,
        addresses: Addresses,
        senders: Senders,
        receipts: Receipts,
        replies: ReplyFinder,
        writer: Writer,
        peers: Peers,
    ) -> None:
        self._registry = registry
        self._addresses = addresses
        self._senders = senders
        self._receipts = receipts
        self._replies = replies
        self._writer = writer
        self._peers = peers
        self._owing: set[str] = set()
        self._some_owe = Flag()
        self._troubles: dict[str, tuple[Kind, float]] = {}
        self._told: dict[str, set[str]] = {}
        """By session: the messages whose senders have heard of its present trouble."""
        registry.changed.listen(self._note)

    async def turn_ended(self, reader: SessionRecord, turn: TurnEnd) -> None:
        words = turn["last_words"].strip()
        for event_id in turn["read"][:MOST_PER_SESSION]:
            await self._tell(reader, event_id, "last_words" if words else "no_reply", words)

    async def run(self) -> None:
        await persist("watching promised replies", self._look)

    def _note(self, old: SessionRecord, new: SessionRecord) -> None:
        if new.presence.get("promised") and not new.successor:
            self._owing.add(new.id)
            self._some_owe.set()
        else:
            self._owing.discard(old.id)
            self._end_trouble(old.id)

    def _end_trouble(self, session_id: str) -> None:
        self._troubles.pop(session_id, None)
        self._told.pop(session_id, None)

    async def _look(self) -> None:
        if not self._owing:
            self._some_owe.clear()
            await self._some_owe.wait()
        await anyio.sleep(LOOK_SECONDS)
        for session_id in list(self._owing) if self._peers.first else ():
            reader = self._registry.records.get(session_id)
            if reader and (kind := await self._lasting_trouble(reader)):
                await self._tell_of_trouble(reader, kind)

    async def _lasting_trouble(self, reader: SessionRecord) -> Kind | None:
        kind: Kind
        if not await self._registry.keeps_claims(reader):
            kind = "stopped"
        elif reader.presence.get("activity") == "dialog":
            kind = "stuck"
        else:
            self._end_trouble(reader.id)
            return None
        known = self._troubles.get(reader.id)
        if known is None or known[0] != kind:
            self._end_trouble(reader.id)
            known = self._troubles[reader.id] = (kind, time.monotonic())
        return kind if time.monotonic() - known[1] >= PATIENCE[kind] else None

    async def _tell_of_trouble(self, reader: SessionRecord, kind: Kind) -> None:
        told = self._told.setdefault(reader.id, set())
        for event_id in reader.presence.get("promised", [])[:MOST_PER_SESSION]:
            if event_id not in told:
                await self._tell(reader, event_id, kind)
                told.add(event_id)

        def without_promises(old: SessionRecord) -> SessionRecord:
            is_back = old.updated_at != reader.updated_at
            return old if is_back else replace(old, presence={**old.presence, "promised": []})

        if kind == "stopped":
            await self._registry.update(reader.id, without_promises)

    async def _tell(
        self, reader: SessionRecord, event_id: str, kind: Kind, words: str = ""
    ) -> None:
        """A refusal that trying again would not mend is only logged."""
        principal = Principal("agent", member=reader.member)
        try:
            question = await self._receipts.find(principal, event_id)
            if await self._is_owed(reader, question):
                unread = kind == "stopped" and question["state"] == "stored"
                words = words or (_STOPPED_UNREAD if unread else _WORDS[kind])
                await self._store(principal, reader, question, kind, words)
        except Refusal as refusal:
            if refusal.status >= 500 or refusal.status == 429:
                raise
            log.info("no notice about %s: %s", event_id[:64], refusal)

    async def _is_owed(self, reader: SessionRecord, question: StoredReceipt) -> bool:
        envelope = await self._receipts.envelope_of(question)
        present = self._addresses.reader(question["recipient"])
        has_passed_on = question["state"] == "stored" and present and present.id != reader.id
        return (
            envelope.get("expects_reply") == "required"
            and question["state"] in ("stored", "cut", "delivered")
            and self._addresses.member_of(question["recipient"]) == reader.member
            and not has_passed_on
            and not await self._replies.has_heard(question, self._addresses.line(reader.id))
        )

    async def _store(
        self,
        principal: Principal,
        reader: SessionRecord,
        question: StoredReceipt,
        kind: Kind,
        words: str,
    ) -> None:
        """It comes from the reader's address, so the sender's brakes count it like any reply."""
        inbox = await self._receipts.sender_inbox(question)
        if not inbox:
            return
        event_id = question["event_id"]
        request = MessageRequest(
            message=words,
            in_reply_to=event_id,
            expects_reply="none",
            idempotency_key=hashlib.sha256(f"{kind} {event_id}".encode()).hexdigest()[:32],
        )
        notice = messages.for_inbox(request, inbox, now_ms())
        notice["notice"] = kind
        author = await self._senders.decide(
            principal, {"source": "envoy", "source_session": reader.id}
        )
        self._senders.sign(notice, author, self._addresses.viewpoint_at(inbox))
        await self._writer.store(notice["topic"], notice, makes_room=True)
