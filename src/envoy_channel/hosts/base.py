"""What the server needs from the program around it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.session import Session

if TYPE_CHECKING:
    from envoy_channel.mcp_server.tools.tool import Tool


class Host(Protocol):
    async def session(self) -> Session:
        """Work out who the session is. Called once; requests wait until it returns."""

    async def run(self, session: Session, stdout: Stdout) -> None:
        """Carry mail to the model and follow changes of id. Returning ends the server.

        It starts once the client is ready for notifications.
        """

    def tools(self) -> "Sequence[Tool[Any]]":
        """Tools besides the usual ones. Called in the thread that loads the SDK."""
