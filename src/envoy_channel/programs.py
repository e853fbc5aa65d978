"""Our programs by name: how one is run in this process, and how it starts another.

Every start passes through here, on Python 3.8 at the oldest.
"""

from __future__ import annotations

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import NoReturn

PACKAGE = os.path.dirname(os.path.abspath(__file__))
ENTRY = os.path.join(PACKAGE, "__main__.py")

MODULES = {
    "launch": "launcher.server",
    "bootstrap": "launcher.bootstrap",
    "server": "hosts.main",
    "pane": "hosts.legion.host",
    "cli": "cli.main",
    "send": "cli.envoy_send",
    "dispatch": "dispatch.main",
    "hook": "hosts.claude_code.hooks.main",
    "hub": "hub.main",
    "person-key": "person.holder",
    "slack": "mcp_server.slack.poster",
}
STANDARD_LIBRARY_ONLY = ("launch", "bootstrap", "dispatch", "hook", "send", "slack")
COMMANDS = ("cli", "dispatch", "hook", "send")
READY_MARKER = "ready"
"""The file that a finished environment holds. Its time is that of the last use."""

python_with_libraries: Callable[[], str] | None = None
"""Set while this process runs ahead of the environment; calling it builds the environment."""


def run(program: str, arguments: list[str]) -> int:
    if program in COMMANDS:
        gc.set_threshold(100_000)  # Most end before a collection would have found anything.
    if program not in STANDARD_LIBRARY_ONLY:
        load_libraries()
    try:
        status: int = load(program).main(arguments)
    except ModuleNotFoundError as error:
        if (error.name or __package__).startswith(__package__):
            raise
        print(f"claude-envoy: {missing_library(error)}", file=sys.stderr)
        return 1
    if program in COMMANDS and "atexit" not in sys.modules:  # Or something has yet to tidy up.
        end_now(status)
    gc.freeze()  # Spares the collection at exit.
    return status


def end_now(status: int) -> NoReturn:
    """End the process without taking the interpreter apart, which is a tenth of a short one."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            pass  # Nobody is listening any more.
    os._exit(status)


def load(program: str) -> ModuleType:
    return __import__(f"envoy_channel.{MODULES[program]}", fromlist=["main"])


def load_libraries() -> None:
    """Put the installed libraries on the path, and keep their environment from being pruned."""
    from envoy_channel.util import locks

    if sys.flags.no_site:  # How the shims start Python, as hooks need no libraries.
        import site

        site.main()
    try:
        marker = os.open(os.path.join(sys.prefix, READY_MARKER), os.O_RDONLY)
        locks.lock(marker, shared=True)  # Left open: the lock ends with the process.
        os.utime(marker)
    except OSError:  # Not an environment of ours.
        pass


def missing_library(error: ImportError) -> str:
    return (
        f"{sys.executable} cannot load a library: {error}. Run `claude-envoy setup`; if you set "
        "ENVOY_PYTHON or installed with pip, install the project's dependencies there."
    )


def python_options() -> list[str]:
    """What the shims start Python with, but for -S."""
    return ["-I", *(["-X", f"pycache_prefix={sys.pycache_prefix}"] if sys.pycache_prefix else [])]


def command(program: str, *arguments: str) -> list[str]:
    """The argv that runs `program` from the same source as this process."""
    python = sys.executable
    if python_with_libraries and program not in STANDARD_LIBRARY_ONLY:
        python = python_with_libraries()
    return command_on(python, program, *arguments)


def command_on(python: str, program: str, *arguments: str) -> list[str]:
    return [python, *python_options(), "-S", ENTRY, program, *arguments]
