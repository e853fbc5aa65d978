import pytest

from support.dispatch_standin import HANG, Answer


def last(table):
    return list(table.values())[-1]


def sent(server):
    return {key: value for key, value in server.writes()[-1].body.items() if key != "actor"}


def test_a_comment_goes_on_the_issue_or_on_a_quoted_passage(dispatch, server, world):
    said = dispatch("comment --issue OPS-1 --body Fine.")
    assert said == f"Posted comment {last(world.comments)['id']}\n"
    assert server.calls() == ["POST /issues/OPS-1/comments"]
    dispatch("comment --ref dispatch://OPS-1/spec --quote Spec --occurrence 0 --body Why?")
    anchor = {"artifact": world.issues["OPS-1"]["primary_artifact_id"], "quote": "Spec"}
    assert sent(server) == {"body": "Why?", "anchor": anchor | {"occurrence": 0}}


def test_a_reply_to_a_block_is_split_into_the_id_and_the_block(dispatch, server, world):
    parent = world.add_comment("OPS-1", "Two points")["id"]
    dispatch(
        f"comment --issue OPS-1 --body Yes --reply-to dispatch://OPS-1/comment/{parent}#b-p%2E2"
    )
    assert sent(server) == {"body": "Yes", "reply_to": parent, "reply_to_block": "p.2"}
    parent = world.add_message("OPS-1", "Two points")["id"]
    dispatch(f"message --body Yes --in-reply-to dispatch://OPS-1/message/{parent}#b-b2")
    assert sent(server) == {"body": "Yes", "in_reply_to": parent, "in_reply_to_block": "b2"}


def test_a_reply_on_an_ask_says_whose_turn_it_is_and_gives_no_advice_about_it(dispatch, world):
    ask_id = world.add_ask("OPS-1", "Ship?")["id"]
    world.extra_advice = {"session_writes_since_human": 9}
    said = dispatch(f"comment --issue OPS-1 --reply-to-ask {ask_id} --turn agent --body Checking")
    first, notice = said.splitlines()
    comment_id = last(world.comments)["id"]
    assert first == f"Replied on ask {ask_id} (comment {comment_id}; ask now waiting on agent)."
    assert notice.startswith(f"Following ask {ask_id} on OPS-1:")


def test_a_suggestion_needs_no_body_and_may_delete(dispatch, server, world):
    document = world.store("OPS", "runbook.md", "Stop it now.\n")
    said = dispatch("suggest --project OPS --artifact runbook-md --quote now --replace-with=")
    assert said == f"Posted suggestion {last(world.comments)['id']}\n"
    assert server.writes()[-1].path == f"/artifacts/{document['id']}/comments"
    anchor = {"artifact": document["id"], "quote": "now"}
    assert sent(server) == {"anchor": anchor, "suggestion": {"replace_with": ""}}


def test_a_comment_is_resolved_by_id_or_by_an_address_with_a_prefix(dispatch, world):
    document = world.store("OPS", "runbook.md", "Text\n")
    one, other = world.add_comment("OPS-1", "A"), world.add_comment(document["id"], "B")
    said = dispatch(f"resolve-comment --comment urn:uuid:{one['id']}")
    assert said == f"Resolved comment {one['id']} on OPS-1.\n"
    address = f"dispatch://OPS/artifact/runbook-md/comment/{other['id'][:8]}"
    said = dispatch("resolve-comment --comment", address)
    assert said == f"Resolved comment {other['id']} on OPS/runbook-md.\n"
    assert one["resolved"] and other["resolved"]


def test_a_message_prints_its_address(dispatch, world):
    said = dispatch("message --issue OPS-1 --body-file -", input="  Started.\n\n")
    message = last(world.messages)
    assert said == f"Posted message {message['id']} (dispatch://OPS-1/message/{message['id']})\n"
    assert message["body"] == "  Started.\n\n"


def test_a_direct_reply_ignores_the_assigned_issue_and_is_not_posted_twice(dispatch, world):
    parent = world.write_to("s-1", "Is staging done?")["id"]
    line, assigned = f"message --in-reply-to {parent} --body", {"LEGION_ISSUE": "OPS-1"}
    said = dispatch(line, "Yes", env=assigned)
    assert said.startswith(f"Posted reply {last(world.messages)['id']}")
    assert f"dispatch read --message {parent}" in said
    assert dispatch(line, "Yes").startswith("Nothing was posted")
    assert dispatch(line, "Production too").startswith("Posted follow-up")
    assert [message["issue_key"] for message in world.messages.values()] == [None] * 3
    said = dispatch(f"read --message {last(world.messages)['id']}", env=assigned)
    assert said.index("Is staging done?") < said.index("Reply chain:") < said.index("Production")


def test_advice_comes_in_order_and_triage_only_once(dispatch, world):
    world.issues["OPS-1"]["status"] = "triage"
    asks = [world.add_ask("OPS-1", f"{number}" * 90) for number in range(3)]
    _, triage, still_open, posted = dispatch("message --issue OPS-1 --body A").splitlines()
    assert triage.startswith("OPS-1 is still in triage")
    assert f'"{"1" * 79}…" ({asks[1]["id"]}) and 1 more' in still_open
    assert posted.startswith("Posted. That is 4 posts") and "Stop" not in posted
    assert "triage" not in dispatch("comment --issue OPS-1 --body B")
    assert "Stop posting" in dispatch("message --issue OPS-1 --body C").splitlines()[-1]


def test_legion_moves_its_own_issues_out_of_triage(dispatch, world):
    world.extra_advice = {"issue_status": "triage", "legion_managed_status": True}
    assert "triage" not in dispatch("message --issue OPS-1 --body A")


TOPIC = "notifications.dispatch.issue.OPS-1.>"


@pytest.mark.parametrize(
    ("listener_says", "hinted"),
    [
        (Answer(404, {"error": "unknown session"}), True),
        (Answer(200, {"topics": ["notifications.dispatch.issue.OPS-1.ask.*"]}), True),
        (Answer(200, {"topics": ["notifications.dispatch.issue.*.>"]}), False),
        (Answer(500, {"error": "down"}), False),
        (HANG, False),
    ],
)
def test_a_write_suggests_subscribing_only_if_known_to_be_needed(
    dispatch, server, listener_says, hinted
):
    server.fail("GET", "/v1/interests/s-1", listener_says)
    said = dispatch("message --issue OPS-1 --body A", env={"ENVOY_URL": server.url})
    assert (f"envoy_subscribe {TOPIC}" in said) == hinted
    assert server.calls() == ["POST /issues/OPS-1/messages", "GET /v1/interests/s-1"]
