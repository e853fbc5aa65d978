"""What the page reads.

It holds two requests open. `news` says which lists have changed, and the page then asks each for
just its changes, so an update does not grow with the hub. `sessions` brings that whole list.
"""

import contextlib
import hashlib
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TypedDict

import anyio
import anyio.to_thread
from starlette.requests import Request

from envoy_channel.hub.approvals import Approvals
from envoy_channel.hub.asks import web
from envoy_channel.hub.asks.call import ApiCall
from envoy_channel.hub.asks.database import AsksDatabase
from envoy_channel.hub.asks.inputs import parse_body
from envoy_channel.hub.history.service import History
from envoy_channel.hub.http.body import read_record
from envoy_channel.hub.page import asks, messages, sessions
from envoy_channel.hub.page.records import AskPage, MailPage, News, SessionPage, ShownMessage
from envoy_channel.hub.page.writes import OneMessage
from envoy_channel.hub.services import Principal, Services
from envoy_channel.protocol.history import CONVERSATION, HistoryRequest, Party
from envoy_channel.protocol.records import Count, Key, Label
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal
from envoy_channel.util.text import printable

HOLD_SECONDS = 20
LOOK_AGAIN_SECONDS = 3
"""A session that was killed announces nothing."""
ALL_TOPICS = "*"


class _Watching(TypedDict, total=False):
    seen: Key
    """The version that the page has."""
    hold: bool


class _SessionsRequest(_Watching, total=False):
    words: Label
    stopped: Count
    including: list[Key]


class _MailRequest(HistoryRequest, total=False):
    issue: Key
    direct: bool


