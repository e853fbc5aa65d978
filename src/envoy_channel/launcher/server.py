"""Starts the MCP server: greets Claude Code at once, then hands over to the real one.

One failed start makes Claude Code disable the plugin for 15 minutes, so nothing that goes wrong on
the way ends the process. Claude Code waits for the first answer, so most imports come after it.
"""

from __future__ import annotations

import os

from envoy_channel import programs
from envoy_channel.launcher.stdio import LauncherStdio
from envoy_channel.protocol.handshake import Handshake
from envoy_channel.settings.switch import switched_off
from envoy_channel.settings.variables import UNSET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


def main(argv: list[str]) -> int:
    """The one argument, if any, is the descriptor of a conversation that began before an `exec`."""
    return launch(libraries=True, saved=int(argv[0]) if argv and argv[0].isdigit() else None)


def launch(*, libraries: bool, saved: int | None = None) -> int:
    env = os.environ
    for name in [name for name, value in env.items() if value == UNSET]:
        del env[name]
    worker = bool(env.get("LEGION_BOOT_TOKEN") or env.get("LEGION_BOOT_TOKEN_FILE"))
    pane = worker or bool(env.get("LEGION_CLAUDE_INBOX"))
    # Under `run`, `chat` and `seat` the driver is the session, and serves the tools itself.
    driven = not pane and env.get("ENVOY_DRIVEN") == "1"
    off = driven or (not pane and switched_off(env))
    catalog = os.path.join(
        programs.PACKAGE, "hosts/legion" if worker else "mcp_server", "catalog.json"
    )
    stdio = LauncherStdio(Handshake(catalog, off=off))
    try:
        if saved is not None:
            stdio.restore(saved)
        while not (stdio.handshake.revision or stdio.unanswered or stdio.ended):
            stdio.read()

        unavailable = "it is switched off for this session." if off else None
        if libraries and not driven:
            try:
                server = _load_while_greeting("pane" if pane else "server", stdio)
            except Exception as error:
                unavailable = unavailable or _beyond_repair(error, rebuilt=saved is not None)
            else:
                status: int = server.take_over(stdio.handshake, stdio.backlog())
                return status

        from envoy_channel.launcher import installing

        return installing.serve(stdio, patient=pane, unavailable=unavailable, off=off)
    except (KeyboardInterrupt, BrokenPipeError):  # Claude Code ends a server with SIGINT.
        return 0


def _load_while_greeting(program: str, stdio: LauncherStdio) -> ModuleType:
    """Loading the server takes many times as long as the rest of the greeting, which goes on."""
    import gc
    import select
    import threading

    loaded, announce = os.pipe()

    def greet() -> None:
        while not stdio.ended and loaded not in select.select([0, loaded], [], [])[0]:
            stdio.read()

    greeting = threading.Thread(target=greet, daemon=True)
    greeting.start()
    gc.disable()  # Imports make many objects and no garbage.
    try:
        from envoy_channel.environment import pruning
        from envoy_channel.environment.layout import Layout

        programs.load_libraries()
        layout = Layout(os.environ)
        # The server loads some libraries late, when it is too late to build them again.
        if layout.running_in_it() and not layout.ready():
            raise ImportError(f"some of {layout.folder} is gone")
        pruning.prune(layout)
        return programs.load(program)
    finally:
        gc.freeze()
        gc.enable()
        os.close(announce)
        greeting.join()
        os.close(loaded)


def _beyond_repair(error: Exception, *, rebuilt: bool) -> str | None:
    """Why the server cannot be loaded; None if building the environment again may help."""
    import traceback

    from envoy_channel.environment.layout import Layout

    traceback.print_exc()
    if not rebuilt and Layout(os.environ).running_in_it():
        return None
    if isinstance(error, ImportError):
        return programs.missing_library(error)
    return f"its server failed to load: {error!r}"
