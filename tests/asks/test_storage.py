import contextlib
import re
import sqlite3
import stat
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envoy_channel.hub.asks import schema
from envoy_channel.hub.asks.api import ENDPOINTS
from envoy_channel.util.errors import Refusal

ASK = "POST /issues/INBOX-1/asks"
PERSON = "user@example.com"


def test_a_repeated_request_is_answered_again_and_done_once(api, open_api):
    first = api.send(ASK, keys=["k"], question="Ship?")
    again = open_api().send(ASK, keys=["k"], question="Ship?")
    assert again == first._replace(replayed=True)
    assert len(api("GET /inbox")) == len(api.outbox()) == 1
    with pytest.raises(Refusal, match="another request"):
        api.send(ASK, keys=["k"], question="Something else?")
    api.now += timedelta(hours=25)
    assert not api.send(ASK, keys=["k"], question="Ship?").replayed


def test_a_session_can_neither_replay_nor_block_a_key_of_a_person(api):
    route, body = f"POST /asks/{api.ask()}/answer", b'{"text":"go","expected_edited_at":null}'
    statuses = [api.send(route, by, keys=["k"], raw=body).status for by in ("a", PERSON, "a")]
    assert statuses == [403, 200, 403]


def test_an_answer_is_not_kept_unless_its_envelope_is(api):
    ask = api.ask()
    api.store.run("CREATE TRIGGER full BEFORE INSERT ON outbox BEGIN SELECT raise(FAIL, 'x'); END")
    with pytest.raises(sqlite3.Error):
        api.answer(ask, text="go", keys=["k"])
    assert api(f"GET /asks/{ask}")["ask"]["state"] == "open"
    api.store.run("DROP TRIGGER full")
    assert api.answer(ask, text="go", keys=["k"]).status == 200


def test_a_restored_backup_does_not_use_an_event_id_again(api, open_api, tmp_path):
    ask = api.ask()
    api.store.run("VACUUM INTO ?", str(tmp_path / "backup.db"))
    api.answer(ask, text="lost with the disk")
    restored = open_api("backup.db")
    restored.now = api.now
    restored.answer(ask, text="given again")
    assert restored.outbox()[-1]["event_id"] != api.outbox()[-1]["event_id"]
    assert restored("GET /search?q=again")["total"] == 1


def test_the_database_and_its_journal_are_private(api, tmp_path):
    api.ask()
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize("version", range(1, len(schema.STEPS) + 1))
def test_a_database_of_any_released_version_opens_with_all_it_held(open_api, tmp_path, version):
    with contextlib.closing(sqlite3.connect(tmp_path / "asks.db")) as db:
        for step in range(1, version + 1):
            db.executescript(Path(__file__).with_name(f"version_{step}.sql").read_text())
    api = open_api()
    layout = "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY name"
    assert api.store.column(layout) == open_api("fresh.db").store.column(layout)
    (ask,) = api("GET /inbox")
    assert (ask["question"], len(api.outbox())) == ("Ship today?", 1)
    assert api("GET /search?q=ship")["total"] == 1
    api.answer(ask["id"], "Yes")
    assert api.woken() == ["asker"]


def test_a_step_happens_whole_or_not_at_all_and_a_newer_database_is_left_alone(api, tmp_path):
    api.ask()
    with contextlib.closing(sqlite3.connect(tmp_path / "asks.db", isolation_level=None)) as db:
        with pytest.raises(sqlite3.OperationalError):
            schema.migrate(db, [*schema.STEPS, "DELETE FROM asks; SELECT * FROM missing"])
        assert db.execute("PRAGMA user_version").fetchone() == (len(schema.STEPS),)
        schema.migrate(db, [*schema.STEPS, "CREATE TABLE later AS SELECT id FROM asks"])
        assert db.execute("SELECT count(*) FROM later").fetchone() == (1,)
        with pytest.raises(Refusal, match="update claude-envoy"):
            schema.migrate(db)


def test_the_work_of_a_request_does_not_grow_with_what_is_stored(api):
    def steps():
        counted = []
        api.store._db.set_progress_handler(lambda: counted.append(1), 10)
        key = api.issue("x")
        ask = api.ask("y", by=key, on=key, keys=[key])
        api(f"POST /issues/{key}/comments", ask_id=ask, body="z")
        for route in (f"/asks/open?author_session={key}", f"/issues/{key}", f"/asks/{ask}"):
            api(f"GET {route}")
        api(f"GET /inbox?id_prefix={ask[:8]}")
        api.answer(ask, text="z")
        api(f"GET /agents/{key}/answers")
        api.store._db.set_progress_handler(None, 0)
        return len(counted)

    # The word index merges its parts now and then, so take the least of a few.
    few = min(steps() for _ in range(3))
    for number in range(300):
        key = api.issue(f"filler{number}")
        api(f"POST /issues/{key}/comments", ask_id=api.ask(f"pad{number}", on=key), body="z")
    assert min(steps() for _ in range(3)) < 1.2 * few


def test_one_more_ask_costs_no_more_among_many_like_it(api):
    def steps_after(count):
        for number in range(count):
            api.ask(f"May I rotate the staging key {number}?")
        counted = []
        api.store._db.set_progress_handler(lambda: counted.append(1), 10)
        api("POST /projects/INBOX/related", text="May I rotate the staging key?")
        api.store._db.set_progress_handler(None, 0)
        return len(counted)

    old = api.ask("Shall we rotate the zebra certificate?")
    assert steps_after(150) * 1.2 > steps_after(450)
    (hit, *_) = api("POST /projects/INBOX/related", text="rotate the zebra")["related"]
    assert hit["id"] == old


_KEYS = """actor question options label selected text expected_edited_at body ask_id reply_to turn
title project key name status parent blocked_by labels priority route rank after external kind
reason external_links url target attempt error in_reply_to components origin id"""
_names = st.sampled_from(_KEYS.split())
_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4) | st.just("INBOX-1"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_names, inner, max_size=2),
    max_leaves=3,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.dictionaries(_names, _values, max_size=3), st.text(max_size=12))
def test_no_body_or_query_crashes_an_endpoint(api, body, word):
    names = {
        "issues": "INBOX-1",
        "projects": "INBOX",
        "asks": api.ask(),
        "comments": api("POST /issues/INBOX-1/comments", body="x")["id"],
        "messages": api("POST /issues/INBOX-1/messages", body="x")["id"],
    }
    query = "&".join(f"{key}={word}" for key in ("q", "since", "ref", "label", "id_prefix"))
    for method, path, *_ in ENDPOINTS:
        filled = re.sub(r"(\w+)/\{\w+\}", lambda at: f"{at[1]}/{names.get(at[1], 's')}", path)
        for by in ("asker", PERSON):
            assert api.send(f"{method} {filled}?{query}", by, **body).status < 500
