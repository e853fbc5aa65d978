"""One running Claude Code: messages go in at any time, and events and answers come out."""

import asyncio
import importlib
import json
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from envoy_channel.driver import history, permissions, readiness, skills, trust
from envoy_channel.driver.errors import Crashed, DriverError, NotReady
from envoy_channel.driver.options import (
    Options,
    child_environment,
    model_argument,
    session_arguments,
)
from envoy_channel.driver.process import Child
from envoy_channel.driver.records import Answer, Event, Progress
from envoy_channel.driver.sandbox import Sandbox
from envoy_channel.util.text import age

START_SECONDS = 60.0
STOP_SECONDS = 5.0
PULSE_SECONDS = 20.0


@dataclass(frozen=True)
class Sent:
    id: str
    taken: asyncio.Future[bool]
    """True once Claude Code has the message in a turn; False if it never will."""


async def _load_sdk() -> None:
    try:
        await asyncio.to_thread(importlib.import_module, "envoy_channel.driver.sdk")
    except ModuleNotFoundError as error:
        raise NotReady(f"{error}: run `claude-envoy setup --driver`") from error


class RunningClaude:
    """`on_event` is called for everything that happens, in order, and must not block."""

    def __init__(
        self,
        options: Options,
        child: Child,
        on_event: Callable[[Event | Answer], None],
        *,
        sandboxed: bool,
    ) -> None:
        from envoy_channel.driver import sdk, turns

        self._child = child
        self._on_event = on_event
        self._turns = turns.Turns()
        self._transport = sdk.ChildTransport(child)
        self.permissions = permissions.Permissions(options, sandboxed=sandboxed)
        self._client = sdk.client(options, self.permissions, self._transport)
        self._sent: dict[str, asyncio.Future[bool]] = {}
        self._idle = asyncio.Event()
        self._idle.set()
        self._tasks: list[asyncio.Task[None]] = []
        self.alive = True

    @classmethod
    async def start(
        cls,
        options: Options,
        on_event: Callable[[Event | Answer], None],
        *,
        session_id: str,
        identity: str,
        resume: bool = False,
        variables: Mapping[str, str] | None = None,
        sandbox: Sandbox | None = None,
    ) -> Self:
        """Raises `NotReady` or `Crashed`, and then leaves no process."""
        permissions.check_rules(options.allow)
        trust.require(options)
        plugin = skills.build_plugin(options.env, options.checkout or options.folder, options.host)
        arguments = session_arguments(
            options, session_id, resume=resume, plugin=plugin, sandbox=sandbox
        )
        argv = [readiness.find_program(options.env), *arguments]
        env = {**child_environment(options, identity), **(variables or {})}
        child = await Child.start(argv, options.folder, env, mark=session_id)
        try:
            await _load_sdk()  # While Claude Code starts.
            live = cls(options, child, on_event, sandboxed=sandbox is not None)
            await live._ask(live._client.connect(), "start")
        except BaseException:
            await child.end(at_once=True)
            raise
        live._tasks = [asyncio.create_task(live._read()), asyncio.create_task(live._pulse())]
        return live

    @property
    def busy(self) -> bool:
        return self._turns.busy

    @property
    def session_id(self) -> str | None:
        return self._turns.session_id

    def send(self, text: str, pictures: Sequence[str] = (), *, verbatim: bool = False) -> Sent:
        """Start a turn or join the running one. `verbatim` is for text that is not the person's:
        in it, `@path` reads no file and `/name` runs no command."""
        sent = Sent(str(uuid.uuid4()), asyncio.get_running_loop().create_future())
        if not self.alive:
            sent.taken.set_result(False)
            return sent
        self._sent[sent.id] = sent.taken
        self._turns.sent(sent.id)
        self._idle.clear()
        frame = history.user_frame(sent.id, text, pictures, verbatim=verbatim)
        self._child.write(json.dumps(frame) + "\n")
        return sent

    async def stop(self) -> None:
        """End the turn and withdraw what is queued. A child that will not stop is ended."""
        if self.busy:
            self._transport.interrupt()
            try:
                await asyncio.wait_for(self._idle.wait(), STOP_SECONDS)
            except TimeoutError:
                await self.close()

    async def set_model(self, model: str | None) -> None:
        await self._ask(self._client.set_model(model_argument(model)), "change the model")

    async def rewind_files(self, message_id: str) -> None:
        await self._ask(self._client.rewind_files(message_id), "rewind")

    async def close(self) -> None:
        """A turn that is still running ends as `crashed`."""
        reader, pulse = self._tasks
        pulse.cancel()
        await self._child.end(at_once=self.busy)
        await asyncio.shield(reader)

    async def _ask(self, request: Awaitable[Any], purpose: str) -> None:
        """The SDK would wait out its own timeout for a child that has ended."""
        answered = asyncio.ensure_future(request)
        exited = asyncio.create_task(self._child.wait_exited())
        try:
            done, _ = await asyncio.wait(
                (answered, exited), timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            answered.cancel()
            exited.cancel()
            await asyncio.gather(answered, exited, return_exceptions=True)
        if exited in done:
            raise await self._child.crash()
        if not done:
            raise Crashed(f"Claude Code did not {purpose} in {START_SECONDS:g} s")
        if error := answered.exception():
            raise DriverError(f"Claude Code could not {purpose}: {error}") from error

    async def _read(self) -> None:
        from claude_agent_sdk import ClaudeSDKError

        failure: Exception | None = None
        try:
            async for message in self._client.receive_messages():
                self._publish(*self._turns.read(message, time.monotonic()))
            failure = self._transport.failure or await self._child.crash()
        except ClaudeSDKError as error:
            failure = Crashed(f"Claude Code sent something that cannot be read: {error}")
        finally:
            self.alive = False
            self._tasks[1].cancel()
            await self._child.end(at_once=True)
            self._publish(*self._turns.ended(str(failure or "The session was closed.")))
            await self._client.disconnect()

    def _publish(self, *readings: Any) -> None:
        for reading in readings:
            if isinstance(reading, Event | Answer):
                self._report(reading)
            elif not (taken := self._sent.pop(reading.id)).cancelled():
                taken.set_result(reading.taken)
        if self.busy:
            self._idle.clear()
        else:
            self._idle.set()

    def _report(self, event: Event | Answer) -> None:
        try:
            self._on_event(event)
        except Exception as error:  # A display that fails must not cost the turn.
            report = {"message": "the host's event handler failed", "exception": error}
            asyncio.get_running_loop().call_exception_handler(report)

    async def _pulse(self) -> None:
        while True:
            await asyncio.sleep(PULSE_SECONDS)
            if running := self._turns.running_tool(time.monotonic()):
                state = "waits for approval" if self.permissions.waiting else "is still running"
                self._report(Progress(f"{running[0]} {state} ({age(running[1])})"))
