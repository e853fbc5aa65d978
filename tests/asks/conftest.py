import json
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import parse_qsl

import pytest
from starlette.routing import compile_path

from envoy_channel.hub.asks import requests
from envoy_channel.hub.asks.api import ENDPOINTS, projects
from envoy_channel.hub.asks.call import Roster
from envoy_channel.hub.asks.records import stamp
from envoy_channel.hub.asks.tables import Tables
from envoy_channel.hub.services import Principal
from support.hub import Hub
from support.sandbox import Sandbox


class Answer(NamedTuple):
    status: int
    body: object
    replayed: bool


PATHS = [(compile_path(endpoint.path)[0], endpoint) for endpoint in ENDPOINTS]


class Api:
    """The API on a real SQLite file, with no hub around it and a clock that the test moves.

    `by` is a session's id, or a person's name if it has an @ in it.
    """

    PERSON = "user@example.com"

    def __init__(self, path):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.sessions = []
        self.cleared = []
        """One session's ids, the present one first."""
        self.store = Tables(str(path))
        self.store.run("PRAGMA synchronous = OFF")
        projects.provide_default(self.store, stamp(self.now))

    def line(self, session):
        return self.cleared if session in self.cleared else [session]

    def send(self, route, /, by="asker", *, keys=(), raw=None, **body):
        method, address = route.split(" ", 1)
        path, _, query = address.partition("?")
        person = by if "@" in by else None
        if method != "GET" and not person:
            body.setdefault("actor", {"kind": "session", "id": by})
        data = json.dumps(body).encode() if raw is None else raw
        principal = Principal("person", name=person) if person else Principal("agent")
        endpoint, found = next(
            (endpoint, found)
            for pattern, endpoint in PATHS
            if endpoint.method == method and (found := pattern.match(path))
        )
        pairs = parse_qsl(query)
        request = requests.ApiRequest(principal, endpoint, found.groupdict(), pairs, data, keys)
        self.now += timedelta(seconds=1)
        roster = Roster(lambda: self.sessions, self.line, lambda session: "")
        reply = requests.carry_out(self.store, request, self.now, roster)
        return Answer(reply.status, json.loads(reply.body), reply.replayed)

    def __call__(self, route, /, by="asker", **body):
        answer = self.send(route, by, **body)
        assert answer.status in (200, 201), answer.body
        return answer.body

    def refusal(self, route, /, by="asker", **body):
        answer = self.send(route, by, **body)
        assert answer.status >= 400, answer.body
        return answer.status, answer.body["code"]

    def ask(self, question="Ship today?", *labels, by="asker", on="INBOX-1", **more):
        options = [{"label": label} for label in labels]
        return self(f"POST /issues/{on}/asks", by, question=question, options=options, **more)["id"]

    def answer(self, ask, *selected, by=PERSON, **more):
        body = {"selected": selected, "expected_edited_at": None, **more}
        return self.send(f"POST /asks/{ask}/answer", by, **body)

    def issue(self, title, **more):
        return self("POST /issues", project="INBOX", title=title, force=True, **more)["key"]

    def outbox(self):
        """Take the envelopes that wait to be published."""
        queued = self.store.column("SELECT envelope FROM outbox ORDER BY id")
        self.store.run("DELETE FROM outbox")
        return [json.loads(text) for text in queued]

    def woken(self):
        """Take the outbox, and name the sessions whose inboxes it was for."""
        topics = [envelope["topic"] for envelope in self.outbox()]
        return sorted(t.rpartition(".")[2] for t in topics if t.startswith("notifications.agent."))


@pytest.fixture
def open_api(tmp_path):
    opened = []

    def open_one(name="asks.db"):
        opened.append(Api(tmp_path / name))
        return opened[-1]

    yield open_one
    for each in opened:
        each.store.close()


@pytest.fixture
def api(open_api):
    return open_api()


@pytest.fixture(scope="module")
def hub():
    """One real hub for a module's tests."""
    with Sandbox() as sandbox:
        yield Hub(sandbox)
