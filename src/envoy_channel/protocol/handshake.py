"""Answers the opening of an MCP conversation before the SDK is loaded, or even installed.

Claude Code disables a server that starts too slowly, so this runs in the launcher, on Python 3.9.
The answers come from a catalog that `scripts/generate` writes from the tool definitions.
"""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Newest first. Claude Code registers no channel for a server on a later revision.
REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_METHOD_NOT_FOUND = {"code": -32601, "message": "Method not found"}


def is_claude_code(client: str) -> bool:
    """The variable says that the client, whatever its name, takes Claude Code's channel."""
    return client == "claude-code" or os.environ.get("ENVOY_CHANNEL_LOADED", "").strip() == "1"


class Handshake:
    """The catalog holds `initialize` (its result) and `tools`. With `off`, nothing is offered.

    Under `other_hosts` it may hold what differs for a client that is not Claude Code.
    """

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

    def answer(self, message: dict[str, Any]) -> bytes | None:
        """The bytes to write for one message from the client, or None if it is for the server."""
        method = message.get("method")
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
            self._fit_catalog()
            reply = {"result": {"protocolVersion": self.revision, **self.catalog["initialize"]}}
        elif method == "tools/list":
            reply = {"result": {"tools": self.catalog["tools"]}}
        elif method == "ping":
            reply = {"result": {}}
        else:
            return None
        return json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}).encode() + b"\n"

    def resume(self, revision: str | None, client: str, initialized: bool) -> None:
        """Go on from where another process left the conversation."""
        self.revision = revision
        self.client = client
        self.initialized = initialized
        if revision:
            self._fit_catalog()

    def _fit_catalog(self) -> None:
        other = self.catalog.pop("other_hosts", None)
        if other and not is_claude_code(self.client):
            instructions = other["instructions"]
            self.catalog["initialize"]["instructions"] = instructions.get(
                self.client, instructions["default"]
            )
            self.catalog["tools"] += other["tools"]
