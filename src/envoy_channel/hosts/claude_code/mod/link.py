"""The server's end of the mod: passes each event to its owner, and knows whether the mod lives."""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from envoy_channel.hosts import titles
from envoy_channel.hosts.claude_code.gate import InboundPolicy
from envoy_channel.hosts.claude_code.hook_folder import HookInput
from envoy_channel.hosts.claude_code.mod import command
from envoy_channel.hosts.claude_code.mod.messaging import NativeMessaging
from envoy_channel.hosts.claude_code.mod.route import MOST_VANISHED, ModRoute
from envoy_channel.hosts.claude_code.mod.wire import ModEvent, ModSocket, Orders
from envoy_channel.hosts.claude_code.status import ACTIVITIES
from envoy_channel.hosts.claude_code.watcher import SessionWatcher
from envoy_channel.session import approvals
from envoy_channel.util.tasks import Flag, background

log = logging.getLogger(__name__)

OLDEST_VERSION = (2, 1, 358)
"""The first Claude Code whose mods were seen to do all that the route needs."""
HOLD_SECONDS = 300.0
"""How long a request is kept waiting. Claude Code allows it ten minutes."""
RETURN_SECONDS = 10.0
"""How long the mod may take over its orders before it polls again."""
REDIAL_SECONDS = 1.0
"""How long a mod that has hung up may take to come back, as it does when it is reloaded."""
_FROM_PERSON = ("composer", "bridge")


