"""What every request to a team's hub passes first."""

import time
from collections import defaultdict

import anyio
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from envoy_channel.hub.auth import bearer_token, is_send, names_loopback
from envoy_channel.hub.http.application import explain
from envoy_channel.hub.limits import BODY_BYTES, Limits
from envoy_channel.hub.pace import Guesses, Pace
from envoy_channel.hub.services import Principal, Site
from envoy_channel.hub.store.state import StateBucket
from envoy_channel.hub.team.members import Members
from envoy_channel.protocol import team
from envoy_channel.util.errors import Refusal

_BURST_SECONDS = 10
_LONGEST_DELAY = 2.0
_BYTES_OF_ONE_REQUEST = 16 * 1024
_BESIDE_THE_ASKS = ("/v1/history", "/v1/approvals")
_TO_JOIN = (
    "ask for an invitation (`claude-envoy team invite NAME`, on the server) and run "
    f"`{team.JOIN_COMMAND}`"
)


class TeamAccess:
    """Says which member calls, paces each one, and ends what a revoked machine has open.

    It owns the limits and the list of open requests. `Members` owns who is who.
    """

    def __init__(self, site: Site, *, behind_proxy: bool, open_until_invited: bool = False) -> None:
        """With `open_until_invited`, a hub on loopback needs no token while it has no member."""
        member_rate = Limits.read(site.env).member_rate
        self._site = site
        self._behind_proxy = behind_proxy
        self._open_until_invited = open_until_invited
        self._member_rate = member_rate
        self._pace = Pace(member_rate, burst=member_rate * _BURST_SECONDS)
        self._guesses = Guesses()
        self._open: dict[tuple[str, str], set[anyio.CancelScope]] = defaultdict(set)
        self.members: Members

    def follow(self, state: StateBucket) -> None:
        """Call before the hub runs."""
        self.members = Members(state, self._cut_off)

    def require(self, request: HTTPConnection) -> Principal:
        token = bearer_token(request)
        principal = self.members.holder(token)
        if principal and self.is_revoked(principal):
            raise _revoked(principal)
        if principal and token.startswith(team.SEND_TOKEN) and not is_send(request):
            raise Refusal(401, "that token can only send a message")
        if principal:
            return principal
        if self._open_until_invited and not self.members.ever_had_any:
            # With no token to ask for, these headers are what keeps a web page's requests out.
            foreign_socket = request.scope["type"] == "websocket" and "origin" in request.headers
            if foreign_socket or not names_loopback(request):
                raise Refusal(421, "this hub has no members, so it answers only on loopback")
            return Principal("agent")
        if not token:
            raise Refusal(401, f"this hub is for its members: {_TO_JOIN}")
        if token.startswith(team.CREDENTIALS):
            raise Refusal(401, f"this hub does not know that token: {_TO_JOIN}")
        text = f"a team no longer shares a token and a NATS seed: {_TO_JOIN}"
        raise Refusal(401, text)

    def is_revoked(self, principal: Principal) -> bool:
        return self.members.is_revoked(principal)

    def wrap(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            request = HTTPConnection(scope)
            if not bearer_token(request):  # Each route that needs a credential refuses by itself.
                await app(scope, receive, send)
                return
            try:
                await self._serve(app, request, receive, send)
            except Refusal as refusal:
                await explain(refusal)(scope, receive, send)

        return guarded

    async def _serve(
        self, app: ASGIApp, request: HTTPConnection, receive: Receive, send: Send
    ) -> None:
        token = bearer_token(request)
        await self._check_guess(request, token)
        principal = self.members.holder(token)
        if principal is None or self.is_revoked(principal):
            await app(request.scope, receive, send)
            return
        self._check_place(request)
        answered = False

        async def watch_answer(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        running = self._open[principal.member, principal.machine]
        with anyio.CancelScope() as until_revoked:
            running.add(until_revoked)
            try:
                await self._take_turn(principal.member, request)
                await app(request.scope, receive, watch_answer)
            finally:
                running.discard(until_revoked)
        if until_revoked.cancelled_caught and not answered:
            raise _revoked(principal)

    async def _check_guess(self, request: HTTPConnection, token: str) -> None:
        """Bring the list of members up to date, and count a secret that is not on it."""
        if not token.startswith((*team.CREDENTIALS, team.INVITATION_CODE)):
            await self.members.refresh()  # It can only be a page's key, which its route checks.
            return
        attempt = (self._address(request), team.digest(token))
        if not self._guesses.may_try(*attempt, time.monotonic()):
            raise Refusal(429, "too many wrong tokens or invitations came from this address")
        unknown = not self.members.knows(token)
        # Counted before the first wait, so that guesses sent at once are limited too.
        self._guesses.note(*attempt, time.monotonic(), wrong=unknown)
        # A secret that this hub does not know may have been made on another a moment ago.
        await self.members.refresh(at_once=unknown)
        if unknown and self.members.knows(token):
            self._guesses.note(*attempt, time.monotonic(), wrong=False)

    def _check_place(self, request: HTTPConnection) -> None:
        """One hub has the history and the prompts. The others say which, and clients go there."""
        url = self.members.asks_url
        elsewhere = not self._site.serves_asks and url not in (None, self._site.url)
        if elsewhere and request.scope["path"].startswith(_BESIDE_THE_ASKS):
            raise Refusal(421, f"that is kept by the team's hub at {url}", kept_at=url)

    async def _take_turn(self, member: str, request: HTTPConnection) -> None:
        """A member past their rate is slowed, and refused only when far ahead of it."""
        now = time.monotonic()
        delay = self._pace.delay(member, now)
        if delay > _LONGEST_DELAY:
            text = f"one member can make {self._member_rate} requests a second; nothing was done"
            raise Refusal(429, text, reason="sender_rate_limited", retry_after_seconds=1)
        unstated = BODY_BYTES if "transfer-encoding" in request.headers else 0
        size = min(int(request.headers.get("content-length", unstated)), BODY_BYTES)
        self._pace.spend(member, 1 + size / _BYTES_OF_ONE_REQUEST, now)
        if delay:
            await anyio.sleep(delay)

    def _address(self, request: HTTPConnection) -> str:
        """A proxy adds the address that it saw at the end of the header."""
        forwarded = ",".join(request.headers.getlist("x-forwarded-for")).rpartition(",")[2].strip()
        if self._behind_proxy and forwarded:
            return forwarded[:64]
        return request.client.host if request.client else ""

    def _cut_off(self, member: str, machine: str) -> None:
        for request in self._open.pop((member, machine), ()):
            request.cancel()


def _revoked(principal: Principal) -> Refusal:
    text = f"{principal.member}'s machine {principal.machine} was revoked: {_TO_JOIN}"
    return Refusal(401, text)
