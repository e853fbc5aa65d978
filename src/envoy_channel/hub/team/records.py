"""A member, their machines and their invitations. No I/O and no clock.

All three are one stored record, so spending an invitation and adding its machine is one write.
"""

import itertools
from typing import Literal

from pydantic import BaseModel, Field

from envoy_channel.util.errors import Refusal

MEMBER_NAME = r"[a-z0-9][a-z0-9_-]{0,39}"
_MOST_MACHINES = 1000
_REVOKED_KEPT = 100
"""Of those for agents only, such as CI jobs, so that a machine that was cut off is told why."""


class OpenInvitation(BaseModel):
    expires_at: int
    for_person: bool
    """Whether it also gives a key that acts as the person."""


class Machine(BaseModel):
    """Its secrets are here as hashes only."""

    agent_token: str
    person_key: str | None
    send_token: str | None = None
    invitation: str
    joined_at: int
    revoked_at: int | None = None

    def persons_secrets(self) -> list[str]:
        return [secret for secret in (self.person_key, self.send_token) if secret]


class Member(BaseModel):
    format: Literal[1] = 1
    machines: dict[str, Machine] = Field(default_factory=dict)
    invitations: dict[str, OpenInvitation] = Field(default_factory=dict)
    """By the hash of the code."""

    def invite(self, code: str, invitation: OpenInvitation, now: int) -> None:
        unexpired = {hash: old for hash, old in self.invitations.items() if old.expires_at > now}
        self.invitations = {**unexpired, code: invitation}

    def join(self, wanted_name: str, machine: Machine) -> str:
        """Spend the machine's invitation, and return the name that the machine gets.

        A repeat of a join whose answer was lost gets the same name.
        """
        for name, known in self.active().items():
            if (known.invitation, known.agent_token) == (machine.invitation, machine.agent_token):
                return name
        invitation = self.invitations.pop(machine.invitation, None)
        if invitation is None or invitation.expires_at <= machine.joined_at:
            raise no_such_invitation()
        if len(self.active()) >= _MOST_MACHINES:
            raise Refusal(409, f"a member can have {_MOST_MACHINES} machines; revoke some first")
        numbered = (f"{wanted_name}-{number}" for number in itertools.count(2))
        name = next(n for n in itertools.chain([wanted_name], numbered) if n not in self.machines)
        if not invitation.for_person:
            machine = machine.model_copy(update={"person_key": None, "send_token": None})
        self.machines[name] = machine
        return name

    def revoke(self, only: str | None, now: int) -> list[str]:
        """Cut off one machine, or else all and the open invitations. Returns their names."""
        names = [name for name in self.active() if only in (None, name)]
        if only is None:
            self.invitations = {}
        elif not names:
            has = ", ".join(self.active()) or "none"
            raise Refusal(404, f"that member has no machine {only!r}; they have: {has}")
        for name in names:
            self.machines[name].revoked_at = now
        self._forget_long_revoked()
        return names

    def active(self) -> dict[str, Machine]:
        return {name: each for name, each in self.machines.items() if not each.revoked_at}

    def _forget_long_revoked(self) -> None:
        """A person's machine keeps its name: the browsers that it signed in are known by that."""
        revoked = sorted(
            (machine.revoked_at, name)
            for name, machine in self.machines.items()
            if machine.revoked_at and not machine.persons_secrets()
        )
        for _, name in revoked[:-_REVOKED_KEPT]:
            del self.machines[name]


def no_such_invitation() -> Refusal:
    return Refusal(401, "the invitation is used, expired or withdrawn; ask for a new one")
