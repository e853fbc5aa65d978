"""Who belongs to the team, as every hub has it in memory."""

import logging
import re
import time
from collections.abc import Callable
from typing import TypeVar

import anyio
from pydantic import ValidationError

from envoy_channel.hub.directory.names import NAME, PERSON, ROLE
from envoy_channel.hub.services import Principal
from envoy_channel.hub.store.state import StateBucket
from envoy_channel.hub.team import records
from envoy_channel.hub.team.records import Machine, Member, OpenInvitation
from envoy_channel.protocol import team
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

T = TypeVar("T")

_TRUSTED_SECONDS = 3.0
"""For how long the copy in memory is believed with no word from the store. A hub that is cut off
from the others thus stops serving before a revocation that it missed is five seconds old."""

log = logging.getLogger(__name__)


class Members:
    """Owns the `member.*` keys of the shared state, and the index of their secrets."""

    def __init__(self, state: StateBucket, on_revoked: Callable[[str, str], None]) -> None:
        """`on_revoked` hears the member and the machine, whichever hub did it."""
        self.all: dict[str, Member] = {}
        self.ever_had_any = False
        self.asks_url: str | None = None
        """The address of the hub that keeps the asks."""
        self._state = state
        self._on_revoked = on_revoked
        self._holders: dict[str, Principal] = {}
        self._invited: dict[str, str] = {}
        self._confirmed_at = -_TRUSTED_SECONDS
        self._confirming = anyio.Lock()
        state.watch("member", self._hear)
        state.watch("team", self._hear_of_asks)

    async def refresh(self, *, at_once: bool = False) -> None:
        """Make sure that the copy is recent. Raises `Refusal` if the store does not answer."""
        needed = time.monotonic() - (0 if at_once else _TRUSTED_SECONDS)
        if self._confirmed_at >= needed:
            return
        with anyio.move_on_after(2):
            async with self._confirming:
                if self._confirmed_at < needed:
                    began = time.monotonic()
                    await self._state.feed.sync()
                    self._confirmed_at = began
                return
        raise Refusal(503, "the hub cannot reach its store to check who is a member")

    def holder(self, secret: str) -> Principal | None:
        """Whom an agent's token or a person's key was given to, revoked since or not."""
        return self._holders.get(team.digest(secret))

    def knows(self, secret: str) -> bool:
        """Whether it is a token, a key or an invitation's code that the team has given out."""
        return team.digest(secret) in self._holders or team.digest(secret) in self._invited

    def is_revoked(self, principal: Principal) -> bool:
        member = self.all.get(principal.member)
        machine = member.machines.get(principal.machine) if member else None
        return machine is None or machine.revoked_at is not None

    async def invite(self, name: str, seconds: int, *, for_person: bool) -> str:
        """A new code. It makes `name` a member if they are none yet."""
        if not re.fullmatch(records.MEMBER_NAME, name):
            raise Refusal(400, "a member's name has up to 40 letters, digits, - and _")
        if f"{name}:" in (NAME, PERSON, ROLE):
            raise Refusal(400, f"an address that starts with {name}: means something else")
        code = team.new_secret(team.INVITATION_CODE)
        now = now_ms()
        invitation = OpenInvitation(expires_at=now + 1000 * seconds, for_person=for_person)
        await self._change(name, lambda member: member.invite(team.digest(code), invitation, now))
        return code

    async def join(self, machine_name: str, machine: Machine) -> Principal:
        """Spend the machine's invitation, and return who its agents are."""
        name = self._invited.get(machine.invitation)
        if name is None:
            raise records.no_such_invitation()
        # A hash of another member's token must not come to stand for this one.
        secrets = [machine.agent_token, *machine.persons_secrets()]
        for holder in filter(None, map(self._holders.get, secrets)):
            if self.all[holder.member].machines[holder.machine].invitation != machine.invitation:
                raise Refusal(409, "that secret is in use")
        given = await self._change(name, lambda member: member.join(machine_name, machine))
        return Principal("agent", name, given)

    async def revoke(self, name: str, machine: str | None) -> list[str]:
        self.require(name)
        return await self._change(name, lambda member: member.revoke(machine, now_ms()))

    def require(self, name: str) -> None:
        if name not in self.all:
            raise Refusal(
                404, f"there is no member {name!r}; `claude-envoy team members` lists them"
            )

    async def announce_asks(self, url: str) -> None:
        await self._state.update("team.asks", lambda _: {"format": 1, "url": url})

    async def _change(self, name: str, change: Callable[[Member], T]) -> T:
        """`change` runs again on the newer record if another hub wrote in between."""
        results = []

        def rewrite(stored: Json | None) -> Json:
            member = Member.model_validate(stored or {})
            results.append(change(member))
            return member.model_dump()

        await self._state.update(f"member.{name}", rewrite)
        return results[-1]

    def _hear(self, name: str, stored: Json | None) -> None:
        self.ever_had_any = True
        before = self.all.pop(name, Member())
        self._holders = {hash: who for hash, who in self._holders.items() if who.member != name}
        self._invited = {hash: who for hash, who in self._invited.items() if who != name}
        if stored is not None:
            try:
                self._add(name, Member.model_validate(stored))
            except ValidationError:
                log.error("the record of member %s cannot be read, so they are refused", name)
        for machine in before.active().keys() - self.all.get(name, Member()).active().keys():
            self._on_revoked(name, machine)

    def _add(self, name: str, member: Member) -> None:
        self.all[name] = member
        self._invited |= dict.fromkeys(member.invitations, name)
        for machine_name, machine in member.machines.items():
            self._invited[machine.invitation] = name
            for secret in machine.persons_secrets():
                self._holders[secret] = Principal("person", name, machine_name, name)
            self._holders[machine.agent_token] = Principal("agent", name, machine_name)

    def _hear_of_asks(self, name: str, stored: Json | None) -> None:
        if name == "asks":
            self.asks_url = stored["url"] if stored else None
