"""One NATS connection that is redialled for ever, and the replies that come in on it.

Replies of two kinds share one subscription, so they are seen in the order the server sent them.
Sessions may publish to `ANSWERS` and to nothing else, which keeps JetStream's replies out of
their reach.
"""

import asyncio
import itertools
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import anyio
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.errors import APIError

from envoy_channel.hub.limits import ANSWERS, HEADER_ROOM, MESSAGE_BYTES
from envoy_channel.hub.tasks import Signal, wait_set
from envoy_channel.net import nats_dialler
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.errors import Refusal

REQUEST_SECONDS = 2.0
PING_SECONDS = 3.0

_NO_JETSTREAM = "JetStream is off, or its stream has no leader"

T = TypeVar("T")
Handler = Callable[[Msg], None]
log = logging.getLogger(__name__)


class Unavailable(Refusal):
    """The bus or a stream did not answer. What was asked may still have happened."""

    def __init__(self, cause: str) -> None:
        super().__init__(503, f"envoy: the message bus did not answer ({cause})")


class Declined(Refusal):
    """JetStream answered with an error, or would have."""

    def __init__(self, cause: str, code: int | None = None, *, full: bool = False) -> None:
        full = full or bool(re.search("maximum (bytes|messages)", cause))
        reason = "its stream is full" if full else "it could not write it"
        text = f"envoy: the message bus refused the message because {reason} ({cause})"
        super().__init__(503, text)
        self.cause = cause
        self.code = code


def unheard(message: Msg) -> bool:
    """Whether this is the server's word that nobody subscribes to what was just published."""
    return bool(message.headers and message.headers.get("Status") == "503")


class BrokerLink(NamedTuple):
    """The server that the hub is connected to."""

    url: str
    tls_name: str | None
    """The name that its certificate must have, if that is not the one in `url`."""
    lost: asyncio.Event
    """Set when the hub leaves it."""


