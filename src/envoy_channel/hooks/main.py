"""Runs one hook: `hook <mode> [arguments]`."""

import sys

from envoy_channel.errors import EnvoyError

MODES = {
    "open-asks": "open_asks",
    "dispatch-first": "dispatch_first",
    "answers": "answers",
    "answers-refresh": "answers_refresh",
    "deliver": "deliver",
}
"""Mode to a module of this package with `main(argv) -> int`. Only that module is imported."""


def main(argv: list[str]) -> int:
    try:
        if not argv or argv[0] not in MODES:
            raise EnvoyError(f"name a hook: {', '.join(MODES)}")
        module = __import__(f"envoy_channel.hooks.{MODES[argv[0]]}", fromlist=["main"])
        status: int = module.main(argv[1:])
    except EnvoyError as error:
        print(f"envoy: {error}", file=sys.stderr)
        return 1  # Claude Code reads 2 as "block the prompt".
    return status
