"""Claude Code as the server's host."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from envoy_channel import files
from envoy_channel.channel.routes import trusted
from envoy_channel.channel.stdio import Stdout
from envoy_channel.session.profile import Presence
from envoy_channel.session.session import Session

if TYPE_CHECKING:
    from envoy_channel.channel.tools.tool import Tool


class ClaudeHost:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    async def session(self) -> Session:
        env = self._env
        session_id = env.get("ENVOY_SESSION_ID") or env.get("CLAUDE_CODE_SESSION_ID", "")
        directory = env.get("CLAUDE_PROJECT_DIR") or os.getcwd()
        session = Session(
            env,
            session_id=session_id,
            title=env.get("ENVOY_SESSION_TITLE")
            or f"{os.path.basename(directory)} {session_id[:8]}",
            directory=directory,
            data_dir=env.get("CLAUDE_PLUGIN_DATA")
            or os.path.join(files.state_home(env), "sessions"),
            paced=False,
        )
        session.set_presence(Presence("channel", ("aside",), wakeable=True))
        return session

    async def run(self, session: Session, stdout: Stdout) -> None:
        await trusted.deliver(session.mailbox, stdout)

    def tools(self) -> "Sequence[Tool[Any]]":
        return ()