class HubBus:
    """Owns the connection, and the subjects on which replies are expected."""

    def __init__(self, urls: Sequence[str], **credentials: Any) -> None:
        """`credentials` are options of the NATS client's `connect`."""
        self.id = os.urandom(8).hex()
        self.connected_at = 0.0
        self.trouble = "not connected yet"
        self.silence = asyncio.Event()
        """Set when JetStream fails to answer, or has lost the files that it writes to."""
        self.connections: Signal[[]] = Signal()
        """Announced each time that a connection is made."""
        self.answers: Signal[[Msg]] = Signal()
        """The answers that no `expect` waits for."""
        self._urls = urls
        self._dialler = nats_dialler.Dialler(f"claude-envoy-hub-{self.id}", seconds=2)
        self._credentials = credentials
        self._client = Client()
        self._jetstream = self._client.jetstream()
        self._up = asyncio.Event()
        self._lost = asyncio.Event()
        self._left = asyncio.Event()
        self._logged: list[str] = []
        self._numbers = itertools.count()
        self._expected: dict[str, Handler] = {}
        self._requests: set[Callable[[None], None]] = set()
        self._subscriptions: list[tuple[str, str, Callable[[Msg], Awaitable[None]]]] = []
        self.subscribe(f"_ENVOY.*.{self.id}.*", self._hear_reply)

    @property
    def connected(self) -> bool:
        return self._up.is_set()

    @property
    def message_bytes(self) -> int:
        return min(MESSAGE_BYTES, self._client.max_payload - HEADER_ROOM)

    @property
    def server_version(self) -> tuple[int, int]:
        version = self._client.connected_server_version
        return version.major, version.minor

    def link(self) -> BrokerLink:
        address = self._client.connected_url
        if not (self.connected and address):
            raise Unavailable(self.trouble)
        return BrokerLink(address.geturl(), self._client.options.get("tls_hostname"), self._left)

    def subscribe(
        self, subject: str, handler: Callable[[Msg], Awaitable[None]], queue: str = ""
    ) -> None:
        """Call before `run`. The subscription is renewed on every connection."""
        self._subscriptions.append((subject, queue, handler))

    async def run(self) -> None:
        retries = Backoff(0.01, 0.5)
        while True:
            try:
                await self._hold_connection(retries)
            except (OSError, nats.errors.Error, Unavailable, nats_dialler.DialError) as error:
                self._note(error)
            await anyio.sleep(retries.next_pause())

    async def wait_connected(self, seconds: float = REQUEST_SECONDS) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self._up.wait()
        except TimeoutError:
            raise Unavailable(self.trouble) from None

    async def publish(
        self, subject: str, data: bytes, reply: str = "", headers: dict[str, str] | None = None
    ) -> None:
        if not self._up.is_set():
            await self.wait_connected()
        try:
            await self._client.publish(subject, data, reply, headers)
        except (OSError, nats.errors.Error) as error:
            raise Unavailable(str(error)) from error

    def answer_subject(self) -> str:
        """A new subject for a session to answer on, which nobody else can guess."""
        return f"{ANSWERS}{self.id}.{os.urandom(12).hex()}"

    def expect(self, handler: Handler, *, from_session: bool = False) -> str:
        """A new reply subject, whose messages go to `handler` until `forget`."""
        private = f"_ENVOY.reply.{self.id}.{next(self._numbers)}"
        subject = self.answer_subject() if from_session else private
        self._expected[subject] = handler
        return subject

    def forget(self, subject: str) -> None:
        self._expected.pop(subject, None)

    async def request(
        self,
        subject: str,
        data: bytes = b"",
        headers: dict[str, str] | None = None,
        receipt: asyncio.Event | None = None,
    ) -> bytes:
        """The reply to a message, sent to the hub itself if `subject` is empty.

        With `receipt` a session may reply as well, with no bytes, which sets the event.
        """
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Msg | None] = loop.create_future()

        def hear(message: Msg | None) -> None:
            if receipt and message and not message.data and not message.headers:
                receipt.set()
            elif not answer.done():
                answer.set_result(message)

        reply = self.expect(hear, from_session=receipt is not None)
        timer = loop.call_later(REQUEST_SECONDS, hear, None)
        try:
            await self.publish(subject or reply, data, reply, headers)
            self._requests.add(hear)
            message = await answer
        finally:
            self._requests.discard(hear)
            timer.cancel()
            if receipt:
                loop.call_later(REQUEST_SECONDS, self.forget, reply)
            else:
                self.forget(reply)
        return self._body(message)

    async def request_all(self, messages: Sequence[tuple[str, bytes]]) -> list[bytes]:
        """The reply to each subject and body. They go out together, and share one wait."""
        heard: dict[str, Msg] = {}
        ended = asyncio.Event()

        def hear(message: Msg | None) -> None:
            if message:
                heard[message.subject] = message
            if not message or len(heard) == len(messages):
                ended.set()

        replies = [self.expect(hear) for _ in messages]
        try:
            for (subject, data), reply in zip(messages, replies, strict=True):
                await self.publish(subject, data, reply)
            self._requests.add(hear)
            await wait_set(ended, REQUEST_SECONDS)
        finally:
            self._requests.discard(hear)
            for reply in replies:
                self.forget(reply)
        return [self._body(heard.get(reply)) for reply in replies]

    async def ask_session(
        self, subject: str, headers: dict[str, str], seconds: float
    ) -> bytes | None:
        """A session's one-word answer; None if it is not connected. Raises `TimeoutError`."""
        answers: asyncio.Queue[Msg] = asyncio.Queue()
        reply = self.expect(answers.put_nowait, from_session=True)
        try:
            await self.publish(subject, b"", reply, headers)
            with anyio.fail_after(seconds):
                answer = await answers.get()
        finally:
            self.forget(reply)
        return None if unheard(answer) else answer.data.strip()

    async def call(self, call: Callable[[JetStreamContext], Awaitable[T]]) -> T:
        """A call of the client's JetStream API. Raises `APIError` if JetStream says no."""
        if not self._up.is_set():
            await self.wait_connected()
        limit = asyncio.timeout(None)

        def give_up(_: None) -> None:  # The client would wait out its timeout on a dead connection.
            if not limit.expired():
                limit.reschedule(0)

        try:
            async with limit:
                self._requests.add(give_up)
                return await call(self._jetstream)
        except APIError as error:
            if error.err_code is None:
                raise Unavailable(_NO_JETSTREAM) from error
            raise
        except (OSError, nats.errors.Error) as error:
            raise self._unanswered() from error
        finally:
            self._requests.discard(give_up)

    async def round_trip(self) -> None:
        """Return once the server has handled all that was published before."""
        await self.request("")

    def _body(self, reply: Msg | None) -> bytes:
        if reply is None:
            raise self._unanswered()
        if unheard(reply):
            raise Unavailable(_NO_JETSTREAM)
        return reply.data

    def _unanswered(self) -> Unavailable:
        return Unavailable("no reply came" if self.connected else "the connection was lost")

    async def _hear_reply(self, message: Msg) -> None:
        self._expected.get(message.subject, self.answers.emit)(message)

    async def _hold_connection(self, retries: Backoff) -> None:
        client = await self._dialler.dial(
            self._urls,
            self._note,
            self._lost.set,
            flush_timeout=REQUEST_SECONDS,
            skip_subject_validation=True,
            **self._credentials,
        )
        self._client = client
        self._jetstream = client.jetstream(timeout=REQUEST_SECONDS)
        try:
            await self._begin(client)
            retries.reset()
            await self._watch(client)
        finally:
            self._up.clear()
            self._left.set()
            self._left = asyncio.Event()
            for give_up in list(self._requests):
                give_up(None)
            await nats_dialler.abandon(client)

    async def _begin(self, client: Client) -> None:
        for subject, queue, handler in self._subscriptions:
            await client.subscribe(subject, queue, handler)
        self.connected_at = time.monotonic()
        self.trouble = "reconnecting"
        self._logged.clear()
        self._up.set()
        log.info("connected to NATS")
        self.connections.emit()

    async def _watch(self, client: Client) -> None:
        while True:
            await wait_set(self._lost, PING_SECONDS)
            if not client.is_connected:
                return
            try:
                await self.round_trip()
            except Unavailable:  # The first may have fallen into this machine's sleep.
                await self.round_trip()

    def _note(self, error: Exception) -> None:
        text = str(error) or type(error).__name__
        if text not in self._logged:
            log.warning("NATS: %s", text)
        self._logged = [text, *(other for other in self._logged[:15] if other != text)]
        self.trouble = text
