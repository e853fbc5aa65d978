"""What a person does on the page, other than answering asks."""

from typing import TypedDict

from starlette.requests import Request

from envoy_channel.cards import outcomes
from envoy_channel.hub.directory.names import EVERYONE
from envoy_channel.hub.http.body import read_record
from envoy_channel.hub.limits import RECIPIENTS
from envoy_channel.hub.page.sessions import lasting_inbox
from envoy_channel.hub.services import Principal, Services
from envoy_channel.protocol.records import Cancelled, Key, SendRequest, Sent
from envoy_channel.util.errors import Refusal
from envoy_channel.util.text import printable


class OneMessage(TypedDict):
    id: Key


class _Seen(TypedDict):
    ids: list[Key]


class Writes:
    """Keeps no state. Each method is one route, and speaks as the person."""

    def __init__(self, hub: Services) -> None:
        self._hub = hub

    async def send(self, request: Request, person: Principal) -> object:
        message = await read_record(request, SendRequest)
        message["source"] = "human"
        if key := request.headers.get("idempotency-key"):
            message["idempotency_key"] = key[:64]
        addresses = await self._spelled_out(message.get("to", []), person)
        sent: list[Sent] = []
        for start in range(0, len(addresses), RECIPIENTS):
            sent += await self._hub.send(person, {**message, "to": addresses[start:][:RECIPIENTS]})
        return {"sent": list(map(_result, sent))}

    async def cancel(self, request: Request, person: Principal) -> Cancelled:
        message = await read_record(request, OneMessage)
        return await self._hub.cancel(person, message["id"], {"source": "human"})

    async def seen(self, request: Request, person: Principal) -> object:
        await self._hub.mark_read(person, (await read_record(request, _Seen))["ids"])
        return {}

    async def _spelled_out(self, addresses: list[str], person: Principal) -> list[str]:
        """The page is in no project, so its `all` is every running session of the person's."""
        if EVERYONE in addresses:
            rows = await self._hub.sessions()
            own = [row["session_id"] for row in rows if person.acts_for(row.get("member", ""))]
            running = [self._hub.inboxes(session_id) for session_id in own]
            covered = {EVERYONE}.union(*running)
            others = [address for address in addresses if address not in covered]
            addresses = [*map(lasting_inbox, running), *others]
        if not addresses:
            raise Refusal(404, "no session is running")
        return addresses


def _result(sent: Sent) -> dict[str, str]:
    return {"name": printable(sent["to"]), "outcome": printable(outcomes.describe(sent))}
