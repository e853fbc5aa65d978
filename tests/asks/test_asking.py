import json
from datetime import timedelta

import pytest

PERSON = "user@example.com"


def test_an_answer_is_queued_for_the_asker_as_dispatch_would_publish_it(api):
    ask = api.ask("Rotate the key?", "Today", "Friday", urgency="high")
    assert api.woken() == []
    api.answer(ask, "Today", text="After 14:00,\nplease.")

    direct, public = api.outbox()
    assert direct["topic"] == "notifications.agent.asker"
    assert public == {**direct, "topic": "notifications.dispatch.issue.INBOX-1.ask.answered"}
    event = json.loads(direct["payload"])
    assert direct["event_id"] == direct["dedupe_key"] == f"dispatch-{event['id']}"
    assert event["id"] < 2**53  # A JavaScript client reads it exactly.
    assert direct["payload_summary"] == "INBOX-1 ask answered: Today; note: After 14:00, please."
    assert (direct["source"], direct["in_reply_to"], direct["urgency"]) == ("dispatch", ask, "high")
    assert "source_session" not in direct
    assert (event["notify"], event["quiet"], event["seq"]) == (True, False, 2)
    assert event["actor"] == {"kind": "user", "id": PERSON}


def test_a_session_cannot_answer_or_pass_for_a_person(api):
    ask = api.ask()
    person = {"kind": "user", "id": PERSON}
    assert api.answer(ask, by="asker", text="yes", actor=person).body["code"] == "HUMAN_ONLY"
    for route in ("POST /issues/INBOX-1/comments", "POST /issues/INBOX-1/messages"):
        assert api.refusal(route, body="approved", actor=person) == (400, "ACTOR_KIND")
    assert api.refusal("POST /agents/asker/messages", body="approved") == (403, "HUMAN_ONLY")
    assert api(f"GET /asks/{ask}")["ask"]["state"] == "open"


def test_an_answer_to_a_question_that_was_since_reworded_is_refused(api):
    ask = api.ask("Delete the cache?", "Yes")
    edited = api(f"PATCH /asks/{ask}", question="Delete the database?")
    assert api.answer(ask, "Yes").body["code"] == "ASK_EDITED"
    unaware = api.refusal(f"POST /asks/{ask}/answer", PERSON, selected=["Yes"])
    assert unaware == (400, "ASK_REVISION_REQUIRED")
    assert api.answer(ask, "Yes", expected_edited_at=edited["edited_at"]).status == 200
    (edit,) = api(f"GET /asks/{ask}")["edits"]
    assert edit["previous"]["question"] == "Delete the cache?"


@pytest.mark.parametrize(
    ("selected", "text", "multiple", "accepted"),
    [
        (["A"], None, False, True),
        ([], "neither", False, True),
        (["A", "B"], None, True, True),
        (["A", "B"], None, False, False),
        (["A", "A"], None, True, False),
        (["C"], "why not", False, False),
        ([], " \n", False, False),
    ],
)
def test_an_answer_is_offered_options_or_words(api, selected, text, multiple, accepted):
    answer = api.answer(api.ask("Which?", "A", "B", multiple=multiple), *selected, text=text)
    assert answer.body.get("code") == (None if accepted else "INVALID_ANSWER")


def test_only_its_author_changes_an_answer_and_the_agent_is_told(api):
    ask = api.ask("Which?", "A", "B")
    first = api.answer(ask, "A").body["answer"]
    assert api.answer(ask, "B").body["code"] == "ASK_CLOSED"
    assert api.answer(ask, "B", expected_answer_at="earlier").body["code"] == "ASK_ANSWER_CHANGED"
    other = api.answer(ask, "B", by="other@example.com", expected_answer_at=first["at"])
    assert other.body["code"] == "NOT_ANSWERER"
    api.outbox()

    api.answer(ask, "B", expected_answer_at=first["at"])
    assert json.loads(api.outbox()[0]["payload"])["payload"]["previous_answer"] == first
    assert [each["selected"] for each in api(f"GET /asks/{ask}")["answers"]] == [["A"], ["B"]]
    (item,) = api("GET /agents/asker/answers")["items"]
    assert (item["selected"], item["replaced"]) == (["B"], True)


def test_a_settled_ask_stays_settled(api):
    retracted, answered = api.ask(), api.ask()
    api(f"POST /asks/{retracted}/resolve", kind="retracted", reason="found out")
    api.answer(answered, text="yes")
    assert api.answer(retracted, text="yes").body["code"] == "ASK_RESOLVED"
    again = api.refusal(f"POST /asks/{answered}/resolve", kind="resolved", reason="x")
    assert again == (409, "ASK_ANSWERED")
    assert api.refusal(f"PATCH /asks/{answered}", urgency="low") == (409, "ASK_NOT_OPEN")
    assert api.refusal(f"PATCH /asks/{api.ask()}", "other", urgency="low") == (403, "NOT_AUTHOR")


def test_replies_pass_the_turn_and_leave_the_ask_open(api):
    ask = api.ask()

    def reply(by, **more):
        api("POST /issues/INBOX-1/comments", by, ask_id=ask, body="hm", **more)
        (row,) = api("GET /asks/open?author_session=asker")["asks"]
        return row["waiting_on"], api.woken()

    assert reply(PERSON, turn="human") == ("agent", ["asker"])
    assert reply("asker", turn="agent") == ("agent", [])
    assert reply("helper") == ("human", ["asker"])
    api.answer(ask, text="go")
    assert api.woken() == ["asker", "helper"]


