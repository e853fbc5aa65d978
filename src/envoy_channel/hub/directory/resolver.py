"""Reads and writes addresses. This is the only place where either is done."""

import functools
import re
from collections.abc import Iterable

from envoy_channel.hub.directory import names
from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.names import NAME, PERSON, PERSON_WORDS, ROLE, Name, Viewpoint
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.directory.roles import Roles
from envoy_channel.hub.limits import Limits
from envoy_channel.protocol import subjects
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

MOST_LISTED = 10


class Resolver:
    """`Addresses` knows what points where. This only remembers its last spellings."""

    def __init__(
        self, registry: Registry, addresses: Addresses, roles: Roles, limits: Limits
    ) -> None:
        self._registry = registry
        self._addresses = addresses
        self._roles = roles
        self._limits = limits
        self.spell = functools.lru_cache(1024)(self._spell)
        """The shortest address by which someone at a viewpoint reaches an inbox's reader."""
        addresses.changed.listen(lambda _: self.spell.cache_clear())

    async def resolve(self, address: str, viewpoint: Viewpoint) -> str:
        """The inbox of `address`. A refusal lists what its writer may have meant."""
        found = self._meanings(address, viewpoint)
        if len(found) != 1 or not self._may_run(found[0]):  # Another hub may know better.
            await self._registry.current()
            found = self._meanings(address, viewpoint)
        if len(found) > 1:
            readers = filter(None, map(self._addresses.reader, found))
            found = self._without_stopped(found, await self._registry.live(readers))
        if not found:
            raise self._unknown(address, viewpoint)
        if len(found) > 1:
            candidates = self._listed(found, viewpoint)
            text = f"{address!r} could be any of these: {', '.join(candidates)}"
            raise Refusal(409, text, candidates=candidates)
        return found[0]

    async def everyone(self, viewpoint: Viewpoint) -> list[str]:
        """The ids of the member's sessions that run in the project."""
        if not viewpoint.project_id:
            raise Refusal(400, f"{names.EVERYONE!r} needs a sender that is in a project")
        records = (await self._registry.current()).values()
        return sorted(await self._registry.live(r for r in records if r.viewpoint == viewpoint))

    def _spell(self, inbox: str, viewpoint: Viewpoint, *, person: str = "person") -> str:
        member = self._addresses.member_of(inbox)
        whose = f"{member}:" if member and member != viewpoint.member else ""
        if inbox.startswith(PERSON):
            return whose + person
        name = self._addresses.name_at(inbox)
        if name is None:
            return whose + inbox
        for spelling in name.spellings(viewpoint):
            found = self._meanings(spelling, viewpoint)
            if len(found) > 1:
                readers = filter(None, map(self._addresses.reader, found))
                found = self._without_stopped(found, {r.id for r in readers if r.registered})
            if found == [name.inbox]:
                return spelling
        return whose + name.inbox

    def _meanings(self, address: str, viewpoint: Viewpoint) -> list[str]:
        """A whole id beats a name, and a name beats the start of an id.

        Another member's id comes after names: they choose it, and could choose `person`.
        """
        record = self._registry.records.get(address)
        by_id = [address] if record and self._takes_mail(address) else []
        if record and record.member == viewpoint.member:
            return by_id
        if inbox := self._special(address, viewpoint):
            return [inbox]
        named = [name.inbox for name in self._addresses.index.lookup(address, viewpoint)]
        found = list(filter(self._takes_mail, named)) or by_id or self._of_member(address)
        return found or self._starting_with(address, viewpoint)

    def _of_member(self, address: str) -> list[str]:
        """`ann:<id>`, for a session whose name does not tell it apart."""
        member, _, inbox = address.partition(":")
        is_theirs = member and inbox and self._addresses.member_of(inbox) == member.lower()
        return [inbox] if is_theirs and self._takes_mail(inbox) else []

    def _special(self, address: str, viewpoint: Viewpoint) -> str:
        """The inbox of a role or a person, or one that is written out as in `reply_to`."""
        folded = names.fold(address)
        if folded in PERSON_WORDS:
            return names.person_inbox(viewpoint.member)
        first, colon, rest = folded.partition(":")
        if not colon:
            return ""
        if folded.startswith(ROLE):
            return folded if re.fullmatch(subjects.ROLE_NAME, rest) else ""
        if folded.startswith(NAME) and self._addresses.exists(folded):
            return folded
        written = names.person_inbox(first) if rest in PERSON_WORDS else folded
        if not written.startswith(PERSON):
            return ""
        members = {viewpoint.member, *(record.member for record in self._registry.records.values())}
        inboxes = {names.fold(inbox): inbox for inbox in map(names.person_inbox, members)}
        return inboxes.get(written, "")

    def _starting_with(self, address: str, viewpoint: Viewpoint) -> list[str]:
        start = address.lower()
        by_reader: dict[str, str] = {}
        for session_id, record in self._registry.records.items():
            if record.member == viewpoint.member and session_id.lower().startswith(start):
                reader = self._addresses.reader(session_id)
                if reader and self._takes_mail(session_id):
                    by_reader[reader.id] = session_id
        return list(by_reader.values())

    def _takes_mail(self, inbox: str) -> bool:
        """A conversation that has been away for as long as mail is kept gets no more."""
        if inbox.startswith(NAME):
            return True
        reader = self._addresses.reader(inbox)
        oldest = now_ms() - self._limits.mail_seconds * 1000
        return bool(reader and (reader.last_seen > oldest or self._registry.may_be_live(reader)))

    def _may_run(self, inbox: str) -> bool:
        reader = self._addresses.reader(inbox)
        return bool(reader and reader.registered)

    def _without_stopped(self, inboxes: list[str], running: set[str]) -> list[str]:
        """A stopped conversation loses a tie. A given name does not: it may be meant, and waits."""

        def counts(inbox: str) -> bool:
            reader = self._addresses.reader(inbox)
            return inbox.startswith(NAME) or bool(reader and reader.id in running)

        return list(filter(counts, inboxes)) or inboxes

    def _unknown(self, address: str, viewpoint: Viewpoint) -> Refusal:
        role = address.removeprefix("role.")
        if role != address or self._roles.is_claimed(role):
            text = f"no session is called {address!r}; for the role, write role:{role}"
            return Refusal(404, text, candidates=[ROLE + role])
        if self._registry.counts[member := names.fold(address)]:
            text = f"{member} is a member; write {member}:person, or {member}:NAME for a session"
            return Refusal(404, text, candidates=[f"{member}:person"])
        running = [record for record in self._registry.records.values() if self._runs(record)]
        known: list[Name] = [
            *self._addresses.given_names(),
            *map(self._addresses.own_name, running),
        ]
        near = self._listed((name.inbox for name in names.nearest(address, known)), viewpoint)
        if near:
            text = f"no session is called {address!r}; the nearest are: {', '.join(near)}"
            return Refusal(404, text, candidates=near)
        here = self._listed((r.id for r in running if r.viewpoint == viewpoint), viewpoint)
        if here and viewpoint.project_id:
            text = f"no session is called {address!r}; this project has: {', '.join(here)}"
            return Refusal(404, text, candidates=here)
        return Refusal(404, f"no live session {address}")

    def _runs(self, record: SessionRecord) -> bool:
        return self._registry.has_lease(record) and not record.successor

    def _listed(self, inboxes: Iterable[str], viewpoint: Viewpoint) -> list[str]:
        first = list(dict.fromkeys(inboxes))[:MOST_LISTED]
        return list(dict.fromkeys(self.spell(inbox, viewpoint) for inbox in first))
