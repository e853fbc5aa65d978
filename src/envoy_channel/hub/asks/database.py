"""The store as the hub's event loop sees it."""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cache
from typing import TypeVar

from envoy_channel.hub.asks import requests
from envoy_channel.hub.asks.api import projects
from envoy_channel.hub.asks.call import Roster
from envoy_channel.hub.asks.fields import stamp
from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.hub.asks.store import Tables
from envoy_channel.hub.services import Services
from envoy_channel.protocol.http import Json

T = TypeVar("T")
FILE = "asks.db"


class AsksDatabase:
    """One thread does all the work, so writes take turns and a disk sync delays no relay.

    The file is opened on first use: a person who only sends mail never has one, and a damaged
    one does not keep the hub from starting.
    """

    def __init__(self, hub: Services) -> None:
        self.path = os.path.join(hub.site.data_dir, FILE)
        self.on_event: Callable[[Json], None] = lambda event: None
        self._hub = hub
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "asks")
        self._store: Tables | None = None
        self._written = asyncio.Event()

    @property
    def exists(self) -> bool:
        return self._store is not None or os.path.exists(self.path)

    def next_write(self) -> asyncio.Event:
        """Set by the first write from now on. Take it before the read that it should follow."""
        return self._written

    async def work(self, job: Callable[[Tables], T]) -> T:
        """A job that has started runs to its end, even if the caller is cancelled."""
        try:
            return await self._loop.run_in_executor(self._thread, lambda: job(self._opened()))
        except (sqlite3.Error, OSError) as error:
            raise Refusal(500, "INTERNAL", f"cannot use {self.path}: {error}") from error

    async def serve(self, request: requests.ApiRequest) -> requests.ApiReply:
        def job(store: Tables) -> requests.ApiReply:
            roster = Roster(self._sessions, cache(self._line))
            reply = requests.carry_out(store, request, datetime.now(UTC), roster)
            if reply.events:  # Told from here, since the caller may be gone by now.
                self._loop.call_soon_threadsafe(self._announce, reply)
            return reply

        return await self.work(job)

    async def close(self) -> None:
        await self._loop.run_in_executor(self._thread, self._close)
        self._thread.shutdown()

    def _close(self) -> None:
        if self._store:
            self._store.close()

    def _opened(self) -> Tables:
        if self._store is None:
            store = Tables(self.path)
            projects.provide_default(store, stamp(datetime.now(UTC)))
            self._store = store
        return self._store

    def _sessions(self) -> list[Json]:
        asked = asyncio.run_coroutine_threadsafe(self._hub.sessions(stopped=True), self._loop)
        return asked.result()

    def _line(self, session_id: str) -> list[str]:
        async def on_the_loop() -> list[str]:
            return self._hub.line(session_id)

        return asyncio.run_coroutine_threadsafe(on_the_loop(), self._loop).result()

    def _announce(self, reply: requests.ApiReply) -> None:
        self._written.set()
        self._written = asyncio.Event()
        self._hub.announce_change()
        for event in reply.events:
            self.on_event(event)
