"""The two seams between the mailbox and an agent program.

A `Host` says who the session is and what it is doing. A `Route` hands cards to the model and
reports the evidence. Each agent program implements them in a folder of its own, and
`tests/hosts/test_contract.py` holds every route to the same promises.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.protocol.http import Json
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.profile import Presence
from envoy_channel.session.session import Session

if TYPE_CHECKING:
    from envoy_channel.mcp_server.tools.tool import Tool


class Route(ABC):
    """How cards get from a session's mailbox to its model.

    A route owns each batch from the moment it takes it until it settles it, in one of three ways:

    - `confirm`, on evidence that the model was given it. That the host accepted it is not enough.
    - `give_back`, on a sign that it was dropped. The route then offers it again.
    - `set_aside`, when nobody can tell. It stays pending, and is not shown twice.

    A batch that is unsettled when the server ends comes again with the next one.
    """

    @abstractmethod
    def presence(self) -> Presence:
        """What senders are told: the route's name, whether it can wake the model, and why not."""

    async def run(self) -> None:
        """Carry mail until cancelled, and call `Session.set_presence` when that changes.

        Returning ends the server. By default nothing is carried, and the model has `envoy_read`.
        """
        await anyio.sleep_forever()

    def expect_read(self, batch: Batch) -> bool:
        """`envoy_read` is about to return `batch`. True if the route will settle it.

        Otherwise the server confirms it once the tool's result has been written.
        """
        return False


class ClientCall(NamedTuple):
    """A call as the client made it."""

    name: str
    arguments: Json
    meta: Json


class Caller(NamedTuple):
    """The session that a call is for, and the arguments less any that only said so."""

    session: Session
    route: Route
    arguments: Json


class Host(ABC):
    """The agent program around a server. It owns the session's id, name, folder and activity."""

    route: Route
    """Set by `open`."""

    @abstractmethod
    async def open(self, stdout: Stdout) -> Session:
        """Work out who the session is. Called once; the client's requests wait until it returns."""

    async def run(self) -> None:
        """Run the route, and tell the session of each change. Returning ends the server.

        It starts once the client is ready for notifications.
        """
        await self.route.run()

    async def caller(self, call: ClientCall, session: Session) -> Caller:
        """Who makes `call`, given the session that `open` returned. `EnvoyError` refuses it."""
        return Caller(session, self.route, call.arguments)

    def tools(self) -> "Sequence[Tool[Any]]":
        """Tools besides the usual ones. Called in the thread that loads those."""
        return ()
