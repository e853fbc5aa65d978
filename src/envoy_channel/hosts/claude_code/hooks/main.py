"""Runs one hook: `hook <mode> [arguments]`."""

import gc
import os
import sys

from envoy_channel.util.errors import EnvoyError

MODES = {
    "open-asks": "claude_code.hooks.open_asks",
    "dispatch-first": "claude_code.hooks.dispatch_first",
    "answers": "claude_code.hooks.answers",
    "answers-refresh": "claude_code.hooks.answers_refresh",
    "deliver": "claude_code.hooks.deliver",
    "gemini": "gemini.hook",
}
"""Mode to a module under `hosts` with `main(argv) -> int`. Only that module is imported."""


def main(argv: list[str]) -> int:
    """Ends the process itself: tidying up the interpreter would add a sixth to a hook's time."""
    gc.disable()
    status = _run(argv)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            pass  # Claude Code has stopped listening.
    os._exit(status)


def _run(argv: list[str]) -> int:
    try:
        if not argv or argv[0] not in MODES:
            raise EnvoyError(f"name a hook: {', '.join(MODES)}")
        module = __import__(f"envoy_channel.hosts.{MODES[argv[0]]}", fromlist=["main"])
        status: int = module.main(argv[1:])
    except EnvoyError as error:
        print(f"envoy: {error}", file=sys.stderr)
        return 1  # Claude Code reads 2 as "block the prompt".
    return status
