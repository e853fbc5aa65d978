"""The permission prompts that sessions are stuck on, and the person's answers to them.

A command can hold a secret, so a prompt is never stored, logged or published. It is in this
process's memory for as long as its session holds a request open, and the answer goes back only in
reply to that request. So no mail, topic or ask has a way to it.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from envoy_channel.hub import desktop
from envoy_channel.hub.http.body import json_response, read_record
from envoy_channel.hub.services import Identify, Principal, Services
from envoy_channel.hub.tasks import persist
from envoy_channel.protocol import approvals as rules
from envoy_channel.protocol.approvals import AnswerRequest, Decision, Listed, Listing, Prompt
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal
from envoy_channel.util.tasks import background, first_to_end
from envoy_channel.util.text import printable

MOST_PROMPTS = 1000
GRACE_SECONDS = 3.0
"""How long a prompt stays listed between two of its session's requests."""
_LATE = "that prompt is no longer waiting: it was answered already, or its session has gone on"


@dataclass
class _Waiting:
    listing: Listing
    member: str
    lapses_at: float
    id: str = field(default_factory=lambda: rules.ID_PREFIX + os.urandom(4).hex())
    since: int = field(default_factory=now_ms)
    decision: Decision | None = None
    answered: anyio.Event = field(default_factory=anyio.Event)
    closed: anyio.Event = field(default_factory=anyio.Event)
    collected: bool = False
    """Whether the session was given the decision."""

    @property
    def answers(self) -> list[Decision]:
        if not self.listing["answerable"]:
            return []
        return ["allow", "deny"] if rules.fits(self.listing["detail"]) else ["deny"]


class Approvals:
    """Owns the open prompts. Any of a member's agents may list one; only that person sees it."""

    def __init__(self, hub: Services, notifier: desktop.Desktop | None) -> None:
        self._hub = hub
        self._notifier = notifier
        self._by_key: dict[str, _Waiting] = {}

    async def hold(
        self, caller: Principal, listing: Listing, hung_up: Callable[[], Awaitable[object]]
    ) -> Listed:
        """List a new prompt and return at once, or wait for the answer to a listed one."""
        self._drop_lapsed()
        prompt = self._by_key.get(listing["key"])
        if prompt is None:
            return Listed(id=self._open(caller, listing).id, decision=None)
        if prompt.member != caller.member:
            raise Refusal(403, "that session is not yours")
        prompt.lapses_at = anyio.current_time() + rules.WAIT_SECONDS + GRACE_SECONDS

        async def withdraw_on_hang_up() -> None:
            await hung_up()
            self._close(prompt)

        with anyio.move_on_after(rules.WAIT_SECONDS):
            await first_to_end(prompt.answered.wait, withdraw_on_hang_up)
        if prompt.decision is None or prompt.closed.is_set():
            return Listed(id=prompt.id, decision=None)
        prompt.collected = True
        self._close(prompt)
        return Listed(id=prompt.id, decision=prompt.decision)

    async def waiting(self, caller: Principal) -> list[Prompt]:
        """The person's open prompts, oldest first."""
        return await self._shown(self._open_to(caller))

    async def answer(self, caller: Principal, prompt_id: str, decision: Decision) -> Prompt:
        """Settle a prompt. It returns only once the session has the answer."""
        prompt = next((one for one in self._open_to(caller) if one.id == prompt_id), None)
        if prompt is None:
            raise Refusal(409, _LATE)
        if not prompt.answers:
            raise Refusal(
                403, "answer it in its terminal; `claude-envoy setup` lets you answer from here"
            )
        if decision not in prompt.answers:
            raise Refusal(403, "it is too long to show whole, so from here it can only be denied")
        prompt.decision = decision
        prompt.answered.set()
        with anyio.move_on_after(GRACE_SECONDS):
            await prompt.closed.wait()
        self._close(prompt)
        if not prompt.collected:
            raise Refusal(409, _LATE)
        return (await self._shown([prompt]))[0]

    def _open(self, caller: Principal, listing: Listing) -> _Waiting:
        if caller.member and caller.member != self._hub.member_of(listing["session_id"]):
            raise Refusal(403, "that session is not yours")
        if sum(one.member == caller.member for one in self._by_key.values()) >= MOST_PROMPTS:
            raise Refusal(429, f"{MOST_PROMPTS} prompts are waiting already")
        prompt = _Waiting(listing, caller.member, anyio.current_time() + GRACE_SECONDS)
        self._by_key[listing["key"]] = prompt
        self._hub.announce_change()
        # Otherwise the person is at the terminal.
        if self._notifier and listing.get("started_by_mail"):
            self._notifier.add(1)
        return prompt

    def _open_to(self, caller: Principal) -> list[_Waiting]:
        if caller.kind != "person":
            raise Refusal(403, "only a person can see or answer a permission prompt")
        self._drop_lapsed()
        mine = (one for one in self._by_key.values() if one.member == caller.member)
        return [one for one in mine if one.decision is None]

    def _drop_lapsed(self) -> None:
        now = anyio.current_time()
        for prompt in [one for one in self._by_key.values() if one.lapses_at < now]:
            self._close(prompt)

    def _close(self, prompt: _Waiting) -> None:
        if not prompt.closed.is_set():
            prompt.closed.set()
            del self._by_key[prompt.listing["key"]]
            self._hub.announce_change()

    async def _shown(self, prompts: list[_Waiting]) -> list[Prompt]:
        names = {}
        if prompts:
            with contextlib.suppress(Refusal):  # A prompt can be answered while the bus is down.
                rows = await self._hub.sessions()
                names = {row["session_id"]: row.get("name") or row.get("title") for row in rows}
        return [
            Prompt(
                id=one.id,
                session_id=one.listing["session_id"],
                name=names.get(one.listing["session_id"]) or one.listing["session_id"],
                tool=printable(one.listing["tool"]),
                detail=printable(one.listing["detail"]),
                folder=one.listing["folder"],
                since=one.since,
                answers=one.answers,
            )
            for one in prompts
        ]


