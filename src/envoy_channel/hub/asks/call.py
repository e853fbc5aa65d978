"""One request as its handler sees it, and the list of handlers."""

import uuid
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar, cast

from envoy_channel.hub.asks import inputs
from envoy_channel.hub.asks.inputs import (
    Body,
    Fields,
    OptionalText,
    Query,
    limit,
    not_found,
    quoted,
)
from envoy_channel.hub.asks.records import Event, Issue, session_of, stamp
from envoy_channel.hub.asks.tables import ISSUES, Record, Table, Tables
from envoy_channel.hub.services import Principal
from envoy_channel.protocol.dispatch_records import Actor, Origin
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.records import SessionRow
from envoy_channel.util.errors import Refusal

SomeBody = TypeVar("SomeBody", bound=Body)
SomeQuery = TypeVar("SomeQuery", bound=Query)
Handler = TypeVar("Handler", bound=Callable[..., object])
_Detail = Annotated[OptionalText, limit(4096)]


class Roster(NamedTuple):
    """What the hub knows of sessions. Each is the `Services` call of that name."""

    sessions: Callable[[], Sequence[SessionRow]]
    line: Callable[[str], list[str]]
    member_of: Callable[[str], str]


class Routing(TypedDict):
    route_status: str | None
    """`live` or `no_holder`, if there is a route."""
    route_holder: str | None


class _Origin(Fields, extra="ignore"):
    host: _Detail = None
    machine: _Detail = None
    cwd: _Detail = None
    tmux: _Detail = None
    pane: _Detail = None
    session_title: _Detail = None


class _ClaimedActor(Fields, extra="ignore"):
    code = "ACTOR_KIND"
    kind: str = ""
    id: Annotated[OptionalText, limit(320)] = None
    origin: _Origin | None = None


