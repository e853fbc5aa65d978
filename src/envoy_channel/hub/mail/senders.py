"""Decides who a request comes from, and writes that on its messages."""

import time
from collections import Counter
from typing import NamedTuple, cast

from envoy_channel.hub.directory import names
from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.names import Viewpoint
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry, require_own
from envoy_channel.hub.directory.resolver import Resolver
from envoy_channel.hub.directory.roles import Roles
from envoy_channel.hub.limits import Limits
from envoy_channel.hub.mail.rate import Rate
from envoy_channel.hub.services import Principal
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, Sender
from envoy_channel.protocol.records import Origin
from envoy_channel.util.errors import Refusal

# A card from either reads as a person's word, so an agent could approve its own work with one.
PERSONS_SOURCES = ("human", "dispatch")
SERVICES = ("github", "slack", "whatsapp", "ghostwispr", "dispatch")
"""On a team no member may use one as a source, or publish under its topics."""


class Author(NamedTuple):
    """Who a request comes from, as far as the hub believes it."""

    source: str
    session: SessionRecord | None
    """None for a person or a script."""
    inbox: str
    """Where it is answered."""
    viewpoint: Viewpoint


class Senders:
    """Owns each sender's rate, and each session's count of messages."""

    def __init__(
        self,
        registry: Registry,
        addresses: Addresses,
        resolver: Resolver,
        roles: Roles,
        limits: Limits,
    ) -> None:
        self._registry = registry
        self._addresses = addresses
        self._resolver = resolver
        self._roles = roles
        self._rate = Rate(limits.send_rate)
        self.sent: Counter[str] = Counter()
        """A session cannot count for itself what its shell sends, and its brakes need to know."""
        registry.changed.listen(self._forget_if_gone)

    async def decide(self, principal: Principal, origin: Origin) -> Author:
        """The credential says which member it is, and whether a person. `origin` says the rest."""
        source = origin.get("source", "agent")
        if source in PERSONS_SOURCES and principal.kind == "agent":
            raise Refusal(
                403, f"the sessions' token cannot send as {source}; that takes a person's"
            )
        if source in SERVICES and principal.member:
            raise Refusal(403, f"only the hub's own receiver for {source} can send as that")
        project_id = origin["project"]["id"] if "project" in origin else ""
        inbox = names.person_inbox(principal.member)
        session_id = origin.get("source_session")
        if not session_id:
            return Author(source, None, inbox, Viewpoint(principal.member, project_id))
        if principal.member and session_id not in self._registry.records:
            await self._registry.current()
        session = self._registry.records.get(session_id) or SessionRecord(id=session_id)
        require_own(principal, session)
        # A shell that was started before a /clear still has the old id.
        present = self._addresses.reader(session_id) or session
        if subjects.is_session_id(session_id):
            inbox = self._addresses.own_name(present).inbox
        viewpoint = Viewpoint(principal.member, present.project_id or project_id)
        return Author(source, session, inbox, viewpoint)

    def sign(self, envelope: Envelope, author: Author, reader: Viewpoint) -> None:
        """Name the author on a message for someone at `reader`. Refuses one that sends too fast."""
        member = author.viewpoint.member
        payer = author.session.id if author.session else f"<{author.source}>"
        family = envelope["topic"].split(".")[1]
        if member and family in (*SERVICES, "legion"):
            raise Refusal(403, f"only the hub's own receiver for {family} can publish there")
        self._rate.admit(member or payer, time.monotonic())
        envelope["source"] = author.source
        envelope["reply_to"] = author.inbox
        word = "person" if author.source in PERSONS_SOURCES else "script"
        if member and not envelope["topic"].startswith(subjects.INBOXES):
            reader = Viewpoint("", reader.project_id)  # Any member may come to read it.
        envelope["from_address"] = self._resolver.spell(author.inbox, reader, person=word)
        if member:
            envelope["member"] = member
        if author.session:
            envelope["source_session"] = author.session.id
            envelope["sender"] = self._describe(author.session)
            if present := self._addresses.reader(author.session.id):
                self.sent[present.id] += 1

    def _forget_if_gone(self, old: SessionRecord, new: SessionRecord) -> None:
        if not new.registered:
            self.sent.pop(old.id, None)

    def _describe(self, record: SessionRecord) -> Sender:
        known = {
            "session_id": record.id,
            "machine": record.host or record.machine_id,
            "cwd": record.dir,
            "title": record.title,
            "roles": self._roles.of(record.id),
        }
        return cast(Sender, {name: value for name, value in known.items() if value})
