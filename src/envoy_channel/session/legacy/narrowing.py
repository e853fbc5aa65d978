"""Some of Legion's listeners refuse a whole registration over one topic that they do not store."""

from collections.abc import Awaitable, Callable

from envoy_channel.protocol import subjects
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.protocol.records import Registered


class TopicNarrowing:
    """Remembers whether this listener is one of those. The topics left out are still heard live."""

    def __init__(self) -> None:
        self._needed = False

    async def register(
        self, attempt: Callable[[list[str]], Awaitable[Registered]], topics: list[str]
    ) -> Registered:
        stored = [t for t in topics if subjects.is_stored(t) or t.startswith(subjects.TEAMS)]
        if not self._needed:
            try:
                return await attempt(topics)
            except HubError as error:
                if error.status != 400 or stored == topics:
                    raise
        answer = await attempt(stored)
        self._needed = True
        return answer
