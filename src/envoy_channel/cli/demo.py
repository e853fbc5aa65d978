"""`claude-envoy demo`: the main job, on a hub that lasts as long as the command."""

import os
import signal
import tempfile
import textwrap
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress

import click

from envoy_channel.cli import output
from envoy_channel.cli.stdio_session import StdioSession
from envoy_channel.environment import broker_program
from envoy_channel.net import local_hub
from envoy_channel.net.blocking import run
from envoy_channel.protocol.hub_api import HubApi
from envoy_channel.util.errors import EnvoyError

PATIENCE = 30.0
IDS = {"builder": "session-1", "reviewer": "session-2"}
# The person's own settings, hub and sessions stay out of it.
_NOT_INHERITED = ("ENVOY_", "DISPATCH_", "NATS_", "LEGION_", "CLAUDE", "XDG_CONFIG_HOME")


@click.command()
def demo() -> None:
    """Show a live message, then one that waits for a killed session.

    It uses a scratch hub and two real servers, and needs no Claude Code.
    """
    broker = broker_program.ensure(os.environ, output.note)
    broker_program.checked_version(broker)
    for ending in (signal.SIGTERM, signal.SIGHUP):  # The hub would outlive us.
        signal.signal(ending, signal.default_int_handler)
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="envoy-demo-"))
        env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        env |= {"HOME": scratch, "XDG_STATE_HOME": scratch, "XDG_CACHE_HOME": scratch}
        env["PATH"] = os.pathsep.join([os.path.dirname(broker), env.get("PATH", os.defpath)])
        cleanup.callback(local_hub.stop, env)
        try:
            _perform(env, scratch, cleanup)
        except EnvoyError:
            with suppress(OSError), open(local_hub.path(env, local_hub.LOG)) as log:
                output.note(f"The scratch hub's log, which is now deleted:\n{log.read()[-2000:]}")
            raise
        except KeyboardInterrupt:
            with suppress(EnvoyError):
                local_hub.ensure(env)  # One that is still starting cannot be stopped.
            raise
    output.say()
    output.say("Both messages arrived. The scratch hub is gone.", colour="green", bold=True)


def _perform(env: Mapping[str, str], scratch: str, cleanup: ExitStack) -> None:
    def start(name: str) -> StdioSession:
        return cleanup.enter_context(StdioSession(env, IDS[name], name, scratch, patience=PATIENCE))

    _step("1. Two sessions start, and with them a private hub. Nothing is configured.")
    builder = start("builder")
    reviewer = start("reviewer")
    builder.wait_connected()
    reviewer.wait_connected()
    hub = local_hub.ensure(env)
    listener = HubApi(hub.url, hub.token)
    _detail(f"builder and reviewer have registered at {hub.url}")

    _step("2. builder calls envoy_send. This is what reviewer's model is shown:")
    began = time.perf_counter()
    live = _send(builder, reviewer, "The build is green. Please review pull request 7.")
    card = reviewer.card(live)
    elapsed = time.perf_counter() - began
    _detail(card, "cyan")
    _expect(listener, live, "delivered", f", shown {elapsed * 1000:.0f} ms after the call")

    _step("3. reviewer is killed, and builder writes again.")
    reviewer.kill()
    waiting = _send(builder, reviewer, "I pushed a fix while you were away.")
    _expect(listener, waiting, "stored")

    _step("4. reviewer is resumed, and gets the message that waited:")
    _detail(start("reviewer").card(waiting), "cyan")
    _expect(listener, waiting, "delivered")


def _send(sender: StdioSession, recipient: StdioSession, text: str) -> str:
    return str(sender.call("envoy_send", session_id=recipient.id, message=text)["event_id"])


def _expect(listener: HubApi, event_id: str, state: str, remark: str = "") -> None:
    wait = 0 if state == "stored" else PATIENCE
    if (found := run(listener.receipt(event_id, wait=wait))["state"]) != state:
        raise EnvoyError(f"the receipt for {event_id} should say {state}, and says {found}")
    _detail(f"builder's receipt says: {state}{remark}")


def _step(text: str) -> None:
    output.say()
    output.say(text, bold=True)


def _detail(text: str, colour: str | None = None) -> None:
    output.say(textwrap.indent(text, "   "), colour=colour)