@contextlib.asynccontextmanager
async def running(hub: Services) -> AsyncIterator[Approvals]:
    notifier = desktop.for_site(hub.site, "permission prompt")
    async with background() as tasks:
        if notifier:
            tasks.start_soon(persist, "desktop notifications", notifier.show_next)
        yield Approvals(hub, notifier)


def api_routes(hub: Services, approvals: Approvals) -> list[BaseRoute]:
    async def by_bearer_token(request: Request) -> Principal:
        return hub.caller(request)

    async def hold(request: Request) -> Response:
        caller = hub.caller(request)
        listing = await read_record(request, Listing)
        # After the body, all that a connection can still say is that it has closed.
        return _json(await approvals.hold(caller, listing, request.receive))

    listing = Route("/v1/approvals", hold, methods=["POST"])
    return [listing, *person_routes("/v1", approvals, by_bearer_token, by_bearer_token)]


def person_routes(
    prefix: str, approvals: Approvals, reader: Identify, writer: Identify
) -> list[BaseRoute]:
    """Listing and answering, for the API and for the page, which tell who calls differently."""

    async def waiting(request: Request) -> Response:
        return _json(await approvals.waiting(await reader(request)))

    async def answer(request: Request) -> Response:
        caller = await writer(request)
        given = await read_record(request, AnswerRequest)
        return _json(await approvals.answer(caller, request.path_params["id"], given["decision"]))

    return [
        Route(f"{prefix}/approvals", waiting),
        Route(f"{prefix}/approvals/{{id}}/answer", answer, methods=["POST"]),
    ]


def _json(value: object) -> Response:
    response = json_response(value)
    response.headers["Cache-Control"] = "no-store"
    return response
