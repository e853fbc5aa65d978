"""The one role that a session holds, keeps across restarts and carries through /clear."""

import asyncio
import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress

from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import NO_ID, HubError
from envoy_channel.session.hub_client import HubClient
from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)


class RoleHeld(EnvoyError):
    def __init__(self, role: str, holder: str) -> None:
        super().__init__(f"role {role} is held by {holder}")
        self.holder = holder


class HeldRole:
    def __init__(self, link: HubClient, data_dir: str, session_id: str) -> None:
        self.name: str | None = None
        self.on_regained: Callable[[str], None] = lambda name: None
        """Called when a role that had lapsed at the listener is won back."""
        self._link, self._data_dir, self._id = link, data_dir, session_id
        self._restore_from: str | None = session_id
        """The id whose saved role is still to be claimed."""
        self._busy = asyncio.Lock()

    def switch(self, session_id: str, *, cleared: bool) -> None:
        self._restore_from = (self._restore_from or self._id) if cleared else session_id
        self._id, self.name = session_id, None

    async def claim(self, name: str, *, soft: bool = False) -> Json:
        """A hard claim always wins. A soft one raises `RoleHeld` if the holder is live."""
        if not self._id:
            raise EnvoyError(NO_ID)
        async with self._busy:
            claimant = self._id
            interest = await self._claim(name.strip(), {"soft": True} if soft else {})
            if claimant == self._id:
                self._restore_from = None
            return interest

    async def release(self, name: str) -> None:
        async with self._busy:
            await self._link.call(lambda it: it.unsubscribe(self._id, [subjects.role(name)]))
            if name in (self.name, self._saved(self._id)):
                self._forget(self._id)

    async def tend(self) -> None:
        """After each registration: restore the saved role, or check that it is still ours."""
        async with self._busy:
            if self._restore_from:
                await self._restore(self._restore_from)
            elif self.name:
                await self._reassert(self.name)

    async def _restore(self, owner: str) -> None:
        claimant = self._id
        if name := self._saved(owner):
            try:
                await self._claim(name, {"soft": True, "previous_session_id": owner})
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
            await self._claim(name, {"soft": True})
        except RoleHeld as refusal:
            log.warning("%s", refusal)
            self._forget(self._id)
        else:
            self.on_regained(name)

    async def _claim(self, name: str, terms: Json) -> Json:
        claim = {"session_id": self._id, "role": name}
        try:
            interest = await self._link.call(lambda it: it.claim_role(claim | terms))
        except HubError as error:
            if error.status == 409 and isinstance(holder := error.body.get("holder"), str):
                raise RoleHeld(name, holder) from error
            raise
        if claim["session_id"] == self._id:
            self.name = name
        line = json.dumps(claim, separators=(",", ":")) + "\n"
        try:
            files.replace_file(self._path(claim["session_id"]), line.encode())
        except OSError as error:
            log.warning("the role will not survive a restart: %s", error)
        return interest

    def _saved(self, session_id: str) -> str | None:
        with suppress(OSError, ValueError, RecursionError), open(self._path(session_id), "rb") as f:
            match json.load(f):
                case {"role": str(name)}:
                    return name
        return None

    def _forget(self, session_id: str) -> None:
        self.name = None
        files.remove_file(self._path(session_id))

    def _path(self, session_id: str) -> str:
        return os.path.join(self._data_dir, "roles", files.file_name(session_id) + ".json")
