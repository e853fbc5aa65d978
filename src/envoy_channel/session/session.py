"""An Envoy session, as a host program sees it: an id, a mailbox, and ways to send."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing

import anyio
import anyio.lowlevel
import anyio.to_thread

from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Exchange, Json
from envoy_channel.protocol.hub_api import NO_ID, HubApi, HubError
from envoy_channel.session import housekeeping, ownership
from envoy_channel.session.clock import wait_at_most
from envoy_channel.session.connection import Connection, SessionParts
from envoy_channel.session.hub_client import EnvoyOff, HubClient
from envoy_channel.session.mailbox.mailbox import Mailbox
from envoy_channel.session.mailbox.spool import Spool, expire_abandoned
from envoy_channel.session.profile import Presence, Profile
from envoy_channel.session.roles import HeldRole
from envoy_channel.session.state.store import StateStore
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)

START_SECONDS = 12.0
"""How long a call made during start-up waits for the first registration."""
RETRY_SECONDS = 5.0


class Session:
    """`paced` turns on the brakes; see `Mailbox`. An empty id receives nothing until `switch`."""

    def __init__(
        self,
        env: Mapping[str, str],
        *,
        session_id: str,
        title: str,
        directory: str,
        data_dir: str,
        paced: bool = True,
    ) -> None:
        self.id = session_id
        self.profile = Profile(env, title, directory, data_dir)
        self.link = HubClient(env)
        self.mailbox = Mailbox(paced=paced)
        self.roles = HeldRole(self.link, data_dir, session_id)
        self.off: str | None = None
        """Why the settings allow no inbound messages."""
        self.off_by_mistake = False
        self.connection: Connection | None = None
        """None while nothing is received; `problem` says why."""
        self._shared = SessionParts(self.profile, self.link, self.mailbox, self.roles)
        self.recent = self._shared.recent
        """The envelopes of the latest arrivals, newest first."""
        self._problem: str | None = None
        self._changed, self._retry = asyncio.Event(), asyncio.Event()
        self._scope = anyio.CancelScope()
        self._last: tuple[Connection, Spool] | None = None
        """Whose mail the mailbox has: the present id's, or that of the id before a /clear."""

    @property
    def problem(self) -> str | None:
        return self.connection.problem if self.connection else self._problem

    async def run(self) -> None:
        """Until cancelled, and gone within 2 s of that. Whatever is wrong, it keeps trying."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.mailbox.run)
                while True:
                    with anyio.CancelScope() as self._scope:
                        await self._receive_when_possible(self.id)
        finally:
            with anyio.move_on_after(0.2, shield=True):
                await self.link.http.aclose()

    async def switch(self, session_id: str, *, cleared: bool) -> None:
        """Go on under another id. After /clear, pending mail, topics and the role come along."""
        if session_id == self.id:
            return
        log.warning("session id changed %s -> %s", self.id or "(none)", session_id)
        self.id, self.connection, self._problem = session_id, None, None
        self.roles.switch(session_id, cleared=cleared)
        if self._last:
            self._last[0].retire(cleared=cleared)
        if not cleared:
            self._last = None
            self.mailbox.empty()
        self._scope.cancel()

    def set_title(self, title: str) -> None:
        if title != self.profile.title:
            self.profile.title = title
            if self.connection:
                self.connection.register_soon()

    def set_presence(self, presence: Presence) -> None:
        before, self.profile.presence = self.profile.presence, presence
        if self.connection and presence.capabilities != before.capabilities:
            self.connection.register_soon()
        elif self.connection and presence != before:
            self.connection.report_soon()

    async def wait_registered(self) -> None:
        while not (self.connection and self.connection.registered.is_set()):
            await self._changed.wait()

    async def wait_off(self) -> str:
        """Returns `off` once it is set."""
        while self.off is None:
            await self._changed.wait()
        return self.off

    async def started(self) -> Connection | None:
        """Wait out start-up, however it ends. Raises if Envoy is off altogether."""
        await self.link.deployment()
        with anyio.move_on_after(START_SECONDS):
            if self.connection is None and self.off:  # The settings may have been mended.
                self._problem = None
                self._retry.set()
            while not (self.connection.attempted.is_set() if self.connection else self._problem):
                await self._changed.wait()
        return self.connection

    async def receiving(self) -> Connection:
        if connection := await self.started():
            return connection
        raise EnvoyError(f"inbound messages are off for this session: {self.problem}")

    async def send(self, target: str, message: str, **fields: object) -> Json:
        """Returns the listener's answer. `fields` that are None are left out."""
        return await self._post(HubApi.send, target_session=target, message=message, **fields)

    async def publish(self, topic: str, message: str, **fields: object) -> Json:
        subjects.check_subject(topic)
        return await self._post(HubApi.publish, topic=topic, message=message, **fields)

    async def _post(
        self, route: Callable[[HubApi, Json], Exchange[Json]], **fields: object
    ) -> Json:
        await self.started()  # The listener names the sender from its registration.
        body: Json = {"source": "agent", "source_session": self.id or None, **fields}
        body = {name: value for name, value in body.items() if value is not None}
        key = body.setdefault("idempotency_key", str(uuid.uuid4()))
        self.mailbox.sent()  # Beforehand, as an answer to the message can overtake the hub's.
        try:
            return await self.link.call(lambda it: route(it, body))
        except HubError as error:
            if not error.uncertain:
                raise
            raise HubError(
                f"unconfirmed, so it may have been stored: {error}. Sending it again with "
                f"idempotency_key {key} within 72 h is safe: it is then delivered once.",
                status=error.status,
                body=error.body,
                uncertain=True,
            ) from error

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _stall(self, problem: str) -> None:
        if problem != self._problem:
            self._problem = problem
            self._announce()

    async def _receive_when_possible(self, session_id: str) -> None:
        while True:
            try:
                await self._receive(session_id)
            except EnvoyError as error:
                self.off = str(error) if isinstance(error, EnvoyOff) else None
                self.off_by_mistake = isinstance(error, EnvoyOff) and error.by_mistake
                if not self.off and str(error) != self._problem:
                    log.warning("%s", error)
                self._stall(str(error))
            except Exception:  # All that is unsettled is stored, so starting again loses nothing.
                log.exception("receiving stopped over a fault, and will start again")
                self._stall("receiving stopped over a fault; the server's log has more")
            self._retry.clear()
            await wait_at_most(self._retry, RETRY_SECONDS * (6 if self.off else 1))

    async def _receive(self, session_id: str) -> None:
        deployment = await self.link.deployment()
        if deployment.inbound_off:
            deployment = await self.link.deployment(failed=deployment)
        if deployment.inbound_off:
            raise EnvoyOff(deployment.inbound_off)
        self.off = None
        if not session_id:
            raise EnvoyError(NO_ID)
        subjects.check_subject(subjects.inbox(session_id))
        env, taken = self.profile.env, f"another process is receiving the mail of {session_id}"
        async with ownership.owning(env, session_id, lambda: self._stall(taken)):
            data_dir = self.profile.data_dir
            await anyio.to_thread.run_sync(housekeeping.inherit, data_dir, abandon_on_cancel=True)
            await anyio.lowlevel.checkpoint_if_cancelled()  # The id may have changed again.
            store, spool = StateStore(data_dir, session_id), Spool.of(env, session_id)
            store.load()
            with closing(store), closing(spool):
                await self._serve(self._begin(session_id, store, spool))

    def _begin(self, session_id: str, store: StateStore, spool: Spool) -> Connection:
        same_file = False
        if self._last:
            old, old_spool = self._last
            if old.id == session_id:
                old_spool.close()
                same_file = spool.file.exists = old_spool.file.exists
            else:
                store.state.succeed(old.store.state, old.id)
                store.fold()
                same_file = old_spool.file.move_to(spool.file)
        connection = Connection(session_id, self._shared, store)
        self._last, self.connection, self._problem = (connection, spool), connection, None
        self.mailbox.open(store, spool, same_file=same_file)
        return connection

    async def _serve(self, connection: Connection) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(connection.run)
                await connection.attempted.wait()
                self._announce()
                await connection.registered.wait()
                self._announce()
                await anyio.to_thread.run_sync(self._tidy, abandon_on_cancel=True)
        finally:
            self.mailbox.close()
            if self.connection is connection:
                self.connection = None
                await connection.leave()
            elif connection.registry.tried:
                self._shared.left.append(connection.id)

    def _tidy(self) -> None:
        in_use = ownership.sweep(self.profile.env)
        housekeeping.prune(self.profile.data_dir, in_use)
        expire_abandoned(self.profile.env, in_use)