@dataclass
class _PermissionPrompt:
    """A dialog that is open, or is about to be."""

    shown: anyio.Event = field(default_factory=anyio.Event)
    settled: anyio.Event = field(default_factory=anyio.Event)
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class ModLink:
    """Owns the mod's socket, its poll, and the permission prompts that it has reported."""

    def __init__(self, watcher: SessionWatcher, policy: InboundPolicy) -> None:
        self._watcher = watcher
        self.route = ModRoute(watcher, policy)
        self._messaging = NativeMessaging(watcher, policy)
        self._socket: ModSocket | None = None
        self._socket_changed = Flag()
        self._stepped = Flag()
        self._poll: object = None
        """Stands for the newest open poll, the only one that is given orders."""
        self._expected_until = 0.0
        self._active_at = 0.0
        """When the mod last said something, or was given orders."""
        self._state_changes = -1
        self._unfit = False
        """This Claude Code cannot carry out the orders, so the mod is given no more."""
        self._status_line: str | None = None
        self._prompts: dict[str, _PermissionPrompt] = {}
        self._decisions: dict[str, str] = {}
        """The person's answers that the mod has yet to collect, by prompt."""
        self._handlers: dict[str, Callable[[ModEvent], Awaitable[Orders]]] = {
            "hello": self._hello,
            "poll": self._wait_for_orders,
            "hook": self._hook,
            "turn.complete": self._turn_complete,
            "permission": self._permission,
            "command": self._command,
            "send": self._messaging.send,
            "list": self._messaging.list_others,
        }

    @property
    def works(self) -> bool:
        alive = self._poll is not None or time.monotonic() < self._expected_until
        return alive and not self._unfit and self.route.vanished < MOST_VANISHED

    def step(self) -> None:
        """Have the open poll look for what is due, and make the socket again if it was deleted."""
        if self._watcher.identity.suspended and self.works:
            self._expected_until = time.monotonic() + RETURN_SECONDS
        if self.route.activity == "idle":
            self.route.turn.silent_for(time.monotonic() - self._active_at)
        if self._socket and not self._socket.mend():
            self._socket_changed.set()
        self._stepped.set()

    def take_decision(self, prompt_id: str) -> str | None:
        return self._decisions.pop(prompt_id, None)

    async def serve(self) -> None:
        identity = self._watcher.identity
        wanted = identity.env.get("ENVOY_MOD", "").strip() != "0" and identity.launch.as_plugin
        async with anyio.create_task_group() as self._tasks:
            while wanted and identity.claude:
                try:
                    self._socket = ModSocket(identity.env, identity.folder, identity.claude.pid)
                except OSError as error:
                    log.warning("the mod cannot reach the server, so hooks carry mail: %s", error)
                    await anyio.sleep(30)
                    continue
                self._socket_changed.clear()
                try:
                    async with background() as serving:
                        serving.start_soon(self._socket.serve, self._answer)
                        await self._socket_changed.wait()
                finally:
                    self._socket.close()

    async def _answer(self, event: ModEvent) -> Orders:
        if event.agent_id:
            return {}
        if event.event != "hello" and not event.unwritten:
            self.route.heard_from_mod()
        self._active_at = time.monotonic()
        # Requests can overtake each other.
        if event.event == "hello" or event.changes > self._state_changes:
            self._state_changes = event.changes
            self._set_status(event.status)
            self._watcher.identity.mode_is(event.mode)
        handler = self._handlers.get(event.event)
        orders = await handler(event) if handler else self._observe(event)
        self._active_at = time.monotonic()
        if event.event != "poll":
            self._watcher.look_again()
        return orders

    def _observe(self, event: ModEvent) -> Orders:
        route = self.route
        match event.event:
            case "prompt":
                by_person = event.origin in _FROM_PERSON
                return route.prompt_submitted(by_person=by_person, during_turn=event.during_turn)
            case "entered":
                route.prompt_entered(dropped=event.dropped)
            case "input" if event.origin in _FROM_PERSON:
                route.turn.person_acted()
            case "turn.start":
                route.turn_started(event.id)
                self._watcher.identity.turn_started()
            case "end":
                route.turn.conversation_ended(time.time())
            case "failed":
                log.warning("the mod has failed, so hooks carry the mail: %s", event.reason)
                self._unfit = True
                route.stand_down()
        return {}

    async def _hello(self, event: ModEvent) -> Orders:
        version = tuple(int(number) for number in re.findall(r"\d+", event.version)[:3])
        self._unfit |= version < OLDEST_VERSION
        self._status_line = None
        self.route.mod_started(running=event.status in ("busy", "waiting"))
        await self._watcher.hear(HookInput.of(event.hook))
        return {}

    async def _wait_for_orders(self, event: ModEvent) -> Orders:
        await self.route.settle(event.found or {}, responded=False)
        this_poll = object()
        self._poll = this_poll
        self._watcher.look_again()
        patience = REDIAL_SECONDS
        orders: Orders = {}
        try:
            with anyio.move_on_after(HOLD_SECONDS):
                while self._poll is this_poll and not (orders := self._due()):
                    self._stepped.clear()
                    await self._stepped.wait()
            patience = RETURN_SECONDS
            return orders
        finally:
            if self._poll is this_poll:
                self._poll = None
                self._expected_until = time.monotonic() + patience

    def _due(self) -> Orders:
        if self._unfit or self._watcher.identity.suspended:
            return {}
        orders = self.route.wake_orders()
        if self.route.look_is_due():
            orders["find"] = self.route.tokens()
        outage = self._watcher.outage
        status = f"no mail can come: {outage}" if outage else self.route.attention() or ""
        if status != self._status_line:
            self._status_line = status
            orders["status"] = titles.excerpt(status)
        return orders

    async def _hook(self, event: ModEvent) -> Orders:
        # The mod tells the mode as it changes, and by its `prompt` event whose prompt this is.
        heard = HookInput.of(event.hook)._replace(automatic=True, permission_mode="")
        if not await self._watcher.hear(heard):
            return {}
        if heard.event == "PostToolBatch":
            return await self._look(event, responded=True) or self.route.tools_finished()
        if heard.source == "compact":
            self.route.compacted()
        elif heard.event == "SessionStart":
            self.route.turn.conversation_began()
        return {}

    async def _turn_complete(self, event: ModEvent) -> Orders:
        answered = event.reason == "answer"
        is_latest = self.route.turn.id in ("", event.id)
        if orders := await self._look(event, responded=answered and is_latest):
            return orders
        if is_latest:
            self.route.turn_ended(event.reason)
        if is_latest and self.route.carrying:
            self._watcher.session.turn_ended(event.text if answered else None)
        return {}

    async def _look(self, event: ModEvent, *, responded: bool) -> Orders:
        """Settle what is out, or else return the orders that will bring the evidence."""
        if event.found is None and self.route.tokens():
            return {"find": self.route.tokens()}
        await self.route.settle(event.found or {}, responded=responded)
        return {}

    async def _command(self, event: ModEvent) -> Orders:
        if event.origin not in _FROM_PERSON:
            return {}
        return {"result": await command.run(self._watcher.session, event.text, event.connection)}

    def _set_status(self, status: str) -> None:
        before = self.route.activity
        self.route.activity = ACTIVITIES.get(status, "idle")
        for prompt in self._prompts.values():
            if status == "waiting":
                prompt.shown.set()
            elif before == "dialog" or status == "idle":
                prompt.scope.cancel()

    async def _permission(self, event: ModEvent) -> Orders:
        if event.id not in self._prompts:
            self._prompts[event.id] = _PermissionPrompt()
            self._tasks.start_soon(self._ask_elsewhere, event, self._prompts[event.id])
        prompt = self._prompts[event.id]
        try:
            with anyio.move_on_after(HOLD_SECONDS):
                await prompt.settled.wait()
        except anyio.get_cancelled_exc_class():  # Nobody is left to carry out an answer.
            self._prompts.pop(event.id).scope.cancel()
            raise
        if not prompt.settled.is_set():
            return {"again": True}
        del self._prompts[event.id]
        return {"decided": event.id in self._decisions}

    async def _ask_elsewhere(self, event: ModEvent, prompt: _PermissionPrompt) -> None:
        """List the prompt for as long as its dialog is open."""
        with prompt.scope:
            if self.route.activity != "dialog":
                await prompt.shown.wait()
            decision = await approvals.ask(
                self._watcher.session,
                tool=event.tool,
                tool_input=event.tool_input,
                started_by_mail=self.route.turn.started_by_mail,
            )
            if decision:
                self._decisions[event.id] = decision
        prompt.settled.set()
