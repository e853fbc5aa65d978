"""A phase worker: joins its claim, ops and reminder to the session, the daemon and the bridge."""

from collections.abc import Mapping
from functools import partial

import anyio

from envoy_channel.hosts.legion import environment, notices
from envoy_channel.hosts.legion.boot import Boot, PaneLost
from envoy_channel.hosts.legion.bridge import BridgeInbox
from envoy_channel.hosts.legion.claim import Claim
from envoy_channel.hosts.legion.daemon import Daemon
from envoy_channel.hosts.legion.log import log
from envoy_channel.hosts.legion.ops import Ops, latest_handoff
from envoy_channel.hosts.legion.reminder import Reminder
from envoy_channel.hosts.legion.stall import Stall
from envoy_channel.hosts.legion.stall_file import StallFile
from envoy_channel.hosts.legion.workspace import Workspace
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session
from envoy_channel.util.errors import EnvoyError

RECORD_CHECK_SECONDS = 5.0


class Worker:
    """Owns a pane's claim and reminder. Raises `EnvoyError` if the launch lacks something."""

    def __init__(self, env: Mapping[str, str], session: Session, inbox: BridgeInbox | None) -> None:
        launch = environment.read_launch(env)
        if not session.id:
            raise EnvoyError("CLAUDE_CODE_SESSION_ID is not set, and a Legion worker needs it")
        self._env = env
        self._session = session
        self._inbox = inbox
        self._daemon = Daemon(launch.daemon_url)
        self._boot = Boot(launch, session)
        self._ops: Ops | None = None
        self._unclaimed = "it is still registering with Legion's daemon, so try again shortly"
        file = StallFile(launch.config_dir, session.id)
        self.reminder = Reminder(file, environment.read_limits(env), self)

    @property
    def ops(self) -> Ops:
        if self._ops is None:
            raise EnvoyError(f"this session has no Legion claim: {self._unclaimed}")
        return self._ops

    async def run(self) -> str:
        """Returns only if the pane must end, with the reason."""
        try:
            claim = await self._boot.take_claim(self._keep)
        except PaneLost as error:
            self._unclaimed = str(error)
            return str(error)
        except EnvoyError as error:
            self._unclaimed = str(error)
            log.error("could not register: %s", error)
        else:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.reminder.run)
                tasks.start_soon(self._boot.stay_ready, claim)
                await self.reminder.booted(self._recreated_notice(claim))
        while True:
            await anyio.sleep_forever()

    async def own_record(self) -> Json | None:
        exchange = self._daemon.record(self.ops.claim.issue, timeout=RECORD_CHECK_SECONDS)
        return await self._session.link.http.run(exchange)

    async def tell_worker(self, text: str) -> bool:
        if self._inbox:
            await self._inbox.write(text)
        return self._inbox is not None

    async def tell_architect(self, record: Json | None, stall: Stall) -> None:
        project = environment.required(self._env, "LEGION_PROJECT", "[a-z0-9]+")
        topic, message, payload, key = notices.stalled(project, self.ops.claim, record, stall)
        await self._session.publish(topic, message, payload=payload, idempotency_key=key)

    def _keep(self, claim: Claim) -> None:
        self.reminder.watch(claim)
        self._ops = Ops(
            claim=claim,
            daemon=self._daemon,
            http=self._session.link.http,
            workspace=Workspace(self._env),
            latest_handoff=partial(latest_handoff, self._session),
            succeeded=self.reminder.apply,
        )

    def _recreated_notice(self, claim: Claim) -> str | None:
        if self._env.get("LEGION_WORKSPACE_RECREATED") != "true":
            return None
        restored = self._env.get("LEGION_WORKSPACE_RESTORED") == "true"
        return notices.workspace_recreated(claim.issue, restored=restored)
