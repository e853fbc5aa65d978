"""The Unix socket on which a hub takes the orders of the `team` commands.

Whoever can open it runs the team. Its folder is private to the user that runs the hub.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

from envoy_channel.hub.app import Hub
from envoy_channel.hub.team.members import Members
from envoy_channel.person import secret_socket
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.team import Invitation
from envoy_channel.util import files, jsontext
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import EnvoyError


class Admin:
    """An order is one JSON line: `do` names a public method, and the rest are its arguments."""

    def __init__(self, hub: Hub, members: Members, pin: str) -> None:
        self._hub = hub
        self._members = members
        self._pin = pin

    async def invite(self, member: str, seconds: int, for_person: bool) -> str:
        code = await self._members.invite(member, seconds, for_person=for_person)
        return Invitation(self._hub.site.url, code, self._pin).write()

    async def revoke(self, member: str, machine: str | None) -> list[str]:
        return await self._members.revoke(member, machine)

    async def members(self) -> Json:
        sessions = await self._hub.sessions(stopped=True)
        listed = [
            {
                "name": name,
                "machines": [
                    {
                        "name": machine_name,
                        "joined_at": machine.joined_at,
                        "revoked_at": machine.revoked_at,
                        "acts_as_person": machine.person_key is not None,
                    }
                    for machine_name, machine in member.machines.items()
                ],
                "invitations": sum(i.expires_at > now_ms() for i in member.invitations.values()),
                "sessions": sum(row.get("member") == name for row in sessions),
            }
            for name, member in sorted(self._members.all.items())
        ]
        return {"members": listed, "unassigned": [row for row in sessions if not row.get("member")]}

    async def assign(self, member: str, hosts: list[str], sessions: list[str]) -> list[str]:
        """Give `member` the sessions that were stored before the team had members."""
        self._members.require(member)
        known = await self._hub.registry.current()
        for session in sessions:
            if session not in known:
                raise EnvoyError(f"this hub knows no session {session!r}; nothing was assigned")
            if known[session].member not in ("", member):
                raise EnvoyError(f"{session} is {known[session].member}'s; nothing was assigned")
        on_hosts = [record.id for record in known.values() if record.host in hosts]
        # What a session was before a /clear holds some of its mail.
        ids = {earlier for each in (*sessions, *on_hosts) for earlier in self._hub.line(each)}
        free = sorted(id for id in ids if id in known and not known[id].member)
        for session in free:
            await self._hub.directory.assign(session, member)
        return free

    @contextlib.asynccontextmanager
    async def listening(self, path: str) -> AsyncIterator[None]:
        listener = secret_socket.bind(path)
        bound = os.stat(path)
        server = await asyncio.start_unix_server(self._answer, sock=listener)
        try:
            yield
        finally:
            server.close()
            with contextlib.suppress(OSError):
                if os.path.samestat(bound, os.stat(path)):
                    files.remove_file(path)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        orders: dict[str, Callable[..., Any]] = {
            "invite": self.invite,
            "revoke": self.revoke,
            "members": self.members,
            "assign": self.assign,
        }
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
            order = jsontext.parse_object(await reader.readline()) or {}
            try:
                carry_out = orders.get(order.pop("do", ""))
                if carry_out is None:
                    raise EnvoyError("the running hub does not know that command; restart it")
                await self._members.refresh(at_once=True)
                reply = {"result": await carry_out(**order)}
            except EnvoyError as error:
                reply = {"error": str(error)}
            writer.write(jsontext.encode(reply))
            await writer.drain()
