"""One request as a handler sees it, and the table that leads to the handlers."""

import re
import uuid
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from envoy_channel.hub.asks.fields import Fields, Query, quoted, session_id, stamp
from envoy_channel.hub.asks.refusal import Refusal, not_found
from envoy_channel.hub.asks.store import Table, Tables
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.subjects import ROLE_NAME

_ORIGIN = ("host", "machine", "cwd", "tmux", "pane", "session_title")


class Roster(NamedTuple):
    """What the hub knows of sessions, as `Services.sessions` and `Services.line` give it."""

    sessions: Callable[[], Sequence[Json]]
    line: Callable[[str], list[str]]


class ApiCall:
    """A handler runs on the store's thread, inside one transaction."""

    def __init__(
        self,
        store: Tables,
        person: str | None,
        query: Query,
        body: Fields,
        moment: datetime,
        roster: Roster,
    ) -> None:
        self.store = store
        self.person = person
        """A name if the credential is a person's, and None if it is the sessions'."""
        self.query = query
        self.body = body
        self.moment = moment
        self.now = stamp(moment)
        self.status = 200
        self.events: list[Json] = []
        self.roster = roster

    @cached_property
    def sessions(self) -> dict[str, Json]:
        """Every session that the hub knows, stopped ones too, by id."""
        return {row["session_id"]: row for row in self.roster.sessions()}

    @cached_property
    def actor(self) -> Json:
        """Who writes. The credential decides between person and session, never the body."""
        claimed = self.body.get("actor", dict)
        if self.person:
            # A team shares the person token, so each holder may say who they are.
            named = claimed if claimed and claimed.get("kind") == "user" else {}
            name = Fields(named, "ACTOR_KIND").optional_text("id", 320)
            return {"kind": "user", "id": name or self.person}
        if not claimed or claimed.get("kind") != "session" or not claimed.get("id"):
            raise Refusal(
                400, "ACTOR_KIND", 'this token needs an actor of kind "session" with an id'
            )
        fields = Fields(claimed, "ACTOR_KIND")
        actor: Json = {"kind": "session", "id": session_id(fields.text("id", 128))}
        given = Fields(fields.get("origin", dict) or {}, "ACTOR_KIND")
        if origin := {key: text for key in _ORIGIN if (text := given.optional_text(key, 4096))}:
            actor["origin"] = origin
        return actor

    def heir(self, session: str) -> str:
        """The id that the session goes by now, which `/clear` changes."""
        return self.roster.line(session)[0]

    def is_caller(self, actor: Json) -> bool:
        if actor["kind"] == self.actor["kind"] == "session":
            return self.heir(actor["id"]) == self.heir(self.actor["id"])
        return (actor["kind"], actor["id"]) == (self.actor["kind"], self.actor["id"])

    def is_live(self, session: str) -> bool:
        session = self.heir(session)
        return session in self.sessions and self.sessions[session].get("activity") != "stopped"

    def holder(self, route: str) -> str | None:
        """The session that `session:<id>` or `role:<name>` leads to, if the hub knows one."""
        kind, _, name = route.partition(":")
        if kind == "session":
            return heir if (heir := self.heir(name)) in self.sessions else None
        return next((id for id, row in self.sessions.items() if name in row.get("roles", ())), None)

    def routing(self, route: str | None) -> Json:
        """Whether an issue's route reaches a running session, and which."""
        holder = self.holder(route) if route else None
        if holder and self.is_live(holder):
            return {"route": route, "route_status": "live", "route_holder": holder}
        return {"route": route, "route_status": route and "no_holder", "route_holder": None}

    def load(self, table: Table, key: str) -> Json:
        noun = table.removesuffix("s")
        if table in ("asks", "comments", "messages"):
            try:
                key = str(uuid.UUID(key))
            except ValueError:
                raise Refusal(
                    400, f"{noun.upper()}_ID_INPUT", f"{quoted(key)} is not a whole {noun} id"
                ) from None
        if (record := self.store.find(table, key)) is None:
            raise not_found(f"{noun} {quoted(key)}")
        return record

    def open_issue(self, key: str) -> Json:
        issue = self.load("issues", key)
        if issue["status"] == "done":
            raise Refusal(409, "ISSUE_CLOSED", f"{key} is closed; reopen it first")
        return issue

    def address(self, key: str) -> str | None:
        """A field that names a session or a role."""
        text = self.body.optional_text(key, 200)
        if text is None or re.fullmatch(f"role:{ROLE_NAME}", text):
            return text
        if not text.startswith("session:"):
            raise self.body.invalid(f"{key} must be session:<id> or role:<name>")
        session_id(text.removeprefix("session:"))
        return text


class Endpoint(NamedTuple):
    method: str
    path: list[str]
    handler: Callable[..., object]
    """Takes the call and the text of each `*` in the path."""
    invalid: str
    """The code for a body that is wrong."""
    person_only: bool


class Endpoints(list[Endpoint]):
    def add(
        self, route: str, invalid: str = "INVALID_JSON", *, person_only: bool = False
    ) -> Callable[[Callable[..., object]], Callable[..., object]]:
        def register(handler: Callable[..., object]) -> Callable[..., object]:
            method, path = route.split()
            self.append(Endpoint(method, path.split("/")[1:], handler, invalid, person_only))
            return handler

        return register

    def match(self, method: str, path: str) -> tuple[Endpoint, list[str]] | None:
        """The first endpoint that fits, with its arguments."""
        parts = path.split("/")[1:]
        for endpoint in self:
            if endpoint.method == method and len(endpoint.path) == len(parts):
                pairs = list(zip(endpoint.path, parts, strict=True))
                if all(wanted in ("*", given) for wanted, given in pairs):
                    return endpoint, [given for wanted, given in pairs if wanted == "*"]
        return None
