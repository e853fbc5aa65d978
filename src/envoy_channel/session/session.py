"""An Envoy session, as a host program sees it: an id, a mailbox, and ways to send."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from time import monotonic

import anyio
import anyio.to_thread

from envoy_channel.delivery.state import State
from envoy_channel.errors import EnvoyError
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Exchange, Json
from envoy_channel.protocol.listener import Listener, ListenerError
from envoy_channel.session import housekeeping, ownership
from envoy_channel.session.clock import wait_at_most
from envoy_channel.session.link import EnvoyOff, Link
from envoy_channel.session.mailbox import Mailbox
from envoy_channel.session.profile import Presence, Profile
from envoy_channel.session.roles import Roles
from envoy_channel.session.spool import Spool, expire_abandoned
from envoy_channel.session.store import Store
from envoy_channel.session.tenure import Predecessor, Shared, Tenure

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
        self.link = Link(env)
        self.mailbox = Mailbox(paced=paced)
        self.roles = Roles(self.link, data_dir, session_id)
        self.off: str | None = None
        """Why the settings allow no inbound messages."""
        self.tenure: Tenure | None = None
        """None while nothing is received; `problem` says why."""
        self._shared = Shared(self.profile, self.link, self.mailbox, self.roles)
        self.recent = self._shared.recent
        """The envelopes of the latest arrivals, newest first."""
        self._problem: str | None = None
        self._changed, self._retry = asyncio.Event(), asyncio.Event()
        self._scope = anyio.CancelScope()
        self._cleared = False
        self._carried: tuple[State, Spool] | None = None

    @property
    def problem(self) -> str | None:
        return self.tenure.problem if self.tenure else self._problem

    async def run(self) -> None:
        """Until cancelled, and gone within 2 s of that. Whatever is wrong, it keeps trying."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.mailbox.run)
                while True:
                    with anyio.CancelScope() as self._scope:
                        await self._receive_when_possible(self.id)
                    if not self._cleared:
                        self.mailbox.empty()
        finally:
            with anyio.move_on_after(0.2, shield=True):
                await self.link.http.aclose()

    async def switch(self, session_id: str, *, cleared: bool) -> None:
        """Go on under another id. After /clear, pending mail, topics and the role come along."""
        if session_id == self.id:
            return
        log.warning("session id changed %s -> %s", self.id or "(none)", session_id)
        self._cleared = cleared and (self._cleared or not self._scope.cancel_called)
        self.id, self.tenure, self._problem = session_id, None, None
        self.roles.switch(session_id, cleared=cleared)
        if not cleared:
            self.mailbox.empty()
        self._scope.cancel()

    def set_title(self, title: str) -> None:
        if title != self.profile.title:
            self.profile.title = title
            if self.tenure:
                self.tenure.register_soon()

    def set_presence(self, presence: Presence) -> None:
        before, self.profile.presence = self.profile.presence, presence
        if self.tenure and presence.capabilities != before.capabilities:
            self.tenure.register_soon()
        elif self.tenure and presence != before:
            self.tenure.report_soon()

    async def wait_registered(self) -> None:
        while not (self.tenure and self.tenure.registered.is_set()):
            await self._changed.wait()

    async def wait_off(self) -> str:
        """Returns `off` once it is set."""
        while self.off is None:
            await self._changed.wait()
        return self.off

    async def started(self) -> Tenure | None:
        """Wait out start-up, however it ends. Raises if Envoy is off altogether."""
        await self.link.deployment()
        with anyio.move_on_after(START_SECONDS):
            if self.tenure is None and self.off:  # The settings may have been mended.
                self._problem = None
                self._retry.set()
            while not (self.tenure.attempted.is_set() if self.tenure else self._problem):
                await self._changed.wait()
        return self.tenure

    async def receiving(self) -> Tenure:
        if tenure := await self.started():
            return tenure
        raise EnvoyError(f"inbound messages are off for this session: {self.problem}")

    async def send(self, target: str, message: str, **fields: object) -> Json:
        """Returns the listener's answer. `fields` that are None are left out."""
        answer = await self._post(Listener.send, target_session=target, message=message, **fields)
        self.mailbox.loops.sent(str(answer.get("recipient") or target), monotonic())
        return answer

    async def publish(self, topic: str, message: str, **fields: object) -> Json:
        subjects.check_subject(topic)
        answer = await self._post(Listener.publish, topic=topic, message=message, **fields)
        if isinstance(holder := answer.get("holder"), str):
            self.mailbox.loops.sent(holder, monotonic())
        return answer

    async def _post(
        self, route: Callable[[Listener, Json], Exchange[Json]], **fields: object
    ) -> Json:
        await self.started()  # The listener names the sender from its registration.
        body: Json = {"source": "agent", "source_session": self.id or None, **fields}
        body = {name: value for name, value in body.items() if value is not None}
        key = body.setdefault("idempotency_key", str(uuid.uuid4()))
        try:
            return await self.link.call(lambda it: route(it, body))
        except ListenerError as error:
            if not error.uncertain:
                raise
            raise ListenerError(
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
                if not self.off and str(error) != self._problem:
                    log.warning("%s", error)
                self._stall(str(error))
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
            raise EnvoyError("the session has no id; set ENVOY_SESSION_ID outside Claude Code")
        subjects.check_subject(subjects.inbox(session_id))
        env, taken = self.profile.env, f"another process is receiving the mail of {session_id}"
        async with ownership.owning(env, session_id, lambda: self._stall(taken)):
            housekeeping.inherit(self.profile.data_dir)
            store, spool = Store(self.profile.data_dir, session_id), Spool.of(env, session_id)
            store.load()
            self._carry_into(store, spool)
            with closing(store), closing(spool):
                await self._serve(Tenure(session_id, self._shared, store), spool)

    async def _serve(self, tenure: Tenure, spool: Spool) -> None:
        self.tenure, self._problem = tenure, None
        self.mailbox.open(tenure.store, spool)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(tenure.run)
                await tenure.attempted.wait()
                self._announce()
                await tenure.registered.wait()
                self._announce()
                await anyio.to_thread.run_sync(self._tidy, tenure.id, abandon_on_cancel=True)
        finally:
            self.mailbox.close()
            state = tenure.store.state
            if self.tenure is tenure:
                self.tenure = None
                await self._leave(tenure)
            elif tenure.registry.tried or self._cleared:
                shown_to = state.resume.offer(state.cursors.point)
                self._shared.predecessors.append(Predecessor(tenure.id, self._cleared, shown_to))
            self._carried = (state, spool)

    async def _leave(self, tenure: Tenure) -> None:
        with anyio.move_on_after(1, shield=True), suppress(EnvoyError):
            if tenure.registry.tried:
                await tenure.registry.deregister(tenure.id, revive=False)

    def _carry_into(self, store: Store, spool: Spool) -> None:
        carried, self._carried = self._carried, None
        if carried and self._cleared:
            store.state.succeed(carried[0])
            store.fold()
            carried[1].move_to(spool)

    def _tidy(self, session_id: str) -> None:
        housekeeping.prune(self.profile.data_dir, session_id)
        expire_abandoned(self.profile.env, ownership.sweep(self.profile.env))
