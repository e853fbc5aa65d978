"""The bucket of sessions, names, roles and positions, with a copy in every hub's memory."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

from envoy_channel.hub.store.doubts import Turns
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.store.stream import Conflict
from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal

Watcher = Callable[[str, Json | None], None]


class _Entry(NamedTuple):
    value: Json | None = None
    revision: int = 0
    leader: str = ""
    """In a cluster, the node whose numbers `revision` counts in."""


_MISSING = _Entry()


class StateBucket:
    """Keys are `<kind>.<name>`. Values are JSON objects; no bytes stand for a deleted key."""

    def __init__(self, feed: Feed, prefix: str, *, shared: bool) -> None:
        """It is `shared` if other hubs may write it."""
        self.feed = feed
        self._shared = shared
        self._prefix = prefix
        self._entries: dict[str, _Entry] = {}
        self._writing = weakref.WeakValueDictionary[str, Turns]()
        self._watchers: dict[str, Watcher] = {}
        feed.messages.listen(self._hear)
        feed.reset.listen(self._clear)

    def watch(self, kind: str, watcher: Watcher) -> None:
        """`watcher` hears the name and value of each key of that kind, in order of revision."""
        self._watchers[kind] = watcher

    async def sync(self) -> None:
        """Return once the copy has all that any hub had written. A lone hub knows its own."""
        if self._shared or not self.feed.is_in_step:
            await self.feed.sync()

    def retell(self, kind: str) -> None:
        """Have the watcher of that kind hear every key again."""
        for key, entry in self._entries.items():
            if key.startswith(f"{kind}."):
                self._tell(key, entry.value)

    async def update(self, key: str, change: Callable[[Json | None], Json | None]) -> None:
        """Write `change` of the stored value, again and again until no other write came between."""
        # One at a time, since a cluster of nats-server 2.9 takes two writes of one revision if
        # the first is still on its way to the other nodes.
        async with self._writing.setdefault(key, Turns("the hub's state cannot be written")):
            await self._update(key, change)

    async def drop_deleted(self) -> None:
        if not self.feed.stream.may_purge:  # Deleting by number could hit another key on one node.
            return
        for key, entry in list(self._entries.items()):
            if entry.value is None:
                await self.feed.stream.purge(self._prefix + key, entry.revision + 1)
                if self._entries.get(key) is entry:
                    del self._entries[key]

    async def _update(self, key: str, change: Callable[[Json | None], Json | None]) -> None:
        for _ in range(100):
            old = self._entries.get(key, _MISSING)
            new = change(old.value)
            if new == old.value:
                return
            data = b"" if new is None else jsontext.compact_ascii(new).encode()
            if len(data) > (limit := self.feed.stream.bus.message_bytes):
                raise Refusal(413, f"a session's topics can take at most {limit} bytes in all")
            try:
                seq = await self.feed.stream.replace(self._prefix + key, data, old.revision)
            except Conflict:
                await self._read_again(key, old)
            else:
                self._take(key, seq, new)
                return
        raise Refusal(503, f"too many writers at once for {key}; try again")

    async def _read_again(self, key: str, stale: _Entry) -> None:
        await self.feed.sync()
        message = await self.feed.stream.last(self._prefix + key)
        if self._entries.get(key) is stale:  # Under a new leader its revision may even be lower.
            del self._entries[key]
        if message:
            self._hear(message)

    def _hear(self, message: StoredMessage) -> None:
        key = message.subject.removeprefix(self._prefix)
        if "." in key:  # The stream's padding has no kind.
            self._take(key, message.seq, jsontext.parse(message.data) if message.data else None)

    def _take(self, key: str, revision: int, value: Json | None) -> None:
        known = self._entries.get(key, _MISSING)
        if revision > known.revision or known.leader != self.feed.leader:
            self._entries[key] = _Entry(value, revision, self.feed.leader)
            self._tell(key, value)

    def _clear(self) -> None:
        for key in list(self._entries):
            del self._entries[key]
            self._tell(key, None)

    def _tell(self, key: str, value: Json | None) -> None:
        kind, _, name = key.partition(".")
        if watcher := self._watchers.get(kind):
            watcher(name, value)
