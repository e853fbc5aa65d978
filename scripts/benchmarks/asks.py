"""Asks over HTTP, on a new hub and on one with 10,000 issues and as many open asks."""

import itertools
import random
import time
import uuid
from datetime import UTC, datetime
from functools import partial
from unittest import mock

from benchmarks.harness import time_call, time_command
from envoy_channel.hub.asks import requests
from envoy_channel.hub.asks.api import ENDPOINTS
from envoy_channel.hub.asks.call import Roster
from envoy_channel.hub.asks.tables import Tables
from envoy_channel.hub.services import Principal
from envoy_channel.util import jsontext
from support.hub import Hub, ok
from support.installed import SHIM

SIZE = 10_000
ASKS = "/api/v1/issues/INBOX-1/asks"
QUIET = {"ENVOY_DESKTOP_NOTIFICATIONS": "0"}
ANSWER = {"selected": ["Yes"], "expected_edited_at": None}

# Word frequencies fall off as in prose, so that the commonest are in a large share of the texts.
_WORDS = [f"w{number}ord" for number in range(2000)]
_WEIGHTS = list(itertools.accumulate(1 / (number + 5) for number in range(2000)))
_random = random.Random(0)


def text(words):
    return " ".join(_random.choices(_WORDS, cum_weights=_WEIGHTS, k=words))


def write(hub, path, session="asker", **body):
    body["actor"] = {"kind": "session", "id": session}
    response = hub.http.post(path, json=body, headers={"Idempotency-Key": str(uuid.uuid4())})
    assert response.status_code == 201, response.text
    return response.json()


def ask(hub, path=ASKS, session="asker"):
    return write(hub, path, session, question=text(12), options=[{"label": "Yes"}])["id"]


def fill(hub, count, question=lambda: text(12)):
    """Straight into the database while the hub is down, and without the check for related items."""

    def post(path, arguments, **body):
        body["actor"] = {"kind": "session", "id": f"s{_random.randrange(100)}"}
        request = requests.ApiRequest(
            Principal("agent"), posts[path], arguments, body=jsontext.encode(body)
        )
        assert requests.carry_out(store, request, datetime.now(UTC), nobody).status == 201

    posts = {endpoint.path: endpoint for endpoint in ENDPOINTS if endpoint.method == "POST"}
    nobody = Roster(list, lambda session: [session], lambda session: "")
    ok(hub.get("/api/v1/projects"))
    hub.stop()
    store = Tables(str(hub.sandbox.state / "hub" / "asks.db"))
    unchecked = mock.patch("envoy_channel.hub.asks.search.suggestions", return_value={})
    with unchecked, store.transaction():
        for number in range(2, count + 2):
            post("/issues", {}, project="INBOX", title=text(6), force=True)
            post("/issues/{key}/asks", {"key": f"INBOX-{number}"}, question=question())
        store.run("DELETE FROM outbox")
    store.close()
    hub.start()


def cases(hub):
    session = hub.receiver("asker")

    def read(path):
        return lambda: time_call(lambda: hub.http.get(path).raise_for_status())

    def answer_to_session():
        route, heard = f"/api/v1/asks/{ask(hub)}/answer", len(session.frames)
        began = time.perf_counter()
        ok(hub.person.post(route, ANSWER))
        while len(session.frames) == heard:
            assert time.perf_counter() - began < 10
            time.sleep(0.0002)
        return (time.perf_counter() - began) * 1000

    return {
        "Ask, with the check for related items": lambda: time_call(ask, hub, session="other"),
        "Answer, until the session has the frame": answer_to_session,
        "A session's open asks": read("/api/v1/asks/open?author_session=asker"),
        "A session's answers": read("/api/v1/agents/asker/answers?max_chars=8000"),
        "A page of 50 issues": read("/api/v1/issues?project=INBOX&limit=50"),
        "Search for a common word": read(f"/api/v1/search?q={_WORDS[0]}"),
    }


def among_similar(bench):
    """The check for related items has the most to do when every ask is like the new one."""

    def similar():
        return f"May I rotate the staging key {uuid.uuid4().hex[:6]}?"

    def one_more(hub):
        return time_call(write, hub, ASKS, question=similar())

    with bench.sandbox() as few, bench.sandbox() as many:
        hubs = {}
        for sandbox, count in ((few, SIZE // 10), (many, SIZE)):
            hub = hubs[bench.scaled(count)] = Hub(sandbox, QUIET)
            fill(hub, bench.scaled(count), similar)
        cases = {count: partial(one_more, hub) for count, hub in hubs.items()}
        times = bench.interleave(cases, rounds=100)
    less, more = hubs
    label = f"One more ask among {more:,} similar ones; beside {less:,}"
    bench.row(label, "ms", times[more], times[less], at_most=1.1)


def run(bench):
    among_similar(bench)
    for size in (0, bench.scaled(SIZE)):
        with bench.sandbox() as sandbox:
            hub = Hub(sandbox, QUIET)
            fill(hub, size)
            times = bench.interleave(cases(hub), rounds=100)
            listing = {
                " ".join(("claude-envoy", *words)): partial(time_command, sandbox, [SHIM, *words])
                for words in (["asks"], ["asks", "--all"])
            }
            times |= bench.interleave(listing, rounds=10)
            for label, samples in times.items():
                bench.row(f"{label}; {size:,} issues and asks", "ms", samples)
