"""One running Claude Code: messages go in at any time, and events and answers come out."""

import contextlib
import importlib
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus

from envoy_channel.driver import history, permissions, readiness, skills, trust
from envoy_channel.driver.errors import Crashed, DriverError, NotReady
from envoy_channel.driver.options import (
    Options,
    child_environment,
    model_argument,
    session_arguments,
)
from envoy_channel.driver.process import Child, open_child
from envoy_channel.driver.records import Answer, Event, Progress, Step
from envoy_channel.driver.sandbox import Sandbox
from envoy_channel.util.tasks import Flag, background
from envoy_channel.util.text import age

START_SECONDS = 60.0
STOP_SECONDS = 5.0
PULSE_SECONDS = 20.0


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    """What a task or a conversation adds to the host's `Options` for one start."""

    session_id: str
    identity: str
    """The Envoy session that its commands act as."""
    resume: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)
    sandbox: Sandbox | None = None


class Submission:
    """A message or a tool's result, written to Claude Code, which may yet withdraw it or die.

    First it is taken into the conversation, which Claude Code echoes. It has been read only once
    the model replies after that: the request that carries it may fail.
    """

    def __init__(
        self,
        on_settled: Callable[["Submission"], None] | None,
        on_read: Callable[[], object] | None,
    ) -> None:
        self.id = str(uuid.uuid4())
        self.taken = False
        self._read = False
        self._on_settled = on_settled
        self._on_read = on_read
        self._over = anyio.Event()

    async def wait_read(self) -> bool:
        """True once the model has been given it; False if this process never will."""
        await self._over.wait()
        return self._read

    def settle(self, *, taken: bool) -> None:
        self.taken = taken
        if not taken:
            self._over.set()
        if self._on_settled:
            self._on_settled(self)

    def finish(self, *, read: bool) -> None:
        self._read = read
        self._over.set()
        if read and self._on_read:
            self._on_read()


async def start(
    tasks: TaskGroup,
    options: Options,
    launch: StartOptions,
    on_event: Callable[[Event | Answer], None],
) -> "RunningClaude":
    """Start Claude Code in `tasks`, whose cancellation stops and closes it.

    `on_event` is called for everything that happens, in order, and must not block. Raises
    `NotReady` or `Crashed`, and then leaves no process.
    """
    permissions.check_rules(options.allow)
    trust.require(options)
    plugin = skills.build_plugin(options.env, options.checkout or options.folder, options.host)
    arguments = session_arguments(
        options, launch.session_id, resume=launch.resume, plugin=plugin, sandbox=launch.sandbox
    )
    argv = [readiness.find_program(options.env), *arguments]
    env = {**child_environment(options, launch.identity), **launch.variables}

    async def serve(task_status: TaskStatus[RunningClaude]) -> None:
        async with open_child(argv, options.folder, env, mark=launch.session_id) as child:
            await _load_sdk()  # While Claude Code starts.
            claude = RunningClaude(options, launch, child, on_event)
            await claude.run(task_status)

    started: RunningClaude = await tasks.start(serve)
    return started


@contextlib.contextmanager
def _host_code() -> Iterator[None]:
    """A display or a disk that fails in a callback must not cost the turn."""
    try:
        yield
    except Exception:
        logging.getLogger(__name__).exception("the host's event handler failed")


async def _load_sdk() -> None:
    load = partial(importlib.import_module, "envoy_channel.driver.sdk")
    try:
        await anyio.to_thread.run_sync(load, abandon_on_cancel=True)
    except ModuleNotFoundError as error:
        raise NotReady(f"{error}: run `claude-envoy setup --driver`") from error


