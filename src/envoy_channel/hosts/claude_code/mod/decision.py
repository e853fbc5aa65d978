"""How the mod collects the person's answer to a permission prompt.

Any process of the same user can put its own socket in the place of the mod's, so an answer goes
only over the server's stdio, which Claude Code holds. A mod can call only a listed tool there, and
a new one would cost the model context. So it calls `envoy_whoami`, with an argument that is not
listed and that can only read an answer which the person has given.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from envoy_channel.mcp_server.tools.roster import envoy_whoami
from envoy_channel.mcp_server.tools.tool import RawArguments, Tool, ToolResult
from envoy_channel.session.session import Session


def whoami_with_decisions(take_decision: Callable[[str], str | None]) -> Tool[Any]:
    async def run(session: Session, arguments: RawArguments) -> ToolResult:
        given = arguments.model_extra or {}
        match given:
            case {"decision_on": str(prompt_id)}:
                return ToolResult(take_decision(prompt_id) or "none")
        return await envoy_whoami.call(session, given)

    usual: Tool[Any] = envoy_whoami
    return replace(usual, arguments=RawArguments, run=run)
