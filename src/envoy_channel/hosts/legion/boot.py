"""How a worker takes its claim, and keeps the daemon told that it holds it."""

import glob
import os
from collections.abc import Callable
from typing import NoReturn

import anyio

from envoy_channel.hosts.legion.claim import Claim
from envoy_channel.hosts.legion.daemon import Daemon, DaemonError
from envoy_channel.hosts.legion.environment import PaneLaunch
from envoy_channel.hosts.legion.log import log
from envoy_channel.session.roles import RoleHeld
from envoy_channel.session.session import Session
from envoy_channel.util.errors import EnvoyError

TRANSCRIPT_POLL_SECONDS = 0.1
ROLE_RETRY_SECONDS = 10.0
PREDECESSOR_SECONDS = 310.0
"""Just past the listener's five minutes, and within the daemon's six for a worker to be ready."""


class PaneLost(EnvoyError):
    """This launch cannot work. Ending it makes the daemon start another."""


class Boot:
    """One launch's steps from registration to "ready". It keeps no state of its own."""

    def __init__(self, launch: PaneLaunch, session: Session) -> None:
        self._launch = launch
        self._session = session
        self._daemon = Daemon(launch.daemon_url)

    async def take_claim(self, keep: Callable[[Claim], None]) -> Claim:
        """`keep` gets the claim before the daemon hears "ready", as the task may follow at once.

        Any other error than `PaneLost` is left to the daemon's deadline for registration.
        """
        await self._session.wait_registered()
        claim = await self._register(await self._wait_for_transcript())
        keep(claim)
        try:
            await self._take_role(claim.token)
        except EnvoyError as error:
            raise PaneLost(f"could not take the Envoy role of this claim: {error}") from error
        try:
            await self._session.link.http.run(self._daemon.ready(claim))
        except DaemonError as error:
            raise PaneLost(f"could not report ready: {error}") from error
        log.info("ready as the %s of %s", claim.role, claim.issue)
        return claim

    async def stay_ready(self, claim: Claim) -> NoReturn:
        """Report ready again whenever the role comes back, so the daemon sends what it held."""
        role = self._session.roles
        while True:
            await role.regained.wait()
            role.regained.clear()
            if role.name != claim.token:
                continue
            try:
                await self._session.link.http.run(self._daemon.ready(claim))
            except DaemonError as error:
                log.warning("regained the role, but could not report ready: %s", error)

    async def _take_role(self, role: str) -> None:
        """The launch that this one replaces holds the role under the same id, until that lapses.

        Ending the pane for it would only bring on more launches that meet the same holder.
        """
        deadline = anyio.current_time() + PREDECESSOR_SECONDS
        while True:
            try:
                await self._session.roles.claim(role, soft=True)
                return
            except RoleHeld as refusal:
                if refusal.holder != self._session.id or anyio.current_time() >= deadline:
                    raise
            log.info("waiting for the last launch's hold on the role to lapse")
            await anyio.sleep(ROLE_RETRY_SECONDS)

    async def _wait_for_transcript(self) -> str:
        """The daemon resumes a session from this file, which a fresh one does not have yet.

        A pod's disk ends with it, so there the file counts only once the launcher has saved it.
        """
        saved = ".legion-saved" if self._launch.launcher_saves else ""
        folder = glob.escape(str(self._launch.config_dir))
        name = glob.escape(self._session.id)
        while True:
            for path in glob.iglob(f"{folder}/projects/*/{name}.jsonl"):
                if os.path.isfile(path) and os.path.isfile(path + saved):
                    return path
            await anyio.sleep(TRANSCRIPT_POLL_SECONDS)

    async def _register(self, transcript: str) -> Claim:
        exchange = self._daemon.register(
            boot_token=self._launch.boot_token,
            session_id=self._session.id,
            transcript=transcript,
            contract=self._launch.contract,
        )
        try:
            return await self._session.link.http.run(exchange)
        except DaemonError as error:
            if not 400 <= error.status < 500:
                raise
            raise PaneLost(
                f"the daemon refused this worker: {error} (it was offered contract "
                f"{self._launch.contract}; ENVOY_LEGION_CONTRACT names another)"
            ) from error
