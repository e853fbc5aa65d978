"""The one role that a session holds, keeps across restarts and carries through /clear."""

import logging
import os
from contextlib import suppress

import anyio

from envoy_channel.protocol import subjects
from envoy_channel.protocol.hub_api import NO_ID, HubError
from envoy_channel.protocol.records import Interests, RoleRequest
from envoy_channel.session.hub_client import HubClient
from envoy_channel.util import files, jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag

log = logging.getLogger(__name__)


class RoleHeld(EnvoyError):
    def __init__(self, role: str, holder: str) -> None:
        super().__init__(f"role {role} is held by {holder}")
        self.holder = holder


class HeldRole:
    """Owns the name of the role, and the file that remembers it."""

    def __init__(self, link: HubClient, data_dir: str, session_id: str) -> None:
        self.name: str | None = None
        self.regained = Flag()
        """Set when the role had lapsed at the hub and is won back. Whoever waits clears it."""
        self._link = link
        self._data_dir = data_dir
        self._id = session_id
        self._restore_from: str | None = session_id
        """The id whose saved role is still to be claimed."""
        self._busy = anyio.Lock()

    def switch(self, session_id: str, *, cleared: bool) -> None:
        self._restore_from = (self._restore_from or self._id) if cleared else session_id
        self._id = session_id
        self.name = None

    async def claim(self, name: str, *, soft: bool = False) -> Interests:
        """A hard claim always wins. A soft one raises `RoleHeld` if the holder is live."""
        if not self._id:
            raise EnvoyError(NO_ID)
        async with self._busy:
            claimant = self._id
            interest = await self._claim(name.strip(), soft=soft)
            if claimant == self._id:
                self._restore_from = None
            return interest

    async def release(self, name: str) -> None:
        async with self._busy:
            await self._link.call(lambda it: it.unsubscribe(self._id, [subjects.role(name)]))
            if name in (self.name, self._saved(self._id)):
                self._forget(self._id)

    async def restore_or_reassert(self) -> None:
        """After each registration: restore the saved role, or check that it is still ours."""
        async with self._busy:
            if self._restore_from:
                await self._restore(self._restore_from)
            elif self.name:
                await self._reassert(self.name)

    def mend(self) -> None:
        """Write the file again if it has been deleted."""
        if self.name and not os.path.exists(self._path(self._id)):
            self._save(self._id, self.name)

    async def _restore(self, owner: str) -> None:
        claimant = self._id
        if name := self._saved(owner):
            try:
                await self._claim(name, soft=True, previous_id=owner)
            except RoleHeld as refusal:
                log.warning("%s", refusal)
                if refusal.holder == claimant:  # An earlier process of ours; its claim will lapse.
                    return
                if refusal.holder != owner:  # Otherwise a live process still has that id.
                    self._forget(owner)
            except HubError as error:
                if error.status not in (400, 413):
                    raise
                log.warning("the saved role is given up: %s", error)
                self._forget(owner)
            else:
                if owner != claimant:
                    files.remove_file(self._path(owner))
        if claimant == self._id:
            self._restore_from = None

    async def _reassert(self, name: str) -> None:
        try:
            holder = (await self._link.call(lambda it: it.role(name))).get("holder")
        except HubError as error:
            if error.status != 404:
                raise
            holder = None
        if holder == self._id:
            with suppress(OSError):
                os.utime(self._path(self._id))
            return
        try:
            await self._claim(name, soft=True)
        except RoleHeld as refusal:
            log.warning("%s", refusal)
            self._forget(self._id)
        else:
            self.regained.set()

    async def _claim(self, name: str, *, soft: bool, previous_id: str = "") -> Interests:
        claim = RoleRequest(session_id=self._id, role=name)
        if soft:
            claim["soft"] = True
        if previous_id:
            claim["previous_session_id"] = previous_id
        try:
            interest = await self._link.call(lambda it: it.claim_role(claim))
        except HubError as error:
            if error.status == 409 and isinstance(holder := error.body.get("holder"), str):
                raise RoleHeld(name, holder) from error
            raise
        if claim["session_id"] == self._id:
            self.name = name
        self._save(claim["session_id"], name)
        return interest

    def _save(self, session_id: str, name: str) -> None:
        line = jsontext.compact_ascii({"session_id": session_id, "role": name}) + "\n"
        try:
            files.replace_file(self._path(session_id), line.encode())
        except OSError as error:
            log.warning("the role will not survive a restart: %s", error)

    def _saved(self, session_id: str) -> str | None:
        with suppress(OSError), open(self._path(session_id), "rb") as file:
            match jsontext.parse_object(file.read()):
                case {"role": str(name)}:
                    return name
        return None

    def _forget(self, session_id: str) -> None:
        self.name = None
        files.remove_file(self._path(session_id))

    def _path(self, session_id: str) -> str:
        return os.path.join(self._data_dir, "roles", files.file_name(session_id) + ".json")