class ApiCall:
    """Who asks, what they sent, and the records that they may see.

    A handler runs on the database's thread, inside one transaction. It reads through `select` and
    `find`, which leave out what is private to another member.
    """

    def __init__(
        self,
        tables: Tables,
        principal: Principal,
        moment: datetime,
        roster: Roster,
        query: Sequence[tuple[str, str]] = (),
        body: Json | None = None,
    ) -> None:
        self.tables = tables
        self.principal = principal
        self.member = principal.member
        self.by_person = principal.kind == "person"
        self.moment = moment
        self.now = stamp(moment)
        self.roster = roster
        self.status = 200
        self.events: list[Event] = []
        self._query = [(key, value) for key, value in query if value]
        self._body = body or {}
        self._body_was_read = False

    def body(self, model: type[SomeBody]) -> SomeBody:
        self._body_was_read = True
        return model.read(self._body)

    def refuse_unread_body(self) -> None:
        if not self._body_was_read:
            self.body(Body)

    def query(self, model: type[SomeQuery]) -> SomeQuery:
        return model.read(dict(reversed(self._query)))

    def query_values(self, key: str) -> list[str]:
        """For a key that may be repeated."""
        return [value for name, value in self._query if name == key]

    @cached_property
    def actor(self) -> Actor:
        """Who writes. The credential decides between person and session, never the body."""
        claimed = _ClaimedActor.read(self._body.get("actor") or {})
        if self.by_person:
            # A local hub has one person, who may go by any name.
            chosen = claimed.id if claimed.kind == "user" else None
            return {"kind": "user", "id": self.member or chosen or self.principal.name or "person"}
        if claimed.kind != "session" or not claimed.id:
            raise claimed.invalid('this token needs an actor of kind "session" with an id')
        actor: Actor = {"kind": "session", "id": self.own_session(claimed.id)}
        if claimed.origin and (origin := claimed.origin.model_dump(exclude_none=True)):
            actor["origin"] = cast(Origin, origin)
        return actor

    def is_caller(self, actor: Actor) -> bool:
        if actor["kind"] == self.actor["kind"] == "session":
            return self.current_id(actor["id"]) == self.current_id(self.actor["id"])
        return (actor["kind"], actor["id"]) == (self.actor["kind"], self.actor["id"])

    def select(
        self,
        table: Table[Record],
        where: str = "1",
        *values: object,
        order: str = "rowid",
        limit: int = -1,
    ) -> list[Record]:
        if table.private and self.member:
            where = f"({where}) AND member IN ('', ?)"
            values = (*values, self.member)
        found = self.tables.select(table, f"WHERE {where} ORDER BY {order} LIMIT ?", *values, limit)
        return [record for record in found if self._may_see(record)] if self.member else found

    def find(self, table: Table[Record], key: str) -> Record | None:
        return next(iter(self.select(table, f"{table.key} = ?", key)), None)

    def load(self, table: Table[Record], key: str) -> Record:
        """As `find`, for a record that the request names."""
        noun = table.name.removesuffix("s")
        if table.key == "id":
            try:
                key = str(uuid.UUID(key))
            except ValueError:
                text = f"{quoted(key)} is not a whole {noun} id"
                raise Refusal(400, text, code=f"{noun.upper()}_ID_INPUT") from None
        record = self.find(table, key)
        if record is None:
            raise not_found(f"{noun} {quoted(key)}")
        return record

    def open_issue(self, key: str) -> Issue:
        issue = self.load(ISSUES, key)
        if issue["status"] == "done":
            raise Refusal(409, f"{key} is closed; reopen it first", code="ISSUE_CLOSED")
        return issue

    def own_session(self, session: str) -> str:
        """`session`, if the caller may act for it and read what it was told."""
        inputs.session_id(session)
        if self.member and self.roster.member_of(session) != self.member:
            text = f"{quoted(session)} is not one of {self.member}'s sessions"
            raise Refusal(403, text, code="NOT_YOUR_SESSION")
        return session

    @cached_property
    def sessions(self) -> dict[str, SessionRow]:
        """Every session that the hub knows, stopped ones too, by id."""
        return {row["session_id"]: row for row in self.roster.sessions()}

    def current_id(self, session: str) -> str:
        """The id that the session goes by now, which `/clear` changes."""
        return self.roster.line(session)[0]

    def is_running(self, session: str) -> bool:
        row = self.sessions.get(self.current_id(session))
        return row is not None and row.get("activity") != "stopped"

    def holder(self, route: str) -> str | None:
        """The session that `session:<id>` or `role:<name>` leads to, if the hub knows one."""
        kind, _, name = route.partition(":")
        if kind == "session":
            session = self.current_id(name)
            return session if session in self.sessions else None
        holders = (row for row in self.sessions.values() if name in row.get("roles", ()))
        return next((row["session_id"] for row in holders), None)

    def routing(self, route: str | None) -> Routing:
        """Whether an issue's route reaches a running session, and which."""
        holder = self.holder(route) if route else None
        if holder and self.is_running(holder):
            return {"route_status": "live", "route_holder": holder}
        return {"route_status": route and "no_holder", "route_holder": None}

    def _may_see(self, record: Any) -> bool:
        """An ask or a direct message from before the team had members goes with its session."""
        if record.get("member"):
            return True
        if "question" in record:
            session = session_of(record["author"])
        elif "thread_id" in record and record["issue_key"] is None:
            recipient = (record["target"] or "").removeprefix("session:")
            session = session_of(record["author"]) or recipient
        else:
            return True
        return session is None or self.roster.member_of(session) in ("", self.member)


class Endpoint(NamedTuple):
    method: str
    path: str
    """Below `/api/v1`, as Starlette writes it."""
    handler: Callable[..., object]
    """Takes the call, and the path's parameters by name."""
    person_only: bool


class Endpoints(list[Endpoint]):
    def add(self, route: str, *, person_only: bool = False) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            method, path = route.split()
            self.append(Endpoint(method, path, handler, person_only))
            return handler

        return register
