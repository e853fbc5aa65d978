"""The HTTP API of Legion's daemon, as exchanges.

Credentials travel in request bodies and in some answers, so an error never quotes a body. The
daemon refuses members it does not know, so a request leaves out what is absent.
"""

import math
from collections.abc import Callable

from envoy_channel.hosts.legion.claim import Claim
from envoy_channel.protocol.http import Exchange, Json, NoAnswer, Pause, Request, Response
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import head

READY_ATTEMPTS = 3
READY_PAUSE = Pause(1.0)
_ROOT = "/legion/v1"
_CREDENTIALS = ("bootToken", "secret", "grantId")


class DaemonError(EnvoyError):
    """A call failed. `status` is 0 when nothing answered."""

    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status

    @property
    def passing(self) -> bool:
        """Whether the same request might succeed later."""
        return not 0 < self.status < 500


class DaemonAway(DaemonError):
    """The daemon itself said nothing: the connection failed, or a proxy answered for it."""

    def __init__(self, text: str, status: int, *, may_have_arrived: bool) -> None:
        super().__init__(text, status)
        self.may_have_arrived = may_have_arrived


class Daemon:
    """Describes the calls to the daemon at `url`. The caller runs them."""

    def __init__(self, url: str) -> None:
        self._url = url

    def register(
        self, *, boot_token: str, session_id: str, transcript: str, contract: int
    ) -> Exchange[Claim]:
        body = {
            "bootToken": boot_token,
            "sessionId": session_id,
            "ompSessionFile": transcript,
            "agentId": session_id,
            "pluginContract": contract,
        }
        answer = yield from self._call("/claims/register", body, _is_claim)
        return Claim(
            session_id=session_id,
            token=answer["claimToken"],
            **{name: answer[name] for name in ("tree", "issue", "role", "generation", "secret")},
        )

    def ready(self, claim: Claim) -> Exchange[None]:
        for attempt in range(1, READY_ATTEMPTS + 1):
            try:
                yield from self._call("/claims/ready", _proof(claim), None)
            except DaemonError as error:
                if attempt == READY_ATTEMPTS or not error.passing:
                    raise
                yield READY_PAUSE
            else:
                return

    def ready_for_update(self, claim: Claim, round_id: str, commit: str) -> Exchange[None]:
        body = {**_proof(claim), "round": round_id, **({"head": commit} if commit else {})}
        yield from self._call("/claims/ready-for-update", body, None)

    def record(self, issue: str, *, timeout: float = math.inf) -> Exchange[Json | None]:
        """The issue's record, or None if the daemon has none."""
        state = yield from self._call(
            "/state", None, lambda answer: isinstance(answer.get("issues"), dict), timeout
        )
        record = state["issues"].get(issue)
        return record if isinstance(record, dict) else None

    def grant(self, claim: Claim) -> Exchange[str]:
        """Leave for one write. It lasts a minute, and not past a restart of the daemon."""
        body = {
            "sessionId": claim.session_id,
            "secret": claim.secret,
            "tree": claim.tree,
            "issue": claim.issue,
        }
        answer = yield from self._call("/grants", body, lambda got: _has_texts(got, "grantId"))
        return str(answer["grantId"])

    def complete(self, grant: str, report: Json) -> Exchange[Json]:
        return self._call("/handoff/complete", {"grantId": grant, **report}, lambda _: True)

    def move_back(self, grant: str, move: Json) -> Exchange[Json]:
        return self._call("/phase/backward", {"grantId": grant, **move}, lambda _: True)

    def _call(
        self,
        route: str,
        body: Json | None,
        fits: Callable[[Json], bool] | None,
        timeout: float = math.inf,
    ) -> Exchange[Json]:
        """GET, or POST `body`. Success is an object that `fits`; without `fits`, an empty 204."""
        url = self._url + _ROOT + route
        if body is None:
            request = Request("GET", url, {}, None, timeout)
        else:
            headers = {"Content-Type": "application/json"}
            request = Request("POST", url, headers, jsontext.compact_ascii(body).encode(), timeout)
        call = f"{request.method} {_ROOT}{route}"
        try:
            response: Response = yield request
        except NoAnswer as error:
            text = f"Legion's daemon did not answer {call}: {error}"
            raise DaemonAway(text, 0, may_have_arrived=error.may_have_arrived) from error

        answer = jsontext.parse_object(response.body)
        if not 200 <= response.status < 300:
            raise _failure(call, response.status, answer, body or {})
        if fits is None and (response.status, response.body) == (204, b""):
            return {}
        if fits is not None and answer is not None and fits(answer):
            return answer
        raise DaemonError(
            f"{call} answered {response.status}, but not in the form this plugin knows; "
            "the daemon may be on another contract",
            response.status,
        )


def _proof(claim: Claim) -> Json:
    return {
        "claimToken": claim.token,
        "sessionId": claim.session_id,
        "secret": claim.secret,
        "generation": claim.generation,
    }


def _has_texts(answer: Json, *names: str) -> bool:
    return all(isinstance(answer.get(name), str) and answer[name] for name in names)


def _is_claim(answer: Json) -> bool:
    generation = answer.get("generation")
    return (
        _has_texts(answer, "claimToken", "tree", "issue", "role", "secret")
        and type(generation) is int
        and generation >= 1
    )


def _failure(call: str, status: int, answer: Json | None, sent: Json) -> DaemonError:
    if answer is None or not isinstance(answer.get("error"), str):
        text = f"{call} answered {status} with a page that is not the daemon's"
        if status >= 500:
            return DaemonAway(text, status, may_have_arrived=True)
        return DaemonError(f"{text}; check LEGION_DAEMON_URL", status)
    code = f" {answer['code']}" if answer.get("code") else ""
    why = f"{code}: {answer['error']}"
    for name in _CREDENTIALS:
        if name in sent:
            why = why.replace(sent[name], f"[{name}]")
    return DaemonError(head(f"{call} answered {status}{why}", 8000), status)
