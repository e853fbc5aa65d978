"""An Envoy session, as a host program sees it: an id, a mailbox, and ways to send."""

import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NoReturn, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

from envoy_channel.net.servers import EnvoyOff
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Exchange
from envoy_channel.protocol.hub_api import NO_ID, HubApi, HubError, message_body
from envoy_channel.protocol.records import Origin, Published, Sent
from envoy_channel.session.connection import Connection
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.mailbox.mailbox import Mailbox
from envoy_channel.session.mailbox.spool import Spool, expire_abandoned
from envoy_channel.session.parts import SessionParts, Withdraw
from envoy_channel.session.profile import Presence, Profile
from envoy_channel.session.registration import HubFeatures
from envoy_channel.session.roles import HeldRole
from envoy_channel.session.state import housekeeping
from envoy_channel.session.state.housekeeping import OwnerLock
from envoy_channel.session.state.store import SessionState
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag, background

log = logging.getLogger(__name__)

START_SECONDS = 12.0
"""How long a call made during start-up waits for the first registration."""
RETRY_SECONDS = 5.0
OWNER_SECONDS = 0.25
MEND_SECONDS = 2.0
"""How often it looks whether its files have been deleted."""

Answer = TypeVar("Answer")


class Session:
    """One conversation's place on the hub. It owns the id, and the connection for that id.

    The host tells it what changes (`switch`, the `set_` methods, `turn_ended`), a route takes mail
    from `mailbox`, and tools send through it. An empty id receives nothing until `switch`.
    """

    def __init__(
        self,
        env: Mapping[str, str],
        *,
        session_id: str,
        title: str,
        directory: str,
        data_dir: str,
        paced: bool = True,
        given: bool = False,
        withdraw: Withdraw | None = None,
        program: str = "claude-code",
    ) -> None:
        """`paced` turns on the brakes. `given` is as for `set_title`."""
        self.id = session_id
        name = title if given else ""
        self.profile = Profile(env, title, directory, data_dir, name=name, program=program)
        self.link = HubClient(env)
        self.mailbox = Mailbox(paced=paced)
        self.roles = HeldRole(self.link, data_dir, session_id)
        self.off: str | None = None
        """Why the settings allow no inbound messages."""
        self.off_by_mistake = False
        self.connection: Connection | None = None
        """None while nothing is received; `problem` says why."""
        self._parts = SessionParts(self.profile, self.link, self.mailbox, self.roles, withdraw)
        self.recent = self._parts.recent
        self._problem: str | None = None
        self._changed = anyio.Event()
        self._retry = Flag()
        self._scope = anyio.CancelScope()
        self._last: tuple[Connection, Spool] | None = None
        """Whose mail the mailbox has: the present id's, or that of the id before a /clear."""

    @property
    def problem(self) -> str | None:
        return self.connection.problem if self.connection else self._problem

    @property
    def name(self) -> str:
        """What others write to reach it. Empty until our hub has said, and on any other."""
        return self.connection.name if self.connection else ""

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

    # What the host says.

    async def switch(self, session_id: str, *, cleared: bool) -> None:
        """Go on under another id. After /clear, pending mail, topics and the role come along."""
        if session_id == self.id:
            return
        log.warning("session id changed %s -> %s", self.id or "(none)", session_id)
        self.id = session_id
        self.connection = None
        self._problem = None
        self.roles.switch(session_id, cleared=cleared)
        if self._last:
            self._last[0].retire(cleared=cleared)
        if not cleared:
            self._last = None
            self.mailbox.empty()
            self._parts.promises.clear()
        self._scope.cancel()

    def set_title(self, title: str, *, given: bool = False, host_name: str = "") -> None:
        """A title that was `given` by a person is the session's name too.

        `host_name` is the name that the host has made up for it, if any.
        """
        profile = self.profile
        name = title if given else ""
        if (title, name, host_name) != (profile.title, profile.name, profile.host_name):
            profile.title = title
            profile.name = name
            profile.host_name = host_name
            self._register_soon()

    def set_folder(self, path: str) -> None:
        """Where it is working now. Its project stays the one that it started in."""
        if path != (self.profile.folder or self.profile.directory):
            self.profile.folder = path
            self._register_soon()

    def set_presence(self, presence: Presence) -> None:
        before = self.profile.presence
        self.profile.presence = presence
        if presence.capabilities != before.capabilities:
            self._register_soon()
        elif self.connection and presence != before:
            self.connection.report_soon()

    def turn_ended(self, last_words: str | None) -> None:
        """Call it once the batches that the turn read are confirmed. None: it was cut short."""
        self._parts.promises.turn_ended(last_words, self.mailbox.statistics().prompts)
        if self.profile.has_changed_branch:
            self._register_soon()
        if self.connection:
            self.connection.report_soon()

    def _register_soon(self) -> None:
        if self.connection:
            self.connection.register_soon()

    # Waiting for the start.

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
        if self.connection and self.connection.attempted.is_set():
            return self.connection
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

    async def features(self) -> HubFeatures:
        """What the server can do. A session that has not registered has to ask."""
        connection = await self.started()
        if connection and connection.registered.is_set():
            return connection.features
        try:
            health = await self.link.call(HubApi.health)
        except HubError:  # The call that wanted to know will meet the same, and say so.
            return HubFeatures(2 if self.link.local else 0)
        return HubFeatures(health.get("hub", {}).get("version", 0))

    # Sending. The `fields` are those of a `MessageRequest`; any that is None is left out.

    async def send(self, target: str | None, message: str, **fields: object) -> Sent:
        """With no `target`, our hub sends it to the sender of `in_reply_to`."""
        return await self._post(HubApi.send, target_session=target, message=message, **fields)

    async def send_to_several(self, to: list[str], message: str, **fields: object) -> list[Sent]:
        return await self._post(HubApi.send_to_several, to=to, message=message, **fields)

    async def publish(self, topic: str, message: str, **fields: object) -> Published:
        subjects.check_subject(topic)
        return await self._post(HubApi.publish, topic=topic, message=message, **fields)

    async def _post(
        self, route: Callable[[HubApi, Any], Exchange[Answer]], message: str, **fields: object
    ) -> Answer:
        await self.started()  # The hub names the sender from its registration.
        origin = Origin(source="agent")
        if self.id:
            origin["source_session"] = self.id
        request = message_body(origin, message, **fields)
        key = request["idempotency_key"]
        self.mailbox.sent()  # Beforehand, as an answer to the message can overtake the hub's.
        try:
            return await self.link.call(lambda hub: route(hub, request))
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

    # Receiving, under one id after another.

    def _announce(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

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
            await self._retry.wait_at_most(RETRY_SECONDS * (6 if self.off else 1))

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
        data_dir = self.profile.data_dir
        with closing(OwnerLock.of(self.profile.env, session_id)) as lock:
            await self._wait_for_ownership(lock, session_id)
            await anyio.to_thread.run_sync(housekeeping.inherit, data_dir, abandon_on_cancel=True)
            await anyio.lowlevel.checkpoint_if_cancelled()  # The id may have changed again.
            state = SessionState.load(data_dir, session_id)
            with closing(state), closing(Spool.of(self.profile.env, session_id)) as spool:
                await self._serve(self._connect(session_id, state, spool), lock, spool)

    async def _wait_for_ownership(self, lock: OwnerLock, session_id: str) -> None:
        if not lock.acquire():
            await anyio.sleep(0.02)  # Another session's housekeeping holds a lock for a moment.
        while not lock.acquire():
            self._stall(_taken(session_id))
            await anyio.sleep(OWNER_SECONDS)

    def _connect(self, session_id: str, state: SessionState, spool: Spool) -> Connection:
        same_file = False
        if self._last:
            old, old_spool = self._last
            if old.id != session_id:
                state.succeed(old.state, old.id)
            same_file = spool.file.take_over(old_spool.file)
        self.connection = Connection(session_id, self._parts, state)
        self._last = (self.connection, spool)
        self._problem = None
        self.mailbox.open(state, spool, same_file=same_file)
        return self.connection

    async def _serve(self, connection: Connection, lock: OwnerLock, spool: Spool) -> None:
        try:
            async with background() as tasks:
                tasks.start_soon(connection.run)
                tasks.start_soon(self._see_start, connection)
                await self._keep_files(connection, lock, spool)
        finally:
            self.mailbox.close()
            replaced = self.connection is not connection
            if not replaced:
                self.connection = None
            await connection.leave(replaced=replaced)

    async def _see_start(self, connection: Connection) -> None:
        await connection.attempted.wait()
        self._announce()
        await connection.registered.wait()
        self._announce()
        await anyio.to_thread.run_sync(self._tidy, abandon_on_cancel=True)

    async def _keep_files(self, connection: Connection, lock: OwnerLock, spool: Spool) -> NoReturn:
        """Write again what is deleted under a running session, so that a restart finds it."""
        while True:
            await anyio.sleep(MEND_SECONDS)
            if not lock.acquire():
                raise EnvoyError(_taken(connection.id))
            connection.state.mend()
            spool.file.mend()
            self.roles.mend()

    def _tidy(self) -> None:
        in_use = housekeeping.sweep_owners(self.profile.env)
        housekeeping.prune(self.profile.data_dir, in_use)
        expire_abandoned(self.profile.env, in_use)


def _taken(session_id: str) -> str:
    return f"another process is receiving the mail of {session_id}"
