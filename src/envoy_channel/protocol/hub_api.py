"""The listener's HTTP API, as a client uses it. Legion's listener and our hub both serve it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote, urlencode

from envoy_channel.protocol.http import Exchange, Json, NoAnswer, Pause, Request, Response
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError

if TYPE_CHECKING:  # Building the records would slow every command's start.
    from envoy_channel.protocol.records import (
        Cancelled,
        Health,
        Interests,
        Origin,
        PendingMail,
        Published,
        PublishRequest,
        Receipt,
        Registered,
        RegisterRequest,
        Replayed,
        ReplaySubject,
        Replies,
        ReportAnswer,
        ReportRequest,
        Resolved,
        ResolveRequest,
        RoleHolder,
        RoleRequest,
        SendRequest,
        Sent,
        SentToSeveral,
        SessionRow,
    )

ATTEMPT_SECONDS = 5.0
REPLAY_SECONDS = 10.0
RETRY_PAUSE = Pause(0.25)
NO_ID = "the session has no id; set ENVOY_SESSION_ID outside Claude Code"


class HubError(EnvoyError):
    """The call failed. `status` is 0 when nothing answered."""

    def __init__(
        self, text: str, *, status: int = 0, body: Json | None = None, uncertain: bool = False
    ) -> None:
        super().__init__(text)
        self.status = status
        self.body = body or {}
        self.uncertain = uncertain
        """Whether some attempt may have taken effect."""

    @property
    def refused(self) -> bool:
        """Whether the request itself was at fault, so that repeating it is no use."""
        return 400 <= self.status < 500 and self.status not in (401, 408, 429)


def message_body(origin: Origin, message: str, **fields: object) -> SendRequest:
    """The body of a send, or with a `topic` of a publish. `fields` that are None are left out.

    It always has a key, so that trying it again is harmless.
    """
    body = {**origin, "message": message}
    body.update((name, value) for name, value in fields.items() if value is not None)
    if "idempotency_key" not in body:
        import uuid  # Slow to import, and most programs that call the hub send nothing.

        body["idempotency_key"] = str(uuid.uuid4())
    return cast("SendRequest", body)


class HubApi:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = url
        self._token = token

    def register(self, registration: RegisterRequest) -> Exchange[Registered]:
        return self.call("POST", "/v1/interests/subscribe", registration)

    def unsubscribe(self, session_id: str, topics: Iterable[str]) -> Exchange[None]:
        # To the listener an empty list means every topic and every role.
        if named := list(topics):
            body = {"session_id": session_id, "topics": named}
            yield from self.call("POST", "/v1/interests/unsubscribe", body, answer=object)

    def interests(self, session_id: str) -> Exchange[Interests]:
        if not session_id:  # Without one, the route lists every session.
            raise EnvoyError(NO_ID)
        return self.call("GET", f"/v1/interests/{_segment(session_id)}")

    def deregister(self, session_id: str, instance_id: str) -> Exchange[None]:
        path = f"/v1/sessions/{_segment(session_id)}"
        path += _query({"client_instance_id": instance_id})
        yield from self.call("DELETE", path, answer=object)

    def sessions(self, **filters: str | None) -> Exchange[list[SessionRow]]:
        """Filters are `dir`, `title` and `include`."""
        return self.call("GET", "/v1/sessions" + _query(filters), answer=list)

    def send(self, message: SendRequest) -> Exchange[Sent]:
        return self.call("POST", "/v1/messages/send", message)

    def publish(self, message: PublishRequest) -> Exchange[Published]:
        return self.call("POST", "/v1/messages/publish", message)

    def claim_role(self, claim: RoleRequest) -> Exchange[Interests]:
        return self.call("POST", "/v1/roles/set", claim)

    def role(self, name: str) -> Exchange[RoleHolder]:
        return self.call("GET", f"/v1/roles/{_segment(name)}")

    def replay(self, session_id: str, subjects: list[ReplaySubject]) -> Exchange[Replayed]:
        body = {"session_id": session_id, "subjects": subjects, "max_messages": 500}
        return self.call("POST", "/v1/replay", body, attempts=1, timeout=REPLAY_SECONDS)

    def health(self) -> Exchange[Health]:
        return self.call("GET", "/healthz", attempts=1)

    def receipt(self, event_id: str, *, wait: float = 0) -> Exchange[Receipt]:
        """Our hub only: what became of a message, waiting up to `wait` seconds while stored."""
        path = f"/v1/receipts/{_segment(event_id)}?wait={wait:g}"
        return self.call("GET", path, timeout=wait + ATTEMPT_SECONDS)

    def report(self, session_id: str, report: ReportRequest) -> Exchange[ReportAnswer]:
        """Our hub only: the session's `presence`, and the held messages it has now `taken`."""
        return self.call("POST", f"/v1/sessions/{_segment(session_id)}/report", report)

    def send_to_several(self, message: SendRequest) -> Exchange[list[Sent]]:
        """Our hub only: a send whose recipients are listed in `to`."""
        answer: SentToSeveral = yield from self.call("POST", "/v1/messages/send", message)
        return answer["sent"]

    def resolve(self, question: ResolveRequest) -> Exchange[Resolved]:
        """Our hub only: where an address leads, seen from this sender."""
        return self.call("POST", "/v1/addresses/resolve", question)

    def replies(self, event_id: str, *, after: int = 0, wait: float = 0) -> Exchange[Replies]:
        """Our hub only: the answers to a message, waiting up to `wait` seconds for the first."""
        path = f"/v1/messages/{_segment(event_id)}/replies?after={after}&wait={wait:g}"
        return self.call("GET", path, timeout=wait + ATTEMPT_SECONDS)

    def pending(self, after: int) -> Exchange[list[PendingMail]]:
        """Our hub only: the next few of the direct messages that wait for the caller's sessions."""
        return self.call("GET", f"/v1/pending?after={after}", answer=list)

    def cancel(self, event_id: str, origin: Origin) -> Exchange[Cancelled]:
        """Our hub only: withdraw a message, if no model has been given it."""
        return self.call("POST", f"/v1/messages/{_segment(event_id)}/cancel", origin)

    def call(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        *,
        answer: type = dict,
        attempts: int = 2,
        timeout: float = ATTEMPT_SECONDS,
    ) -> Exchange[Any]:
        """One call, sent again unchanged after no answer or a 5xx.

        `answer` is the type of the JSON that is expected. With `object` any success will do, such
        as the plain `ok` of an older listener. One of a team's hubs may pass the call to another.
        """
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        data = None
        if body is not None:
            headers["Content-Type"] = "application/json"
            data = jsontext.encode(body)
        request = Request(method, self.url + path, headers, data, timeout)
        uncertain = False
        while True:
            attempts -= 1
            try:
                return self._read(request, (yield request), answer)
            except NoAnswer as error:
                text = f"the listener at {self.url} did not answer: {error}"
                failure = HubError(text, uncertain=error.may_have_arrived)
            except HubError as error:
                failure = error
            kept_at = failure.body.get("kept_at") if failure.status == 421 else None
            if isinstance(kept_at, str) and request.url == self.url + path and kept_at != self.url:
                request = request._replace(url=kept_at + path)
                attempts += 1
                continue
            failure.uncertain = uncertain = uncertain or failure.uncertain
            if not attempts or 0 < failure.status < 500:
                raise failure
            yield RETRY_PAUSE

    def _read(self, request: Request, response: Response, answer: type) -> Any:
        status = response.status
        try:
            body = jsontext.parse(response.body)
        except ValueError:
            body = None
        succeeded = 200 <= status < 300
        if succeeded and isinstance(body, answer):
            return body
        if isinstance(body, dict) and isinstance(body.get("error"), str):
            text = _refusal(body)
        else:
            body = None
            text = f"{request.method} {request.url} answered {status}: "
            text += " ".join(response.body[:8192].decode(errors="replace").split())
        if self._token:  # A proxy's error page may quote the request.
            text = text.replace(self._token, "[token]")
        raise HubError(text[:600], status=status, body=body, uncertain=succeeded or status >= 500)


def fingerprint(event_ids: Iterable[str]) -> str:
    """A short text by which a session and our hub tell whether they mean the same messages."""
    checksums = [zlib.crc32(event_id.encode(errors="replace")) for event_id in event_ids]
    return f"{len(checksums)}-{sum(checksums):x}"


def _refusal(body: Json) -> str:
    text: str = body["error"]
    if isinstance(expected := body.get("expected"), list) and expected:
        text += f" (expected: {', '.join(map(str, expected))})"
    if state := body.get("state"):
        text += f" (the session is {state})"
    return text


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _query(fields: Mapping[str, str | None]) -> str:
    given = {name: value for name, value in fields.items() if value}
    return "?" + urlencode(given, errors="replace") if given else ""