class RunningClaude:
    """Owns one Claude Code process, from its handshake to its end. `start` makes one."""

    def __init__(
        self,
        options: Options,
        launch: StartOptions,
        child: Child,
        on_event: Callable[[Event | Answer], None],
    ) -> None:
        from envoy_channel.driver import sdk, turns

        self._child = child
        self._on_event = on_event
        self._turns = turns.TurnReader()
        self._transport = sdk.ChildTransport(child)
        self.permissions = permissions.Permissions(options, sandboxed=launch.sandbox is not None)
        self._client = sdk.client(
            options, self.permissions, self._transport, self._follow_result, resumed=launch.resume
        )
        self._submissions: dict[str, Submission] = {}
        self._results: dict[str, Submission] = {}
        """Those of the host's tools that Claude Code has yet to echo, by call."""
        self._unread: list[Submission] = []
        self._idle = Flag()
        self._idle.set()
        self._ended = anyio.Event()
        self.alive = True

    async def run(self, task_status: TaskStatus["RunningClaude"]) -> None:
        """Until the process has ended."""
        await self._request(self._client.connect, "start")
        try:
            async with background() as tasks:
                tasks.start_soon(self._read)
                tasks.start_soon(self._report_progress)
                task_status.started(self)
                try:
                    await self._ended.wait()
                finally:
                    with anyio.CancelScope(shield=True):
                        await self.stop()
                        await self.close()
        finally:
            with anyio.CancelScope(shield=True):
                await self._client.disconnect()

    @property
    def busy(self) -> bool:
        return self._turns.busy

    @property
    def session_id(self) -> str | None:
        return self._turns.session_id

    def send(
        self,
        text: str,
        pictures: Sequence[str] = (),
        *,
        verbatim: bool = False,
        on_settled: Callable[[Submission], None] | None = None,
        on_read: Callable[[], object] | None = None,
    ) -> Submission:
        """Start a turn or join the running one.

        `verbatim` is for text that is not the person's: in it, `@path` reads no file and `/name`
        runs no command.
        """
        submission = Submission(on_settled, on_read)
        if not self.alive:
            submission.settle(taken=False)
            return submission
        self._submissions[submission.id] = submission
        self._turns.sent(submission.id)
        self._idle.clear()
        self._child.send(history.user_frame(submission.id, text, pictures, verbatim=verbatim))
        return submission

    async def stop(self) -> None:
        """End the turn and withdraw what is queued. A child that will not stop is ended."""
        if self.busy:
            self._transport.interrupt()
            with anyio.move_on_after(STOP_SECONDS) as patience:
                await self._idle.wait()
            if patience.cancelled_caught:
                await self.close()

    async def set_model(self, model: str | None) -> None:
        change = partial(self._client.set_model, model_argument(model))
        await self._request(change, "change the model")

    async def rewind_files(self, message_id: str) -> None:
        await self._request(partial(self._client.rewind_files, message_id), "rewind")

    async def close(self) -> None:
        """A turn that is still running ends as `crashed`."""
        await self._child.end(at_once=self.busy)
        await self._ended.wait()

    async def _request(self, call: Callable[[], Awaitable[Any]], purpose: str) -> None:
        """Make a control request. The SDK would wait out its timeout for a child that has ended."""

        async def give_up_on_exit() -> None:
            await self._child.wait_exited()
            waiting.cancel()

        try:
            with anyio.move_on_after(START_SECONDS) as waiting:
                async with background() as tasks:
                    tasks.start_soon(give_up_on_exit)
                    await call()
                    return
        except Exception as error:
            if not self._child.has_exited:
                raise DriverError(f"Claude Code could not {purpose}: {error}") from error
        if self._child.has_exited:
            raise await self._child.crash()
        raise Crashed(f"Claude Code did not {purpose} in {START_SECONDS:g} s")

    async def _read(self) -> None:
        from claude_agent_sdk import ClaudeSDKError

        why = "The session was closed."
        # Shielded, as a turn that is being stopped still reports its cost. It ends with the child.
        with anyio.CancelScope(shield=True):
            try:
                async for message in self._client.receive_messages():
                    before = self.session_id
                    self._publish(*self._turns.read(message, time.monotonic()))
                    if before not in (None, self.session_id):  # `/clear` has dropped them.
                        self._finish_unread(read=False)
                    elif self._turns.note_reply(message):
                        self._finish_unread(read=True)
                why = str(self._transport.failure or await self._child.crash())
            except ClaudeSDKError as error:
                why = f"Claude Code sent something that cannot be read: {error}"
            finally:
                self.alive = False
                await self._child.end(at_once=True)
                self._ended.set()
                self._publish(*self._turns.ended(why))
                self._drop_results()
                self._finish_unread(read=False)

    def _follow_result(self, call_id: str) -> Callable[[], Awaitable[bool]]:
        result = Submission(None, None)
        self._results[call_id] = result
        return result.wait_read

    def _take_result(self, step: Step) -> None:
        result = self._results.pop(step.id, None)
        if result and step.is_error:  # As when the call was interrupted.
            result.settle(taken=False)
        elif result:
            self._unread.append(result)

    def _drop_results(self) -> None:
        while self._results:
            self._results.popitem()[1].settle(taken=False)

    def _finish_unread(self, *, read: bool) -> None:
        while self._unread:
            with _host_code():
                self._unread.pop(0).finish(read=read)

    def _publish(self, *readings: Any) -> None:
        for reading in readings:
            if isinstance(reading, Step):
                self._take_result(reading)
            elif isinstance(reading, Answer):
                self._drop_results()
            if isinstance(reading, Event | Answer):
                self._report(reading)
            else:
                submission = self._submissions.pop(reading.id)
                if reading.taken:
                    self._unread.append(submission)
                with _host_code():
                    submission.settle(taken=reading.taken)
        if self.busy:
            self._idle.clear()
        else:
            self._idle.set()

    def _report(self, event: Event | Answer) -> None:
        with _host_code():
            self._on_event(event)

    async def _report_progress(self) -> None:
        while True:
            await anyio.sleep(PULSE_SECONDS)
            running = self._turns.running_tool(time.monotonic())
            if running:
                tool, seconds = running
                state = "waits for approval" if self.permissions.waiting else "is still running"
                self._report(Progress(f"{tool} {state} ({age(seconds)})"))
