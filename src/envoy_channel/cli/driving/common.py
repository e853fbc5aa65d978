"""What the three commands share: options from flags, signals, and showing steps."""

import contextlib
import gc
import importlib
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import anyio
import click
from anyio.abc import TaskGroup

from envoy_channel.cli import output
from envoy_channel.cli.driving.keyboard import Keyboard, asking
from envoy_channel.driver import permissions
from envoy_channel.driver.options import Effort, Options
from envoy_channel.driver.records import Approver, Event, Progress, Question, Said, Started
from envoy_channel.util.deferred import import_deferring, open_package
from envoy_channel.util.tasks import background
from envoy_channel.util.text import head, one_line

if TYPE_CHECKING:
    from envoy_channel.protocol.envelope import Envelope
    from envoy_channel.session.session import Session

INTERRUPTED = 130


@dataclass(frozen=True)
class Flags:
    """The options of a command line."""

    model: str | None
    effort: Effort | None
    allow: tuple[str, ...]
    approve: str
    approval_time: float
    issue: str | None
    trust: bool
    max_cost: float | None = None
    max_time: float = 0.0
    as_json: bool = False

    def options(self) -> Options:
        permissions.check_rules(self.allow)
        return Options(
            model=self.model,
            effort=self.effort,
            allow=self.allow,
            approval_seconds=self.approval_time,
            max_cost_usd=self.max_cost,
            trust=self.trust,
        )

    def approver(
        self, session: "Session", title: str, keyboard: Keyboard | None = None
    ) -> Approver | None:
        from envoy_channel.driver import asks

        if self.approve == "terminal":
            here = (keyboard or Keyboard(on_demand=True)).approve
            return partial(asks.ask_here_and_on_hub, session, here)
        if self.approve == "ask":
            return asks.AskApprover(session, title, self.issue, _asked)
        return permissions.allow_all if self.approve == "all" else None


def _asked(ask_id: str, question: Question) -> None:
    progress(f"{asking(question)}\nWaiting for approval: claude-envoy answer {ask_id} allow")


def main(command: Callable[..., Awaitable[int]], *arguments: object) -> None:
    """Run `command`, and exit with its status."""
    # Nearly all that the imports ahead allocate stays in use, so collecting often is wasted work.
    gc.set_threshold(200_000)
    # Imports run in a thread. Each step of starting git or `claude` would wait 5 ms for its turn.
    sys.setswitchinterval(0.0002)
    status = anyio.run(command, *arguments)
    gc.freeze()  # Spares the interpreter a last collection as it exits.
    click.get_current_context().exit(status)


@contextlib.asynccontextmanager
async def until_stopped(
    handled: Callable[[int], bool] = lambda _: False,
) -> AsyncIterator[TaskGroup]:
    """Ctrl-C, SIGTERM or a closed terminal cancels the block, unless the signal is `handled`."""
    # `nohup` has said that a closed terminal is no reason to stop.
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)

    async def watch(signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if not handled(number):
                tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(*numbers) as signals:
        async with background() as tasks:
            tasks.start_soon(watch, signals)
            yield tasks


async def load_libraries(tasks: TaskGroup) -> None:
    """Import the Envoy session, and go on to the Agent SDK in `tasks`.

    Loading these is most of what a command adds to Claude Code's own start.
    """
    await anyio.to_thread.run_sync(_load_session)
    tasks.start_soon(anyio.to_thread.run_sync, _load_sdk)


def _load_session() -> None:
    import pydantic

    # `mcp` has some hundreds of models, and we use a dozen. This is for the whole process, and so
    # not the library's to decide.
    pydantic.BaseModel.model_config["defer_build"] = True
    # Nor does the Agent SDK use what these packages load first: a client, OAuth and an HTTP server.
    open_package("mcp")
    open_package("mcp.server", Server="mcp.server.lowlevel")
    importlib.import_module("envoy_channel.driver.mail")


def _load_sdk() -> None:
    with contextlib.suppress(ImportError):  # The start of Claude Code reports it.
        # Only the SDK's own tool server validates with jsonschema.
        import_deferring("envoy_channel.driver.sdk", "jsonschema")


def progress(text: str) -> None:
    """A terminal that has gone away must not cost the work."""
    with contextlib.suppress(OSError):
        output.note(text)


def show_mail(envelope: "Envelope") -> None:
    from envoy_channel.cards import cards

    summary = head(one_line(envelope.get("payload_summary", "")), 200)
    progress(f"Mail from {cards.address(envelope)}: {summary}")


def show(event: Event) -> None:
    if isinstance(event, Said):
        progress(event.text)
    elif isinstance(event, Started):
        progress(f"  {event.tool.removeprefix('mcp__host__')} {event.argument}".rstrip())
    elif isinstance(event, Progress):
        progress(f"  {event.text}")
    elif event.is_error:
        progress(f"    failed: {head(one_line(event.output), 200)}")