class Lists:
    """Each public method is one route under `/page/read/`."""

    def __init__(
        self, hub: Services, history: History, database: AsksDatabase | None, approvals: Approvals
    ) -> None:
        self._hub = hub
        self._approvals = approvals
        self._history = history
        self._database = database
        self._news = _Watch(hub, shortest_rest=0.01)
        # Later, so that a new message is drawn before the whole list of sessions is.
        self._sessions = _Watch(hub, shortest_rest=0.3)
        self._waiting: dict[str, tuple[int, int]] = {}
        """By member, a revision of the asks and how many waited then."""

    async def news(self, request: Request, person: Principal) -> object:
        async def look() -> News:
            mail = self._history.revision
            revision, waiting = await self._asks().read(person, self._count_waiting)
            unread = 0
            with contextlib.suppress(Refusal):  # The list of mail says what is wrong.
                unread = await self._history.count_unread(person)
            prompts = await self._approvals.waiting(person)
            for prompt in prompts:
                prompt["name"] = printable(prompt["name"])
                prompt["folder"] = printable(prompt["folder"])
            return News(
                mail=mail, asks=revision, waiting_asks=waiting, unread=unread, prompts=prompts
            )

        return await self._news.answer(request, await read_record(request, _Watching), look)

    async def sessions(self, request: Request, person: Principal) -> object:
        asked = await read_record(request, _SessionsRequest)

        async def look() -> SessionPage:
            rows = await self._hub.sessions(stopped=True)
            return sessions.listing(
                [row for row in rows if person.acts_for(row.get("member", ""))],
                self._hub.inboxes,
                words=asked.get("words", ""),
                stopped=asked.get("stopped", 0),
                including={self._hub.line(inbox)[0] for inbox in asked.get("including", [])},
            )

        return await self._sessions.answer(request, asked, look)

    async def mail(self, request: Request, person: Principal) -> MailPage:
        asked = await read_record(request, _MailRequest)
        if asked.get("issue") or asked.get("direct"):
            return await self._written(person, asked)
        if asked.get("topic"):
            asked["kinds"] = ["event"]
        elif asked.get("thread"):
            asked["kinds"] = [*CONVERSATION, "event"]
        if asked.get("topic") == ALL_TOPICS:
            del asked["topic"]
        asked["limit"] = messages.PAGE
        asked["text_limit"] = messages.FOLD_AT
        opening = "changed_after" not in asked and "before" not in asked
        page = await (self._history.page if opening else self._history.page_so_far)(person, asked)
        shown = await anyio.to_thread.run_sync(messages.shown, page["entries"], person.name)
        has_direct = opening and await self._has_direct(person, asked)
        return MailPage(
            messages=shown, more=page["more"], revision=page["revision"], has_direct=has_direct
        )

    async def message(self, request: Request, person: Principal) -> ShownMessage:
        entry = await self._history.entry(person, (await read_record(request, OneMessage))["id"])
        unfold = partial(messages.shown, [entry], person.name, whole=True)
        return (await anyio.to_thread.run_sync(unfold))[0]

    async def asks(self, request: Request, person: Principal) -> AskPage:
        asked = asks.AsksRequest.read(parse_body(await web.json_body(request)))
        page = await self._asks().read(person, lambda call: asks.page(call, asked))
        for card in page["asks"]:
            self._name(person, [card["author"], *(reply["author"] for reply in card["replies"])])
            self._name(person, [card["outcome"]["by"]] if card["outcome"] else [])
        return page

    def _asks(self) -> AsksDatabase:
        return web.require(self._database)

    def _count_waiting(self, call: ApiCall) -> tuple[int, int]:
        revision = asks.revision(call)
        if self._waiting.get(call.member, (None,))[0] != revision:
            self._waiting[call.member] = (revision, asks.count_waiting(call))
        return self._waiting[call.member]

    async def _written(self, person: Principal, asked: _MailRequest) -> MailPage:
        """A conversation that asks.db holds: an issue's, or else that with the first address."""
        span = messages.Span(asked.get("before"), asked.get("changed_after"))
        inboxes = self._inboxes(asked)

        def job(call: ApiCall) -> tuple[messages.Written, int]:
            if key := asked.get("issue"):
                return messages.of_issue(call, key, span), asks.revision(call)
            return messages.of_session(call, inboxes, span), asks.revision(call)

        written, revision = await self._asks().read(person, job)
        draw = partial(messages.shown, written.entries, person.name, whole=True)
        shown = await anyio.to_thread.run_sync(draw)
        self._name(person, [each["sender"] for each in shown])
        return {
            "messages": shown,
            "more": written.more,
            "revision": revision,
            "title": written.title,
        }

    async def _has_direct(self, person: Principal, asked: _MailRequest) -> bool:
        if len(asked.get("between", [])) != 1:
            return False
        job = partial(messages.of_session, inboxes=self._inboxes(asked), span=messages.Span())
        return bool((await self._asks().read(person, job)).entries)

    def _inboxes(self, asked: _MailRequest) -> list[str]:
        return [inbox for each in asked.get("between", []) for inbox in self._hub.inboxes(each)]

    def _name(self, person: Principal, parties: list[Party]) -> None:
        """Call each session what it is called now. asks.db has only its title at the time."""
        for party in parties:
            inbox = party.get("inbox")
            if not inbox:
                continue
            name = self._hub.address_of(inbox)
            if name != inbox:
                party["name"] = printable(name)
            member = self._hub.member_of(inbox)
            if member not in ("", person.member):
                party["name"] = f"{member}:{party['name']}"


class _Watch:
    """Holds requests for one list until it changes, and paces how often that is looked at."""

    def __init__(self, hub: Services, shortest_rest: float) -> None:
        self._hub = hub
        self._shortest_rest = shortest_rest
        self._rest = shortest_rest

    async def answer(
        self,
        request: Request,
        asked: _Watching,
        look: Callable[[], Awaitable[Mapping[str, object]]],
    ) -> object:
        """What `look` gives, once it is not the version seen; or else only that version."""
        deadline = time.monotonic() + (HOLD_SECONDS if asked.get("hold") else 0)
        while True:
            if asked.get("seen"):
                await anyio.sleep(self._rest)
            change = await self._hub.wait_for_change(0)
            began = time.thread_time()
            state = await look()
            version = hashlib.sha256(jsontext.encode(state)).hexdigest()[:32]
            # On a busy hub there is always news. Resting keeps a page to a tenth of its time.
            self._rest = min(max(9 * (time.thread_time() - began), self._shortest_rest), 2)
            if version != asked.get("seen"):
                return {**state, "version": version}
            if time.monotonic() >= deadline or await request.is_disconnected():
                return {"version": version}
            with anyio.move_on_after(LOOK_AGAIN_SECONDS):
                await self._hub.wait_for_change(change)
