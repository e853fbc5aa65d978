"""Recognises the shell sandbox of an agent program, from which no hub can be reached."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def cut_off(env: Mapping[str, str]) -> str | None:
    """Why this process may reach no server, and what to do. None outside a sandbox."""
    if env.get("SANDBOX_RUNTIME") == "1":
        return (
            "this command runs in Claude Code's Bash sandbox (SANDBOX_RUNTIME=1), which has no way "
            "to the hub; `claude-envoy setup`, run in this project at your own terminal, exempts it"
        )
    if env.get("CODEX_SANDBOX_NETWORK_DISABLED") == "1":
        return (
            "this command runs in Codex's sandbox (CODEX_SANDBOX_NETWORK_DISABLED=1), which has no "
            "way to the hub; use the envoy tools, or run it outside the sandbox"
        )
    return None
