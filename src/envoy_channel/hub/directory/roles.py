"""Roles: names that one session holds at a time."""

from dataclasses import replace

from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.http import fields
from envoy_channel.hub.limits import ROLES
from envoy_channel.hub.store.state import StateBucket
from envoy_channel.hub.tasks import Changes
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal


class Vacant(Refusal):
    """The role has no running holder."""


class Roles:
    def __init__(self, state: StateBucket, registry: Registry, changes: Changes) -> None:
        self._state = state
        self._registry = registry
        self._changes = changes
        self._holders: dict[str, str] = {}
        self._held: dict[str, set[str]] = {}
        state.watch("role", self._take)

    def of(self, session_id: str) -> list[str]:
        return sorted(self._held.get(session_id, ()))

    async def holder(self, role: str, *, surely_running: bool = False) -> SessionRecord:
        """Just after the broker was down, a holder that is not back yet may have been killed."""
        await self._registry.sync()
        if role not in self._holders:
            raise Vacant(404, f"no holder for role {role}", reason="unclaimed")
        holder = self._holders[role]
        record = self._registry.records.get(holder)
        registry = self._registry
        if record and await (
            registry.live([record]) if surely_running else registry.keeps_roles(record)
        ):
            return record
        # The claim stays, so a session that is resumed has its role without asking.
        raise Vacant(
            404,
            f"no holder for role {role}: session {holder}, which had it, has stopped",
            reason="holder_lapsed",
            holder=holder,
            claim_released=False,
            **({"last_seen": record.last_seen} if record else {}),
        )

    async def claim(self, body: Json) -> SessionRecord:
        session_id, role = fields.session_id(body), fields.role(body)
        soft = fields.optional(body, "soft", False)
        previous = fields.short(body, "previous_session_id")
        await self._registry.sync()
        claimant = self._registry.records.get(session_id)
        if not claimant or not claimant.registered:
            raise Refusal(404, "session is not registered")
        if len(self._holders) >= ROLES and role not in self._holders:
            raise Refusal(429, f"this hub has {ROLES} roles, which is its limit")
        rival = self._registry.records.get(self._holders.get(role, ""))
        yielding = {session_id, self._holders.get(role)}
        if soft and rival and not await self._yields(rival, claimant, previous):
            yielding.remove(rival.id)

        def take(claim: Json | None) -> Json:
            if soft and claim and (holder := claim["holder"]) not in yielding:
                raise Refusal(409, f"role {role} is held by {holder}", role=role, holder=holder)
            return {"holder": session_id}

        await self._state.update(f"role.{role}", take)
        await self._registry.update(
            session_id, lambda old: replace(old, last_seen=now_ms(), has_interests=True)
        )
        return claimant

    async def release(self, session_id: str, roles: list[str]) -> None:
        def give_up(claim: Json | None) -> Json | None:
            return None if claim and claim["holder"] == session_id else claim

        for role in set(roles) & set(self.of(session_id)):
            await self._state.update(f"role.{role}", give_up)

    async def _yields(self, holder: SessionRecord, claimant: SessionRecord, previous: str) -> bool:
        instances = {holder.instance, claimant.instance} - {""}
        if holder.id == claimant.id or (holder.id == previous and len(instances) < 2):
            return True
        return not await self._registry.keeps_roles(holder)

    def _take(self, role: str, claim: Json | None) -> None:
        if former := self._holders.pop(role, None):
            self._held[former].remove(role)
            if not self._held[former]:
                del self._held[former]
        if claim:
            self._holders[role] = claim["holder"]
            self._held.setdefault(claim["holder"], set()).add(role)
        self._changes.announce()
