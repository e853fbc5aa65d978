"""asks.db as the hub's event loop sees it."""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cache
from typing import TypeVar

from envoy_channel.hub.allowance import DailyAllowance
from envoy_channel.hub.asks import FILE, events, requests
from envoy_channel.hub.asks.api import projects
from envoy_channel.hub.asks.call import ApiCall, Roster
from envoy_channel.hub.asks.records import stamp
from envoy_channel.hub.asks.requests import ApiReply, ApiRequest
from envoy_channel.hub.asks.tables import Tables
from envoy_channel.hub.desktop import Desktop
from envoy_channel.hub.directory.sessions import seen_by
from envoy_channel.hub.services import Principal, Services
from envoy_channel.protocol.records import SessionRow
from envoy_channel.util.errors import Refusal

T = TypeVar("T")
_MEMBER_BYTES = 64 << 20
_ROW_BYTES = 2000
"""What the smallest write takes, with its event."""


class AsksDatabase:
    """Owns the one thread that uses the file, so writes take turns and a sync delays no relay.

    The file is opened on first use: a person who only sends mail never has one, and a damaged
    one does not keep the hub from starting.
    """

    def __init__(self, hub: Services, desktop: Desktop | None) -> None:
        self.path = os.path.join(hub.site.data_dir, FILE)
        self._hub = hub
        self._desktop = desktop
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "asks")
        self._tables: Tables | None = None
        self._written = asyncio.Event()
        self._written_today = DailyAllowance(hub.bucket("asks"))

    @property
    def exists(self) -> bool:
        return self._tables is not None or os.path.exists(self.path)

    def next_write(self) -> asyncio.Event:
        """Set by the first write from now on. Take it before the read that it should follow."""
        return self._written

    async def work(self, job: Callable[[Tables], T]) -> T:
        """A job that has started runs to its end, even if the caller is cancelled."""
        try:
            return await self._loop.run_in_executor(self._thread, lambda: job(self._opened()))
        except (sqlite3.Error, OSError) as error:
            raise Refusal(500, f"cannot use {self.path}: {error}") from error

    async def read(self, principal: Principal, job: Callable[[ApiCall], T]) -> T:
        """Run `job` on the records that `principal` may see."""

        def as_principal(tables: Tables) -> T:
            return job(ApiCall(tables, principal, datetime.now(UTC), self._roster(principal)))

        return await self.work(as_principal)

    async def serve(self, request: ApiRequest) -> ApiReply:
        await self._charge(request)

        def job(tables: Tables) -> ApiReply:
            roster = self._roster(request.principal)
            reply = requests.carry_out(tables, request, datetime.now(UTC), roster)
            if reply.events:  # Told from here, since the caller may be gone by now.
                self._loop.call_soon_threadsafe(self._announce, reply)
            return reply

        return await self.work(job)

    async def close(self) -> None:
        await self._loop.run_in_executor(self._thread, self._close)
        self._thread.shutdown()

    async def _charge(self, request: ApiRequest) -> None:
        """Nothing here expires, so no member must be able to fill the disk.

        The person has an allowance of their own, so that their agents cannot silence them.
        """
        caller = request.principal
        if not caller.member or request.endpoint.method == "GET":
            return
        share = (_ROW_BYTES + len(request.body)) / _MEMBER_BYTES
        if not await self._written_today.take(f"{caller.member} {caller.kind}", share):
            who = "person" if caller.kind == "person" else "member's agents"
            raise Refusal(429, f"one {who} can write {_MEMBER_BYTES >> 20} MiB a day here")

    def _close(self) -> None:
        if self._tables:
            self._tables.close()

    def _opened(self) -> Tables:
        if self._tables is None:
            tables = Tables(self.path)
            projects.provide_default(tables, stamp(datetime.now(UTC)))
            self._tables = tables
        return self._tables

    def _roster(self, principal: Principal) -> Roster:
        """For one request. The directory belongs to the event loop, so each call goes there."""

        def sessions() -> list[SessionRow]:
            listing = self._hub.sessions(stopped=True)
            rows = asyncio.run_coroutine_threadsafe(listing, self._loop).result()
            return [seen_by(principal, row) for row in rows]

        def on_the_loop(look_up: Callable[[str], T]) -> Callable[[str], T]:
            async def run(session: str) -> T:
                return look_up(session)

            return cache(lambda id: asyncio.run_coroutine_threadsafe(run(id), self._loop).result())

        return Roster(sessions, on_the_loop(self._hub.line), on_the_loop(self._hub.member_of))

    def _announce(self, reply: ApiReply) -> None:
        self._written.set()
        self._written = asyncio.Event()
        self._hub.announce_change()
        if self._desktop:
            self._desktop.add(sum(map(events.waits_for_the_person, reply.events)))
