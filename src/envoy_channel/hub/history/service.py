"""Answers questions about the history, for whoever may see the answer."""

import contextlib
import os
from collections.abc import Awaitable, Callable

import anyio

from envoy_channel.hub.directory.names import NAME, person_inbox
from envoy_channel.hub.history import database
from envoy_channel.hub.history.archive import Archive
from envoy_channel.hub.history.entries import Inbox, seen_by
from envoy_channel.hub.history.search import HistoryQuery
from envoy_channel.hub.limits import WAIT_SECONDS, Limits
from envoy_channel.hub.services import Principal, Services
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.tasks import persist
from envoy_channel.protocol.history import CONVERSATION, Entry, HistoryPage, HistoryRequest
from envoy_channel.util.errors import Refusal
from envoy_channel.util.text import head

USUAL_ENTRIES = 100
MOST_ENTRIES = 1000
LONGEST_SEARCH = 400
LULL_SECONDS = 0.1
"""The history is written once no message has come for this long: sending and delivery go first."""
USUAL_DELAY_SECONDS = 1.0
BURST = 30
"""Messages within `LULL_SECONDS`. While they come this fast, the history waits past the usual."""
LONGEST_DELAY_SECONDS = 10.0
CATCH_UP_SECONDS = 3.0
"""How long a question waits for the history to be up to date."""


