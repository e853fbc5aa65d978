"""Roles: addresses that one session holds at a time, and that any session may claim."""

from dataclasses import replace

from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.limits import MEMBER_ENTRIES, ROLES
from envoy_channel.hub.services import Principal
from envoy_channel.hub.store.state import StateBucket
from envoy_channel.hub.tasks import Changes
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.records import RoleRequest
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal


class Vacant(Refusal):
    """The role has no running holder."""


class Roles:
    """Owns who has claimed which role. A claim stays when its holder stops."""

    def __init__(self, state: StateBucket, registry: Registry, changes: Changes) -> None:
        self._state = state
        self._registry = registry
        self._changes = changes
        self._holders: dict[str, str] = {}
        self._held: dict[str, set[str]] = {}
        state.watch("role", self._take)

    def of(self, session_id: str) -> list[str]:
        return sorted(self._held.get(session_id, ()))

    def is_claimed(self, role: str) -> bool:
        return role in self._holders

    def claimant(self, role: str) -> SessionRecord | None:
        """The last session to claim the role, running or not."""
        return self._registry.records.get(self._holders.get(role, ""))

    async def holder(self, role: str, *, surely_running: bool = False) -> SessionRecord:
        """Just after the broker was down, a holder that is not back yet may have been killed."""
        await self._registry.current()
        if role not in self._holders:
            raise Vacant(404, f"no holder for role {role}", reason="unclaimed")
        holder = self._holders[role]
        record = self.claimant(role)
        runs = self._registry.is_live if surely_running else self._registry.keeps_claims
        if record and await runs(record):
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

    async def claim(self, principal: Principal, request: RoleRequest) -> SessionRecord:
        """A soft claim gives way to a running holder, and so does any claim on another member's."""
        role = request["role"]
        claimant = await self._registry.own(principal, request["session_id"])
        if not claimant or not claimant.registered:
            raise Refusal(404, "session is not registered")
        if len(self._holders) >= ROLES and role not in self._holders:
            raise Refusal(429, f"this hub has {ROLES} roles, which is its limit")
        if principal.member and role not in self._holders:
            holders = map(self.claimant, self._holders)
            if (
                sum(bool(each and each.member == principal.member) for each in holders)
                >= MEMBER_ENTRIES
            ):
                raise Refusal(429, f"one member can hold {MEMBER_ENTRIES} roles")
        rival = self.claimant(role)
        yielding = {claimant.id, self._holders.get(role)}
        soft = request.get("soft", False)
        must_yield = soft or bool(rival and not principal.acts_for(rival.member))
        previous = request.get("previous_session_id", "")
        if must_yield and rival and not await self._yields(rival, claimant, previous):
            yielding.remove(rival.id)

        def take(claim: Json | None) -> Json:
            if claim and claim["holder"] not in yielding:
                holder = claim["holder"]
                record = self._registry.records.get(holder)
                if soft or (record and not principal.acts_for(record.member)):
                    whose = f", a session of {record.member}'s" if record and record.member else ""
                    text = f"role {role} is held by {holder}{whose}"
                    raise Refusal(409, text, role=role, holder=holder)
            return {"holder": claimant.id}

        await self._state.update(f"role.{role}", take)
        await self._registry.update(
            claimant.id, lambda old: replace(old, last_seen=now_ms(), has_interests=True)
        )
        return claimant

    async def release(self, session_id: str, roles: list[str]) -> None:
        def give_up(claim: Json | None) -> Json | None:
            return None if claim and claim["holder"] == session_id else claim

        for role in set(roles) & set(self.of(session_id)):
            await self._state.update(f"role.{role}", give_up)

    async def _yields(self, holder: SessionRecord, claimant: SessionRecord, previous: str) -> bool:
        instances = {holder.instance, claimant.instance} - {""}
        same_process = holder.member == claimant.member and len(instances) < 2
        if holder.id == claimant.id or (holder.id == previous and same_process):
            return True
        return not await self._registry.keeps_claims(holder)

    def _take(self, role: str, claim: Json | None) -> None:
        if former := self._holders.pop(role, None):
            self._held[former].remove(role)
            if not self._held[former]:
                del self._held[former]
        if claim:
            self._holders[role] = claim["holder"]
            self._held.setdefault(claim["holder"], set()).add(role)
        self._changes.announce()
