"""What points where: from an address to an inbox, and from an inbox to the session that reads it.

| Inbox | Is read by |
|---|---|
| A session's id | That session; after `/clear`, the session that it became |
| `name:<hash>` | The running session of that name in that project, or else the next one |
| `role:<name>` | Nobody. It has what found no holder, until `Forwards` moves that to the next |
| `person:<member>` | No session: a person, or a script that waits for its answer |

A role's mail belongs in its holder's own inbox. That is all that a holder with no relay hears, and
any session may claim a role, even from one that is still working on what it was sent.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from typing import NotRequired, TypedDict, cast

from envoy_channel.hub.directory import names
from envoy_channel.hub.directory.names import NAME, PERSON, ROLE, Name
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.limits import MEMBER_ENTRIES, NAMES
from envoy_channel.hub.store.state import StateBucket
from envoy_channel.hub.tasks import Signal, each, persist, wait_set
from envoy_channel.protocol.http import Json

RIVAL_SECONDS = 2
"""How often a session that waits for a name looks whether its holder was killed."""


class NameClaim(TypedDict):
    """As it is stored. It stays when its holder stops, so the name can still be written to."""

    text: str
    member: str
    project_id: str
    project_name: str
    holder: str
    clone: NotRequired[str]
    """The mark of the clone that its holder worked in."""


class Addresses:
    """Owns the names and the lines of `/clear`s. Methods that do not wait answer from memory."""

    def __init__(self, state: StateBucket, registry: Registry) -> None:
        self.index = names.NameIndex()
        self.changed: Signal[[str]] = Signal()
        """The id of a session whose record has changed, or the inboxes that it reads."""
        self._state = state
        self._registry = registry
        self._predecessors: dict[str, set[str]] = {}
        self._claims: dict[str, NameClaim] = {}
        self._rivals: set[str] = set()
        """The registered sessions that ask for a name and do not have it."""
        self._wake = asyncio.Event()
        registry.changed.listen(self._take_session)
        state.watch("name", self._take_claim)

    # From an inbox to a session.

    def reader(self, inbox: str) -> SessionRecord | None:
        """The session that this inbox's mail is relayed to, whenever it runs."""
        holder = self.last_reader(inbox)
        if holder and inbox.startswith(NAME) and holder.name_inbox != inbox:
            return None
        return holder

    def last_reader(self, inbox: str) -> SessionRecord | None:
        """As `reader`, but also one that has given the name up, if no other has taken it."""
        records = self._registry.records
        claim = self._claims.get(inbox)
        record = records.get(claim["holder"] if claim else inbox)
        seen = set()
        while record and record.successor in records and record.successor not in seen:
            seen.add(record.successor)
            record = records[record.successor]
        return record

    def member_of(self, inbox: str) -> str:
        if inbox.startswith(PERSON):
            return inbox.removeprefix(PERSON).removeprefix("~")
        if inbox in self._claims:
            return self._claims[inbox]["member"]
        record = self._registry.records.get(inbox)
        return record.member if record else ""

    def viewpoint_at(self, inbox: str) -> names.Viewpoint:
        """Where the addresses in this inbox's mail will be read."""
        reader = self.last_reader(inbox)
        return reader.viewpoint if reader else names.Viewpoint(self.member_of(inbox))

    def exists(self, inbox: str) -> bool:
        known = inbox in self._claims or inbox in self._registry.records
        return known or inbox.startswith((PERSON, ROLE))

    # From a session to its inboxes and names.

    def line(self, session_id: str) -> list[str]:
        """The session's id, and all the ids that it had before a `/clear`."""
        found = [session_id]
        for later in found:
            found += self._predecessors.get(later, set()) - {session_id}
        return found

    def inboxes(self, session_id: str) -> list[str]:
        """Every inbox that the session reads."""
        found = self.line(session_id)
        record = self._registry.records.get(session_id)
        name_inbox = record and self._held_inbox(record)
        return [*found, name_inbox] if name_inbox else found

    def own_name(self, record: SessionRecord) -> Name:
        """What the session goes by. Answers to its mail go to this name's inbox."""
        name_inbox = self._held_inbox(record)
        if name_inbox:
            return _claimed_name(name_inbox, self._claims[name_inbox])
        return _alias(record, next(_alias_texts(record), record.id))

    def name_at(self, inbox: str) -> Name | None:
        if inbox in self._claims:
            return _claimed_name(inbox, self._claims[inbox])
        reader = self.reader(inbox)
        return self.own_name(reader) if reader else None

    def given_names(self) -> list[Name]:
        return [_claimed_name(inbox, claim) for inbox, claim in self._claims.items()]

    def alias_for(self, old: SessionRecord, entry: SessionRecord) -> str:
        """The alias of a session that registers as `entry`. `/clear` hands an alias on."""
        if old.alias and not old.successor:
            return old.alias
        for previous in self._predecessors.get(old.id, ()):
            if alias := self._registry.records[previous].alias:
                return alias
        free = (name for name in names.made_up(old.id) if name not in self.index)
        return entry.host_name or next(free, old.id)

    def name_inbox_for(self, entry: SessionRecord, former_project_id: str) -> str:
        """The inbox of the name that a session asks for. It follows a clone to a new origin."""
        if not entry.name or not entry.relayed:
            return ""
        known = self.index.given(entry.name, entry.viewpoint)
        if not known and former_project_id:
            known = self.index.given(entry.name, names.Viewpoint(entry.member, former_project_id))
        if known:
            return known.inbox
        for name in self.index.all_given(entry.name, entry.member) if entry.clone else ():
            if self._claims[name.inbox].get("clone") == entry.clone:
                return name.inbox
        inbox = names.name_inbox(entry.name, entry.viewpoint)
        while inbox in self._claims:  # It has gone with another clone, to another origin.
            inbox = names.name_inbox(inbox, entry.viewpoint)
        return inbox

    # Changing what points where.

    async def succeed(self, previous_id: str, session_id: str, last_seq: int) -> None:
        """After `/clear`: the old id's mail, waiting or yet to come, goes to the new one."""

        def cleared(old: SessionRecord) -> SessionRecord:
            return replace(old, successor=session_id, cleared_at=last_seq, registered=False)

        await self._registry.update(previous_id, cleared)

    async def claim_name(self, record: SessionRecord) -> None:
        """Give a running session the name that it asks for, unless a running one has it."""
        inbox = record.name_inbox
        seen = self._claims.get(inbox)
        if not inbox or (not seen and not self._has_room_for_name(record.member)):
            return
        holder = self.reader(inbox)
        if holder and holder.id != record.id and await self._registry.keeps_claims(holder):
            return
        claim: NameClaim = {
            "text": record.name,
            "member": record.member,
            "project_id": record.project_id,
            "project_name": record.project_name,
            "holder": record.id,
            "clone": record.clone,
        }
        # Of two that found the name free, the second finds it changed.
        key = f"name.{inbox.removeprefix(NAME)}"
        await self._state.update(key, lambda stored: dict(claim) if stored == seen else stored)

    def _has_room_for_name(self, member: str) -> bool:
        if member and sum(c["member"] == member for c in self._claims.values()) >= MEMBER_ENTRIES:
            return False
        return len(self._claims) < NAMES

    async def forget_name(self, inbox: str) -> None:
        def unless_taken(stored: Json | None) -> Json | None:
            return stored if stored and stored["holder"] in self._registry.records else None

        await self._state.update(f"name.{inbox.removeprefix(NAME)}", unless_taken)

    async def run(self) -> None:
        """Passes a name on, once its holder has stopped, to a session that waits for it."""

        async def look() -> None:
            self._wake.clear()
            records = self._registry.records
            rivals = [records[session_id] for session_id in self._rivals]
            rivals = [rival for rival in rivals if self._registry.has_lease(rival)]
            running = await self._registry.live(rivals)
            await each(self.claim_name, [rival for rival in rivals if rival.id in running])
            await wait_set(self._wake, RIVAL_SECONDS if rivals else None)

        await persist("passing names on", look)

    def _held_inbox(self, record: SessionRecord) -> str:
        inbox = record.name_inbox
        reader = self.last_reader(inbox) if inbox else None
        return inbox if reader and reader.id == record.id else ""

    def _take_session(self, old: SessionRecord, new: SessionRecord) -> None:
        for alias in _aliases(old):
            self.index.remove(alias)
        for alias in _aliases(new):
            self.index.add(alias)
        if old.successor:
            self._predecessors[old.successor].discard(old.id)
            if not self._predecessors[old.successor]:
                del self._predecessors[old.successor]
        if new.successor:
            self._predecessors.setdefault(new.successor, set()).add(new.id)
        if self._rivals and (old.name, old.registered) != (new.name, new.registered):
            self._wake.set()
        self._announce(new.id, old.successor, new.successor)

    def _take_claim(self, key: str, value: Json | None) -> None:
        inbox = NAME + key
        holders = []
        if old := self._claims.pop(inbox, None):
            self.index.remove(_claimed_name(inbox, old))
            holders.append(old["holder"])
        if value:
            new = self._claims[inbox] = cast(NameClaim, value)
            self.index.add(_claimed_name(inbox, new))
            holders.append(new["holder"])
        self._announce(*holders)

    def _announce(self, *session_ids: str) -> None:
        """Announce these sessions, and those that `/clear` has made of them."""
        readers = (self.reader(session_id) for session_id in session_ids)
        affected = [*filter(None, session_ids), *(reader.id for reader in readers if reader)]
        for session_id in dict.fromkeys(affected):
            self._note_rival(session_id)
            self.changed.emit(session_id)

    def _note_rival(self, session_id: str) -> None:
        record = self._registry.records.get(session_id)
        if record and record.registered and record.name_inbox and not self._held_inbox(record):
            self._rivals.add(session_id)
            self._wake.set()
        else:
            self._rivals.discard(session_id)


def _aliases(record: SessionRecord) -> list[Name]:
    return [_alias(record, text) for text in _alias_texts(record)]


def _alias_texts(record: SessionRecord) -> Iterator[str]:
    """The names that stay with this conversation, the one to show first."""
    if record.successor or not record.last_seen:
        return iter(())
    if record.name:
        texts = ["" if record.relayed else record.name, record.alias]
    elif record.project_id:
        texts = [record.host_name, record.alias, names.usable(record.title)]
    else:  # A client that knows nothing of names has only its title.
        texts = [names.usable(record.title), record.host_name, record.alias]
    return filter(None, texts)


def _alias(record: SessionRecord, text: str) -> Name:
    return Name(text, record.id, record.member, record.project_id, record.project_name)


def _claimed_name(inbox: str, claim: NameClaim) -> Name:
    return Name(claim["text"], inbox, claim["member"], claim["project_id"], claim["project_name"])