class History:
    """Owns the archive, if this hub keeps one."""

    def __init__(
        self,
        hub: Services,
        store: Store,
        limits: Limits,
        save_receipts: Callable[[], Awaitable[None]],
    ) -> None:
        self._hub = hub
        self._feed = store.feed
        self._save_receipts = save_receipts
        self._path = os.path.join(hub.site.data_dir, database.FILE)
        self._archive: Archive | None = None
        if hub.site.data_dir and limits.history_days:
            self._archive = Archive(self._path, store.feed, store.receipts, self._describe, limits)

    @property
    def revision(self) -> int:
        """Changes whenever an entry does."""
        return self._archive.revision if self._archive else 0

    async def run(self) -> None:
        if not self._archive:
            if self._hub.site.data_dir:
                database.remove(self._path)
            return

        async def step() -> None:
            await self._wait_for_a_lull()  # At the start too, when a session is registering.
            seen = await self._hub.wait_for_change(0)
            with contextlib.suppress(Refusal):  # Saving them later would announce nothing.
                await self._save_receipts()
            if await self._catch_up():
                seen += 1  # Its own announcement is no reason to look again.
            with anyio.move_on_after(3600):  # Entries grow too old on a quiet hub too.
                await self._hub.wait_for_change(seen)

        with contextlib.closing(self._archive):
            await persist("writing the history", step)

    async def secure(self) -> None:
        """Take in what the stream holds, before some of it is deleted. A failure stops nothing."""
        with contextlib.suppress(Refusal):
            await self._catch_up()

    async def page(self, principal: Principal, request: HistoryRequest) -> HistoryPage:
        """`POST /v1/history`."""
        complete = await self._brought_up_to_date()
        deadline = anyio.current_time() + min(request.get("wait", 0), WAIT_SECONDS)
        while True:
            page = await self.page_so_far(principal, request)
            if not page["entries"]:
                with anyio.CancelScope(deadline=deadline):
                    await self._wait_past(page["revision"])
                    continue
            return {**page, "complete": complete}

    async def page_so_far(self, principal: Principal, request: HistoryRequest) -> HistoryPage:
        """As `page`, from what has been written, for a caller that follows `revision`."""
        query = await self._query(principal, request)
        revision = self.revision
        found, more = await self._kept().read(lambda search: search.page(query))
        entries = [seen_by(principal.member, entry) for entry in found]
        return {"entries": entries, "more": more, "revision": revision, "complete": False}

    async def entry(self, principal: Principal, event_id: str) -> Entry:
        """`GET /v1/history/<event_id>`. The start of an id will do."""
        await self._brought_up_to_date()
        return seen_by(principal.member, await self._find(principal, event_id))

    async def count_unread(self, principal: Principal) -> int:
        """Of the mail to the principal's person."""
        inbox = person_inbox(principal.member)
        return await self._archive.read(lambda s: s.count_unread(inbox)) if self._archive else 0

    def _kept(self) -> Archive:
        if self._archive:
            return self._archive
        if self._hub.site.data_dir:
            raise Refusal(409, "this hub keeps no history, since ENVOY_HUB_HISTORY_DAYS is 0")
        raise Refusal(409, "this hub keeps no history; ask the team's hub that keeps the asks")

    async def _wait_for_a_lull(self) -> None:
        overdue_at = anyio.current_time() + USUAL_DELAY_SECONDS
        with anyio.move_on_after(LONGEST_DELAY_SECONDS):
            while True:
                before = self._feed.seq
                await anyio.sleep(LULL_SECONDS)
                came = self._feed.seq - before
                is_late = came < BURST and anyio.current_time() > overdue_at
                if not came or is_late or self._kept().is_overdue:
                    return

    async def _catch_up(self) -> bool:
        """Whether anything changed, which it has then announced."""
        before = self.revision
        try:
            await self._kept().catch_up()
        finally:
            if self.revision != before:
                self._hub.announce_change()
        return self.revision != before

    async def _brought_up_to_date(self) -> bool:
        """Whether that worked. What is there can be read even while the bus is down."""
        self._kept()
        with anyio.move_on_after(CATCH_UP_SECONDS), contextlib.suppress(Refusal):
            await self._save_receipts()
            await self._catch_up()
            return True
        return False

    async def _wait_past(self, revision: int) -> None:
        seen = 0
        while self.revision == revision:
            seen = await self._hub.wait_for_change(seen)

    async def _find(self, principal: Principal, event_id: str) -> Entry:
        found = await self._kept().read(lambda it: it.starting_with(event_id, principal.member))
        if not (event_id and found):
            raise Refusal(404, f"{head(event_id, 80)!r} is not in the history")
        if len(found) > 1:
            ids = ", ".join(entry["event_id"] for entry in found)
            raise Refusal(409, f"more than one id starts with {event_id!r}, such as {ids}")
        return found[0]

    async def _query(self, principal: Principal, request: HistoryRequest) -> HistoryQuery:
        parties = [await self._inboxes(principal, a, request) for a in request.get("between", [])]
        if request.get("own"):
            if not (session_id := request.get("source_session")):
                raise Refusal(400, "own needs source_session", expected=["source_session"])
            parties.insert(0, self._hub.inboxes(session_id))
        if len(parties) > 2:
            raise Refusal(400, "between can have at most two addresses", expected=["between"])
        if len(request.get("words", "")) > LONGEST_SEARCH:
            raise Refusal(413, f"a search can have at most {LONGEST_SEARCH} characters")
        thread = request.get("thread")
        return HistoryQuery(
            member=principal.member,
            parties=parties,
            as_reader=request.get("own", False),
            kinds=request.get("kinds") or CONVERSATION,
            thread=(await self._find(principal, thread))["thread"] if thread else None,
            topic=request.get("topic"),
            words=request.get("words", ""),
            since=request.get("since", 0),
            pending=request.get("pending", False),
            before=request.get("before"),
            after=request.get("after"),
            changed_after=request.get("changed_after"),
            limit=min(request.get("limit") or USUAL_ENTRIES, MOST_ENTRIES),
            text_limit=request.get("text_limit"),
        )

    async def _inboxes(
        self, principal: Principal, address: str, request: HistoryRequest
    ) -> list[str]:
        """The inbox of `address`, and all the others of the session that reads it."""
        try:
            inbox = (await self._hub.resolve(principal, address, request))["inbox"]
        except Refusal as refusal:
            # The hub forgets a session before the history does, and never knew some senders.
            known = HistoryQuery(
                member=principal.member, parties=[[address]], limit=1, text_limit=0
            )
            if refusal.status == 404 and (await self._kept().read(lambda s: s.page(known)))[0]:
                return [address]
            raise
        return list({inbox, *self._hub.inboxes(inbox)})

    def _describe(self, inbox: str) -> Inbox:
        named = (each for each in self._hub.inboxes(inbox) if each.startswith(NAME))
        return Inbox(self._hub.address_of(inbox), self._hub.member_of(inbox), next(named, inbox))
