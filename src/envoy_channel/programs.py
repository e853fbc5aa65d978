"""Our programs by name: how one is run in this process, and how it starts another.

Every start passes through here, on Python 3.8 at the oldest.
"""

from __future__ import annotations

import os
import sys

from envoy_channel import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PACKAGE = os.path.dirname(os.path.abspath(__file__))
ENTRY = os.path.join(PACKAGE, "__main__.py")

MODULES = {
    "launch": "launcher.server",
    "bootstrap": "launcher.bootstrap",
    "server": "channel.main",
    "pane": "legion.main",
    "cli": "cli.main",
    "send": "cli.envoy_send",
    "dispatch": "dispatch.main",
    "hook": "hooks.main",
    "hub": "hub.main",
}
STANDARD_LIBRARY_ONLY = ("launch", "bootstrap", "dispatch", "hook")

python_with_libraries: Callable[[], str] | None = None
"""Set while this process runs ahead of the environment; calling it builds the environment."""


def run(program: str, arguments: list[str]) -> int:
    if not os.access(PACKAGE, os.W_OK) and not os.path.isdir(os.path.join(PACKAGE, "__pycache__")):
        # With nowhere to keep bytecode, every start would compile the source again.
        sys.pycache_prefix = os.path.join(files.cache_home(os.environ), "bytecode")
    if program not in STANDARD_LIBRARY_ONLY:
        load_libraries()
    module = __import__(f"envoy_channel.{MODULES[program]}", fromlist=["main"])
    status: int = module.main(arguments)
    return status


def load_libraries() -> None:
    """Put the installed libraries on the path. The shims start Python without them."""
    if sys.flags.no_site:
        import site

        site.main()


def command(program: str, *arguments: str) -> list[str]:
    """The argv that runs `program` from the same source as this process."""
    python = sys.executable
    if python_with_libraries and program not in STANDARD_LIBRARY_ONLY:
        python = python_with_libraries()
    return [python, "-I", "-S", ENTRY, program, *arguments]