def test_followers_hear_the_answer_and_each_speaks_only_for_itself(api):
    ask = api.ask()
    api(f"PUT /asks/{ask}/followers/other", "other")
    assert api.refusal(f"DELETE /asks/{ask}/followers/asker", "other")[1] == "FOLLOWER_FORBIDDEN"
    api(f"DELETE /asks/{ask}/followers/asker")
    assert api.refusal(f"DELETE /asks/{ask}/followers/asker") == (404, "FOLLOWER_NOT_FOUND")
    api.answer(ask, text="go")
    assert api.woken() == ["other"]


def test_open_asks_go_by_issue_priority_and_then_by_age(api):
    low, high = api.issue("low", priority=3), api.issue("high", priority=0)
    made = [api.ask(on=key) for key in ("INBOX-1", low, high, high)]
    api.ask(by="other")
    listed = api("GET /asks/open?author_session=asker")
    assert [ask["id"] for ask in listed["asks"]] == [made[2], made[3], made[1], made[0]]
    assert api("GET /asks/open?project=INBOX")["count"] == len(api("GET /inbox")) == 5
    assert api.refusal("GET /asks/open")[1] == "AUTHOR_SESSION_OR_PROJECT_REQUIRED"


def test_answers_lists_what_people_wrote_newest_first_for_three_days(api):
    ask = api.ask("Which?", "A")
    api("POST /issues/INBOX-1/comments", "other", ask_id=ask, body="an agent's words")
    api("POST /issues/INBOX-1/comments", PERSON, ask_id=ask, body="why?")
    api.answer(ask, "A", text="go on")

    listing = api("GET /agents/asker/answers")
    assert [(item["relation"], item["text"]) for item in listing["items"]] == [
        ("answered_your_ask", "go on"),
        ("replied_on_your_ask", "why?"),
    ]
    assert listing["items"][0]["ref"] == f"dispatch://INBOX-1/ask/{ask}"
    cut = api("GET /agents/asker/answers?max_chars=4")
    assert (len(cut["items"]), cut["total"]) == (1, 2)
    api.now += timedelta(hours=73)
    assert api("GET /agents/asker/answers")["total"] == 0


@pytest.mark.parametrize(
    ("body", "code", "named"),
    [
        ({"question": " "}, "INVALID_ASK", "question"),
        ({"question": 7}, "INVALID_ASK", "question"),
        ({"question": "🙂" * 1001}, "CAP_EXCEEDED", "2002/2000"),
        ({"options": [{"label": str(n)} for n in range(9)]}, "CAP_EXCEEDED", "9/8"),
        ({"options": [{"label": "A"}, {"label": "A "}]}, "INVALID_ASK", "same label"),
        ({"options": ["A"]}, "INVALID_ASK", "option"),
        ({"urgency": "now"}, "INVALID_ASK", "blocking"),
        ({"urgancy": "high"}, "INVALID_JSON", "urgancy"),
        ({"question": "a\0b"}, "INVALID_JSON", "U+0000"),
        ({"question": "\ud800"}, "INVALID_JSON", "UTF-8"),
        ({"anchor": {"quote": "x"}}, "NOT_SERVED", "documents"),
        ({"actor": {"kind": "session", "id": "a.>"}}, "INVALID_SESSION_ID", "a.>"),
    ],
)
def test_a_bad_ask_is_refused_by_name_and_leaves_nothing(api, body, code, named):
    refused = api.send("POST /issues/INBOX-1/asks", **{"question": "Ship?", **body}).body
    assert refused["code"] == code
    assert named in refused["error"]
    assert api("GET /inbox") == api.outbox() == api("GET /search?q=ship")["results"] == []


def test_after_clear_a_session_still_owns_its_asks_and_hears_of_them_once(api):
    kept, dropped = api.ask(by="old"), api.ask(by="old")
    api.cleared = ["new", "old"]
    api.outbox()
    assert api("GET /asks/open?author_session=new")["count"] == 2
    assert api.refusal(f"PATCH /asks/{kept}", "other", urgency="low") == (403, "NOT_AUTHOR")
    edited = api(f"PATCH /asks/{kept}", "new", urgency="low")
    api("POST /issues/INBOX-1/comments", "new", ask_id=kept, body="More")
    api(f"DELETE /asks/{dropped}/followers/new", "new")
    assert api.woken() == []
    api.answer(kept, text="go", expected_edited_at=edited["edited_at"])
    api.answer(dropped, text="go")
    assert api.woken() == ["new"]
    assert api("GET /agents/new/answers")["total"] == 1


def test_after_clear_a_session_keeps_its_claim_its_route_and_its_conversations(api):
    api.sessions = [{"session_id": "old"}]
    key = api.issue("Rotate keys")
    api(f"POST /issues/{key}/claim", "old")
    api(f"PATCH /issues/{key}", route="session:old")
    sent = api("POST /agents/old/messages", api.PERSON, body="Private")["id"]
    api.sessions, api.cleared = [{"session_id": "new"}], ["new", "old"]
    assert api.refusal(f"POST /issues/{key}/claim", "other") == (409, "ISSUE_CLAIMED")
    assert api(f"GET /issues/{key}")["route_holder"] == "new"
    assert api.refusal(f"GET /messages/{sent}?session=other") == (403, "THREAD_FORBIDDEN")
    assert api(f"GET /messages/{sent}?session=new")["message"]["body"] == "Private"
    assert api(f"DELETE /issues/{key}/claim", "new")["claim"] is None


def test_a_short_inbox_keeps_the_newest(api):
    asks = [api.ask() for _ in range(3)]
    assert [ask["id"] for ask in api("GET /inbox?newest=2")] == asks[1:]
