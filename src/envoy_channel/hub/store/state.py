"""The bucket of sessions, names, roles and positions, with a copy in every hub's memory."""

from collections.abc import Callable

from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.store.stream import Conflict
from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal

Watcher = Callable[[str, Json | None], None]


class StateBucket:
    """Keys are `<kind>.<name>`. Values are JSON objects; no bytes stand for a deleted key."""

    def __init__(self, feed: Feed, prefix: str) -> None:
        self.feed = feed
        self._prefix = prefix
        self._entries: dict[str, tuple[int, Json | None]] = {}
        self._watchers: dict[str, Watcher] = {}
        feed.messages.listen(self._hear)
        feed.reset.listen(self._clear)

    def watch(self, kind: str, watcher: Watcher) -> None:
        """`watcher` hears the name and value of each key of that kind, in order of revision."""
        self._watchers[kind] = watcher

    async def update(self, key: str, change: Callable[[Json | None], Json | None]) -> None:
        """Write `change` of the stored value, again and again until no other write came between."""
        for _ in range(100):
            revision, old = self._entries.get(key, (0, None))
            new = change(old)
            if new == old:
                return
            data = b"" if new is None else jsontext.compact_ascii(new).encode()
            if len(data) > (limit := self.feed.stream.bus.message_bytes):
                raise Refusal(413, f"a session's topics can take at most {limit} bytes in all")
            try:
                seq = await self.feed.stream.replace(self._prefix + key, data, revision)
            except Conflict:
                await self._read_again(key, revision)
            else:
                self._take(key, seq, new)
                return
        raise Refusal(503, f"too many writers at once for {key}; try again")

    async def drop_deleted(self) -> None:
        for key, entry in list(self._entries.items()):
            if entry[1] is None:
                await self.feed.stream.purge(self._prefix + key, entry[0] + 1)
                if self._entries.get(key) is entry:
                    del self._entries[key]

    async def _read_again(self, key: str, stale: int) -> None:
        await self.feed.sync()
        if message := await self.feed.stream.last(self._prefix + key):
            self._hear(message)
        elif self._entries.get(key, (0, None))[0] == stale:
            self._entries.pop(key, None)

    def _hear(self, message: StoredMessage) -> None:
        key = message.subject.removeprefix(self._prefix)
        if "." in key:  # The stream's padding has no kind.
            self._take(key, message.seq, jsontext.parse(message.data) if message.data else None)

    def _take(self, key: str, revision: int, value: Json | None) -> None:
        if revision > self._entries.get(key, (0, None))[0]:
            self._entries[key] = revision, value
            self._tell(key, value)

    def _clear(self) -> None:
        for key in list(self._entries):
            del self._entries[key]
            self._tell(key, None)

    def _tell(self, key: str, value: Json | None) -> None:
        kind, _, name = key.partition(".")
        if watcher := self._watchers.get(kind):
            watcher(name, value)
