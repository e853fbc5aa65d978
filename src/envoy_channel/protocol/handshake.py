"""Answers the opening of an MCP conversation before the SDK is loaded, or even installed.

Claude Code disables a server that starts too slowly, so this runs in the launcher, on Python 3.9.
The answers come from a catalog that `scripts/generate` writes from the tool definitions.
"""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Newest first. Claude Code registers no channel for a server on a later revision.
REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_METHOD_NOT_FOUND = {"code": -32601, "message": "Method not found"}


class Handshake:
    """The catalog holds `initialize` (its result) and `tools`. With `off`, nothing is offered."""

    def __init__(self, catalog_path: str, *, off: bool = False) -> None:
        with open(catalog_path, "rb") as file:
            self.catalog: dict[str, Any] = json.load(file)
        if off:
            info = self.catalog["initialize"]["serverInfo"]
            self.catalog = {
                "initialize": {"capabilities": {"tools": {}}, "serverInfo": info},
                "tools": [],
            }
        self.revision: str | None = None
        """What `initialize` settled on; None until then."""
        self.client = ""
        """The name that the client gave in `initialize`."""
        self.initialized = False
        """Whether the client has said that it is ready for notifications."""

    def answer(self, line: bytes) -> bytes | None:
        """The bytes to write for one line from the client, or None if it needs the SDK."""
        try:
            message = json.loads(line)
            method = message["method"]
        except (ValueError, LookupError, TypeError, RecursionError):
            return None
        if method == "notifications/initialized":
            self.initialized = True
            return b""
        if "id" not in message:
            return None
        if method == "server/discover":  # Refusing it keeps the client on a revision with channels.
            reply: dict[str, Any] = {"error": _METHOD_NOT_FOUND}
        elif method == "initialize":
            params = message.get("params")
            wanted = params.get("protocolVersion") if isinstance(params, dict) else None
            client = params.get("clientInfo") if isinstance(params, dict) else None
            self.client = str(client.get("name", "")) if isinstance(client, dict) else ""
            self.revision = wanted if wanted in REVISIONS else REVISIONS[0]
            reply = {"result": {"protocolVersion": self.revision, **self.catalog["initialize"]}}
        elif method == "tools/list":
            reply = {"result": {"tools": self.catalog["tools"]}}
        elif method == "ping":
            reply = {"result": {}}
        else:
            return None
        return json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}).encode() + b"\n"
