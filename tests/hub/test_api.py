"""The listener's routes, as any client sees them."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from envoy_channel.hub.limits import TOPICS
from support.hub import Client, new_id, ok
from support.sandbox import eventually

SEND, PUBLISH, REGISTER = "/v1/messages/send", "/v1/messages/publish", "/v1/interests/subscribe"
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def known(hub):
    return hub.register(new_id(), capabilities=["aside"])["session_id"]


@pytest.mark.parametrize("token", [None, "wrong"])
def test_only_health_and_metrics_need_no_token(hub, token):
    stranger = Client(hub.sandbox, hub.url, token)
    for answer in (stranger.get("/v1/sessions"), stranger.post(SEND, {})):
        assert (answer.status_code, answer.json()) == (401, {"error": "unauthorized"})
    health = ok(stranger.get("/healthz"))
    assert (health["status"], health["hub"]) == ("healthy", {"version": 2})
    assert stranger.get("/metrics").status_code == 200


@pytest.mark.parametrize("source", ["human", "dispatch"])
def test_only_a_persons_token_speaks_as_a_person(hub, known, source):
    for path, to in ((SEND, {"target_session": known}), (PUBLISH, {"topic": "notifications.a.b"})):
        body = {**to, "message": "approved", "source": source}
        assert hub.post(path, body).status_code == 403
        assert ok(hub.person.post(path, body))["source"] == source


@pytest.mark.parametrize(
    "subject",
    [
        "notifications.agent.someone",
        "notifications.role.reviewer",
        "notifications.envoy.deliver.someone",
        "$JS.API.STREAM.INFO.ENVOY_NOTIFICATIONS",
        "$KV.envoy_hub.role.reviewer",
        "_ENVOY_MAIL.agent.someone",
        "_ENVOY.reply.hub.1",
    ],
)
def test_the_sessions_nats_user_can_publish_only_answers(hub, subject):
    session = hub.connect()
    session.publish(subject, b"{}")
    assert "permissions violation" in eventually(lambda: session.errors)[0]


def test_the_sessions_nats_user_cannot_hear_the_hubs_own_traffic(hub):
    session = hub.connect()
    session.subscribe("_ENVOY.>")
    assert "permissions violation" in eventually(lambda: session.errors)[0]


@pytest.mark.parametrize(
    ("path", "body", "status", "expected"),
    [
        (SEND, {"message": "m"}, 400, "target_session"),
        (SEND, {"target_session": "a", "message": " \n"}, 400, "message"),
        (SEND, {"target_session": "a", "message": 7}, 400, "message"),
        (SEND, {"target_session": "a", "message": "m", "urgency": "now"}, 400, "urgency"),
        (SEND, {"target_session": "a", "message": "m", "source": "cron"}, 400, "source"),
        (SEND, {"target_session": "a", "message": "m", "expires_at": True}, 400, "expires_at"),
        (PUBLISH, {"topic": "github.a", "message": "m"}, 400, "topic"),
        (PUBLISH, {"topic": "notifications.agent.a", "message": "m"}, 400, "topic"),
        (PUBLISH, {"topic": "notifications.envoy.deliver.a", "message": "m"}, 400, "topic"),
        (PUBLISH, {"topic": "notifications.a b\r\nPUB c", "message": "m"}, 400, "topic"),
        (PUBLISH, {"topic": "notifications.github.*", "message": "m"}, 400, "topic"),
        (PUBLISH, {"topic": "notifications." + "a" * 4032, "message": "m"}, 413, "topic"),
        (
            PUBLISH,
            {"topic": "notifications.a", "message": "m", "dedupe_key": "envoy.role.forward.x"},
            400,
            "dedupe_key",
        ),
        (REGISTER, {"session_id": "a:b"}, 400, "session_id"),
        (REGISTER, {"session_id": "a.>"}, 400, "session_id"),
        (REGISTER, {"session_id": "a" * 300}, 413, "session_id"),
        (REGISTER, {"session_id": "a", "port": 80}, 400, "port"),
        (REGISTER, {"session_id": "a", "delivery": {"epoch": "e\r\nA: b"}}, 400, "epoch"),
        (REGISTER, {"session_id": "a", "topics": ["a..b"]}, 400, "topics"),
        (REGISTER, {"session_id": "a", "topics": [1]}, 400, "topics"),
        ("/v1/roles/set", {"session_id": "a", "role": "Big Boss"}, 400, "role"),
        ("/v1/replay", {"session_id": "a.b"}, 400, "session_id"),
        ("/v1/replay", {"session_id": "a", "max_messages": 0}, 400, "max_messages"),
        ("/v1/replay", {"session_id": "a", "subjects": [{"subject": "a"}] * 33}, 400, "subjects"),
    ],
)
def test_a_bad_field_is_named(hub, path, body, status, expected):
    answer = hub.post(path, body)
    assert (answer.status_code, answer.json()["expected"]) == (status, [expected])


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff{}", b"[" * 500_000], ids=len)
def test_a_body_that_is_no_json_object_is_refused(hub, content):
    answer = hub.http.post(SEND, content=content, headers=JSON)
    assert (answer.status_code, answer.json()) == (400, {"error": "invalid json"})


def test_wrong_routes_types_and_sizes_are_refused_in_json(hub):
    assert hub.get("/v1/nothing").json() == {"error": "not found"}
    assert hub.get(SEND).json() == {"error": "method not allowed"}
    assert hub.http.post(SEND, content=b"{}").status_code == 415
    large = hub.post(SEND, {"message": "x" * 3_000_000})
    assert (large.status_code, "1048576 bytes" in large.json()["error"]) == (413, True)


def test_no_value_in_any_field_of_any_route_is_answered_500(hub, known):
    me, message = {"session_id": known}, {"message": "m", "payload": "{}", "source_session": known}
    delivery = {"consumer": True, "epoch": "e", "resume": {"stream_id": "s", "seq": 1}}
    inbox = {"subject": f"notifications.agent.{known}", "after": 0}
    routes = {
        SEND: {**message, "target_session": known, "idempotency_key": "k", "expires_at": 1},
        PUBLISH: {**message, "topic": f"notifications.role.{known}", "dedupe_key": "k"},
        REGISTER: {**me, "topics": ["a"], "delivery": delivery, "previous_session_id": "p"},
        "/v1/interests/unsubscribe": {**me, "topics": ["a"]},
        "/v1/roles/set": {**me, "role": "r", "soft": True, "previous_session_id": "p"},
        "/v1/replay": {**me, "subjects": [inbox], "max_messages": 1},
        f"/v1/sessions/{known}/report": {"taken": ["a"], "expired": ["a"], "presence": {"held": 1}},
        "/v1/addresses/resolve": {"address": "a:b@c", "project": {"id": "p", "name": "p"}},
        "/v1/messages/0123abcd/cancel": {"source_session": known},
    }

    def spoilt(value):
        yield from (None, -1, 10**30, 1.5, "", "\ud83d \0é\r\n.>", [[]], {"": {}})
        if isinstance(value, dict):
            yield from ({**value, name: bad} for name in value for bad in spoilt(value[name]))
        if isinstance(value, list):
            yield from ([bad] for bad in spoilt(value[0]))

    for path, good in routes.items():
        for body in map(json.dumps, spoilt(good)):
            assert hub.http.post(path, content=body, headers=JSON).status_code < 500, (path, body)
    for family in ("interests", "registry", "roles", "receipts", "sessions"):
        for name in ("%00", "%ff%0d%0a", "a%20b.%3e", "x" * 5000, "a?wait=nan"):
            for call in (hub.http.get, hub.http.delete):
                assert call(f"/v1/{family}/{name}").status_code < 500, (family, name)


def test_an_unknown_target_is_an_error(hub):
    answer = hub.post(SEND, {"target_session": "nobody", "message": "hello"})
    assert (answer.status_code, answer.json()) == (404, {"error": "no live session nobody"})


def test_an_envelope_has_a_summary_a_sender_and_no_null(hub, known):
    sender = hub.register(new_id(), title="builder", dir="/srv/app", host="box")["session_id"]
    text = "\n  " + "é" * 200 + "\nmore"
    sent = hub.send(known, text, source_session=sender, in_reply_to=None, supersedes="")
    assert (sent["payload_summary"], sent["payload"]) == ("é" * 159 + "…", text)
    assert sent["sender"] == {
        "session_id": sender,
        "machine": "box",
        "cwd": "/srv/app",
        "title": "builder",
    }
    assert {"in_reply_to", "supersedes"}.isdisjoint(sent)
    assert "payload" not in hub.send(known, "one line")


def test_half_a_surrogate_pair_is_replaced_not_fatal(hub, known):
    body = json.dumps({"target_session": known, "message": "cut \ud83d"})
    assert ok(hub.http.post(SEND, content=body, headers=JSON))["payload_summary"] == "cut \ufffd"


@pytest.mark.parametrize(
    ("payload", "status"),
    [
        ({"delivery": {"mode": "aside"}}, 200),
        ({"other": {"mode": "steer"}}, 200),
        ({"delivery": {"mode": "steer"}}, 403),
        ({"delivery": "aside"}, 403),
        ({"delivery": {"mode": "aside", "Mode": "steer"}}, 403),
    ],
)
def test_a_delivery_mode_must_be_one_the_target_offers(hub, known, payload, status):
    body = {"target_session": known, "message": "m", "payload": json.dumps(payload)}
    assert hub.post(SEND, body).status_code == status


def test_topics_are_merged_and_the_entry_is_replaced(hub):
    name = new_id()
    hub.register(name, title="first", topics=["notifications.b"])
    answer = hub.register(name, topics=["notifications.a"])
    assert answer["topics"] == ["notifications.a", f"notifications.agent.{name}", "notifications.b"]
    assert answer["delivery"] == {"mode": "core", "reason": "not_requested"}
    assert ok(hub.get(f"/v1/registry/{name}"))["title"] == ""
    assert ok(hub.get(f"/v1/interests/{name}")) in ok(hub.get("/v1/interests/"))


def test_too_many_topics_are_refused_and_the_old_ones_stay(hub, known):
    hub.register(known, topics=[f"notifications.many.{n}" for n in range(TOPICS)])
    answer = hub.post(REGISTER, {"session_id": known, "topics": ["notifications.one.more"]})
    assert (answer.status_code, f"at most {TOPICS}" in answer.json()["error"]) == (413, True)
    assert len(ok(hub.get(f"/v1/interests/{known}"))["topics"]) == TOPICS + 1


def test_a_github_repository_spelled_with_a_dot_gets_a_warning(hub, known):
    answer = hub.register(known, topics=["notifications.github.acme.app.js.pr.7"])
    assert "with _ for a dot" in answer["warnings"][0]


def test_interests_alone_make_no_session(hub):
    name = hub.register(new_id(), self_subscribed=False)["session_id"]
    assert hub.get(f"/v1/registry/{name}").status_code == 404
    assert hub.delete(f"/v1/interests/{name}").status_code == 204
    assert hub.get(f"/v1/interests/{name}").status_code == 404


def test_sessions_are_filtered_by_folder_and_title(hub):
    name = new_id()
    hub.register(name, dir=f"/srv/{name}", title="Review")
    assert [row["session_id"] for row in ok(hub.get("/v1/sessions", dir=name))] == [name]
    assert ok(hub.get("/v1/sessions", dir=name, title="review")) == []


def test_a_goodbye_counts_only_from_the_process_that_registered_last(hub):
    name = hub.register(new_id(), client_instance_id="new", topics=["a.b"])["session_id"]
    path = f"/v1/sessions/{name}"
    assert ok(hub.delete(path, client_instance_id="old"))["deleted"] is False
    assert hub.send(name, "hello")["state"] == "connected"
    assert ok(hub.delete(path, client_instance_id="new")) == {"deleted": True}
    assert hub.send(name, "hello")["state"] == "stopped"
    assert "a.b" in ok(hub.get(f"/v1/interests/{name}"))["topics"]
    nobody = hub.delete("/v1/sessions/nobody")
    assert (nobody.status_code, nobody.content) == (200, b"")


def test_metrics_count_messages_and_name_nobody(hub, known):
    def stored():
        text = hub.get("/metrics").text
        assert known not in text
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return next(s.value for s in samples if s.labels == {"outcome": "stored"})

    before = stored()
    hub.send(known, "counted")
    assert stored() == before + 1


class TestReplay:
    def replay(self, hub, name, *subjects, **fields):
        asked = [{"subject": subject, "after": after} for subject, after in subjects]
        return ok(hub.post("/v1/replay", {"session_id": name, "subjects": asked, **fields}))

    def test_subjects_share_a_limit_and_say_where_to_go_on(self, hub, known):
        inbox, topic = f"notifications.agent.{known}", f"notifications.slack.{known}.>"
        hub.register(known, topics=[topic])
        sent = [hub.send(known, text) for text in "abc"]
        hub.publish(topic.replace(">", "c.message"), "event")
        page = self.replay(hub, known, (inbox, 0), (topic, 0), max_messages=2)
        mail, events = page["subjects"]
        assert [json.loads(m["data"])["event_id"] for m in mail["messages"]] == [
            answer["event_id"] for answer in sent[:2]
        ]
        assert (mail["more"], mail["next_after"]) == (True, mail["messages"][-1]["seq"])
        assert (events["more"], events["next_after"]) == (True, 0)
        rest = self.replay(hub, known, (inbox, mail["next_after"]), (topic, 0), (inbox, None))
        assert [len(entry["messages"]) for entry in rest["subjects"]] == [1, 1, 0]
        assert {entry["next_after"] for entry in rest["subjects"]} == {rest["stream"]["last_seq"]}

    def test_a_page_holds_two_megabytes(self, hub, known):
        for _ in range(3):
            hub.send(known, "big", payload="x" * 900_000)
        (entry,) = self.replay(hub, known, (f"notifications.agent.{known}", 0))["subjects"]
        assert (len(entry["messages"]), entry["more"]) == (2, True)

    def test_no_session_is_replayed_anothers_inbox(self, hub, known):
        hub.send(known, "private")
        wanted = [f"notifications.agent.{known}", "notifications.agent.>", "notifications.slack.>"]
        name = hub.register(new_id(), topics=wanted[:2])["session_id"]
        for entry in self.replay(hub, name, *((subject, 0) for subject in wanted))["subjects"]:
            assert (entry["refused"], entry["messages"]) == ("not_followed", [])
