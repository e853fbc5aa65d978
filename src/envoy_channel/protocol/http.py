"""HTTP conversations described without I/O.

An exchange is a generator. It yields each `Request` and is sent the `Response`, or has `NoAnswer`
raised at that point; it yields a `Pause` to wait; it returns its result. So a request, its retries
and the reading of its answer are written once, and either runner in `net` carries them out.
"""

from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from envoy_channel.util.errors import EnvoyError

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]


class Request(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes | None
    timeout: float
    """Seconds for the whole attempt, the answer's body included."""


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: bytes


class Pause(NamedTuple):
    seconds: float


class NoAnswer(EnvoyError):
    """The attempt ended with no complete answer."""

    def __init__(self, reason: str, *, may_have_arrived: bool) -> None:
        super().__init__(reason)
        self.may_have_arrived = may_have_arrived


Exchange: TypeAlias = Generator[Request | Pause, Any, T]
