"""Runs one hook: `hook <mode> [arguments]`."""

import sys

MODES: dict[str, str] = {}
"""Mode to a module of this package with `main(argv) -> int`. Only that module is imported."""


def main(argv: list[str]) -> int:
    if not argv or argv[0] not in MODES:
        print(f"envoy: name a hook: {', '.join(MODES)}", file=sys.stderr)
        return 1  # Claude Code reads 2 as "block the prompt".
    module = __import__(f"envoy_channel.hooks.{MODES[argv[0]]}", fromlist=["main"])
    status: int = module.main(argv[1:])
    return status
