import pytest

PERSON = "user@example.com"


def keys(api, query=""):
    return [issue["key"] for issue in api(f"GET /issues?project=INBOX&{query}")]


def test_issues_are_numbered_within_their_project(api):
    api("POST /projects", key="OPS", name="Operations")
    assert api.refusal("POST /projects", key="OPS", name="Again") == (409, "PROJECT_EXISTS")
    assert api.refusal("POST /projects", key="o.p", name="x") == (400, "INVALID_PROJECT")
    assert api("POST /issues", project="OPS", title="Rotate keys")["key"] == "OPS-1"
    assert api.issue("Rotate keys") == "INBOX-2"
    assert api.refusal("POST /issues", project="NOPE", title="x") == (404, "NOT_FOUND")


def test_a_title_that_an_open_issue_has_needs_force(api):
    first = api.issue("Rotate the staging keys")
    refused = api.send("POST /issues", project="INBOX", title="rotate staging key").body
    assert [each["key"] for each in refused["candidates"]] == [first]
    assert api("POST /issues", project="INBOX", title="Rotate the production keys")["created"]
    api(f"PATCH /issues/{first}", status="done")
    assert api("POST /issues", project="INBOX", title="rotate staging key")["created"]


def test_an_external_issue_is_held_once(api):
    key = api.issue("Crash", external="example/app#7")
    again = api("POST /issues", project="INBOX", title="Other", external="Example/App#7")
    assert (again["key"], again["created"]) == (key, False)
    assert api("GET /issues/resolve?ref=example/app%237") == {"key": key}
    taken = api.refusal("PATCH /issues/INBOX-1", external_links=again["external_links"])
    assert taken == (409, "EXTERNAL_LINK_TAKEN")


def test_closing_withdraws_open_asks_and_reopening_brings_back_exactly_those(api):
    key = api.issue("Work")
    withdrawn, retracted = api.ask(on=key), api.ask(on=key)
    api(f"POST /asks/{retracted}/resolve", kind="retracted", reason="no need")
    api(f"PATCH /issues/{key}", PERSON, status="done")
    assert (api("GET /inbox"), api.woken()) == ([], ["asker"])
    assert api.refusal(f"POST /issues/{key}/asks", question="More?") == (409, "ISSUE_CLOSED")
    assert api.refusal(f"PATCH /issues/{key}", title="New") == (409, "ISSUE_CLOSED")

    api(f"PATCH /issues/{key}", status="todo")
    (reopened,) = api("GET /inbox")
    assert reopened["id"] == withdrawn
    assert "resolution" not in reopened


def test_the_default_issue_cannot_be_closed(api):
    assert api.send("PATCH /issues/INBOX-1", status="done").status == 409


def test_a_claim_holds_against_other_sessions_while_its_session_runs(api):
    route = f"/issues/{api.issue('Work')}/claim"
    api.sessions = [{"session_id": "first"}]
    since = api(f"POST {route}", "first")["claim"]["at"]
    assert api(f"POST {route}", "first")["claim"]["at"] == since
    for method in ("POST", "DELETE"):
        assert api.refusal(f"{method} {route}", "second") == (409, "ISSUE_CLAIMED")

    api.sessions[0]["activity"] = "stopped"
    assert api(f"POST {route}", "second")["claim"]["actor"]["id"] == "second"
    assert api.woken() == ["first"]
    api(f"POST {route}", PERSON)
    assert api.refusal(f"POST {route}", "first") == (409, "ISSUE_CLAIMED")


def test_a_person_is_heard_by_the_claimant_and_the_route_and_an_agent_is_not(api):
    key = api.issue("Work")
    api.sessions = [{"session_id": "holder", "roles": ["reviewer"]}]
    api(f"POST /issues/{key}/claim", "worker")
    api(f"PATCH /issues/{key}", route="role:reviewer")
    api(f"POST /issues/{key}/comments", body="progress")
    assert api.woken() == []
    api(f"POST /issues/{key}/comments", PERSON, body="stop")
    assert api.woken() == ["holder", "worker"]
    assert keys(api, "route_status=live") == [key]
    api.sessions = []
    assert keys(api, "route_status=no_holder") == [key]


def test_a_reply_joins_its_thread_and_reaches_the_sessions_in_it(api):
    post = "POST /issues/INBOX-1/comments"
    root = api(post, body="first")["id"]
    second = api(post, "other", body="second", reply_to=root)["id"]
    assert api(post, PERSON, body="third", reply_to=second)["reply_to"] == root
    assert api.woken() == ["asker", "other"]
    elsewhere = api.refusal(f"POST /issues/{api.issue('x')}/comments", body="x", reply_to=root)
    assert elsewhere == (400, "INVALID_COMMENT")
    assert api(f"POST /comments/{root}/resolve")["resolved"]
    assert not api(f"POST /comments/{root}/reopen", PERSON)["resolved"]
    assert api.refusal(f"PATCH /comments/{root}", PERSON, body="mine") == (403, "NOT_AUTHOR")


@pytest.mark.parametrize(("field", "as_value"), [("parent", str), ("blocked_by", lambda k: [k])])
def test_no_issue_leads_back_to_itself(api, field, as_value):
    top = api.issue("top")
    bottom = api.issue("bottom", **{field: as_value(api.issue("middle", **{field: as_value(top)}))})
    assert api.refusal(f"PATCH /issues/{top}", **{field: as_value(bottom)})[1] == "INVALID_ISSUE"


def test_lists_filter_page_and_keep_their_rank(api):
    a, b = api.issue("a", labels=["bug"], priority=0), api.issue("b")
    c = api.issue("c", parent=a, priority=1)
    assert keys(api, "label=bug") == [a]
    assert keys(api, "priority=0&priority=none") == ["INBOX-1", a, b]
    assert keys(api, f"parent={a}") == [c]
    since = api(f"PATCH /issues/{c}", status="done")["updated_at"]
    assert keys(api, f"updated_since={since}") == keys(api, "status=done") == [c]
    assert api(f"GET /issues/{a}")["progress"]["children"] == {"done": 1, "total": 1}

    api(f"PATCH /issues/{c}", rank={"before": a})
    api("PATCH /issues/INBOX-1", rank={"after": a})
    assert keys(api) == [c, a, "INBOX-1", b]
    page = api("GET /issues?project=INBOX&limit=1&offset=1")
    assert ([issue["key"] for issue in page["issues"]], page["total"]) == ([a], 4)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("rotating keys", {"issue", "ask"}),
        ('"staging key"', {"ask"}),
        ("key -staging", {"issue"}),
        ("cafe OR friday", {"comment", "ask"}),
        ("text: NEAR( key* AND ^", set()),
        ("key'); DROP TABLE asks; --", set()),
    ],
)
def test_search_knows_phrases_exclusions_and_or_and_nothing_else(api, query, found):
    api.issue("Rotate the key")
    api.answer(api.ask("Rotate the staging key?"), text="On Friday")
    api("POST /issues/INBOX-1/comments", body="Meet at the café")
    assert {hit["kind"] for hit in api(f"GET /search?q={query}")["results"]} == found


def test_a_new_ask_is_shown_what_was_already_answered(api):
    earlier = api.ask("Should we rotate the staging key?")
    api.answer(earlier, text="Only on Fridays")
    api.ask("Should we rename the staging branch?")
    asked = api("POST /issues/INBOX-1/asks", question="May I rotate keys now?")
    (hit,) = asked["advice"]["suggestions"]["related"]
    assert (hit["id"], hit["ask"]["answer"]["text"]) == (earlier, "Only on Fridays")
