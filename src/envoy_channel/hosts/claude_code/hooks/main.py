"""Runs one hook: `hook <mode> [arguments]`."""

import gc
import sys

from envoy_channel import programs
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
    gc.disable()
    programs.end_now(_run(argv))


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
