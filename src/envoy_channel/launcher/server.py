"""Starts the MCP server."""

from __future__ import annotations

import os

from envoy_channel import programs


def main(argv: list[str]) -> int:
    pane = ("LEGION_BOOT_TOKEN_FILE", "LEGION_BOOT_TOKEN", "LEGION_CLAUDE_INBOX")
    return programs.run("pane" if any(map(os.environ.get, pane)) else "server", argv)
