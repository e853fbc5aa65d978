"""Lets a sender wait for the answers to a message."""

import time

from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.mail.receipts import Receipts
from envoy_channel.hub.mail.tracker import DeliveryTracker, StoredReceipt
from envoy_channel.hub.services import Principal
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.tasks import Watchers, wait_set
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, read
from envoy_channel.protocol.records import Replies
from envoy_channel.util.errors import Refusal

MOST = 20


class ReplyFinder:
    """Answers are read from the sender's inbox in the stream, so a restart misses none."""

    def __init__(
        self, feed: Feed, addresses: Addresses, tracker: DeliveryTracker, receipts: Receipts
    ) -> None:
        self._feed = feed
        self._addresses = addresses
        self._tracker = tracker
        self._receipts = receipts
        self._watchers = Watchers()
        feed.messages.listen(lambda message: self._watchers.wake(message.subject))

    async def wait(
        self, principal: Principal, event_id: str, after: int, seconds: float
    ) -> Replies:
        """The answers stored after the sequence `after`, once there is one or the time is up."""
        deadline = time.monotonic() + seconds
        question = await self._receipts.find(principal, event_id)
        inbox = await self._receipts.sender_inbox(question)
        if not inbox or not principal.acts_for(self._addresses.member_of(inbox)):
            raise Refusal(403, "only a message's sender can read the answers to it")
        session_id = (await self._receipts.envelope_of(question)).get("source_session", "")
        watched = _subjects(inbox, session_id)
        last_seq = (await self._feed.sync()).last_seq
        if not question["seq"] <= after <= last_seq:  # Also a cursor from a stream that is gone.
            after = question["seq"] if question["seq"] <= last_seq else 0
        with self._watchers.watch(*watched) as arrived:
            while True:
                until = self._feed.seq
                found = await self._answers(watched, question["event_id"], after, until)
                left = deadline - time.monotonic()
                if found or left <= 0:
                    break
                after = until
                await wait_set(arrived, left)
        for message, _ in found:
            await self._hand_to_script(message)
        next_after = found[-1][0].seq if found else until
        return {"replies": [envelope for _, envelope in found], "next_after": next_after}

    async def has_heard(self, question: StoredReceipt, readers: list[str]) -> bool:
        """Whether its sender has had an answer, or a session's other word from one of `readers`."""
        inbox = await self._receipts.sender_inbox(question)
        is_session = self._addresses.name_at(inbox) is not None  # A script waits for an answer.
        session_id = (await self._receipts.envelope_of(question)).get("source_session", "")
        until = (await self._feed.sync()).last_seq
        for subject in _subjects(inbox, session_id):
            async for page in self._feed.stream.pages(subject, question["seq"], until):
                for envelope in (read(message.data).envelope for message in page):
                    answers = envelope.get("in_reply_to") == question["event_id"]
                    from_reader = is_session and envelope.get("source_session") in readers
                    if envelope.get("source") != "envoy" and (answers or from_reader):
                        return True
        return False

    async def _answers(
        self, inbox_subjects: list[str], event_id: str, after: int, until: int
    ) -> list[tuple[StoredMessage, Envelope]]:
        found = []
        for subject in inbox_subjects:
            async for page in self._feed.stream.pages(subject, after, until):
                for message in page:
                    envelope = read(message.data).envelope
                    if envelope.get("in_reply_to") == event_id:
                        found.append((message, envelope))
        return sorted(found, key=lambda answer: answer[0].seq)[:MOST]

    async def _hand_to_script(self, message: StoredMessage) -> None:
        """An answer that no session will read is delivered by being returned here."""
        inbox = message.subject.removeprefix(subjects.INBOXES)
        if self._addresses.name_at(inbox) is None:
            await self._tracker.pending.load(inbox)
            self._tracker.settle(inbox, message.seq)


def _subjects(inbox: str, session_id: str) -> list[str]:
    """Where a sender is answered. A client that knows nothing of names uses the session's id."""
    inboxes = {inbox, session_id} if subjects.is_session_id(session_id) else {inbox}
    return list(map(subjects.inbox, inboxes))
