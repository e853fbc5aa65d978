import json

from support.dispatch_standin import NO_ROUTE, Answer


def only(table):
    (item,) = table.values()
    return item


def test_an_ask_carries_its_options_and_its_session(dispatch, server, world, sandbox):
    options = ["--option", "Today: a blip: one minute", "--option", "Friday"]
    said = dispatch(
        "ask --issue OPS-1 --urgency high --multiple --question",
        "Start the rotation?",
        *options,
        env={"ENVOY_MACHINE_ID": "box", "DISPATCH_SESSION_TITLE": "Keys"},
    )
    origin = {"host": "claude", "machine": "box", "cwd": str(sandbox.project)}
    assert server.writes()[0].body == {
        "question": "Start the rotation?",
        "options": [{"label": "Today", "description": "a blip: one minute"}, {"label": "Friday"}],
        "multiple": True,
        "urgency": "high",
        "actor": {"kind": "session", "id": "s-1", "origin": origin | {"session_title": "Keys"}},
    }
    lines, ask_id = said.splitlines(), only(world.asks)["id"]
    assert lines[0] == f"Asked {ask_id} on OPS-1 (urgency high): Start the rotation?"
    assert lines[1].startswith("Related check (meaning and keywords): 1 item")
    assert lines[2].endswith(f"Key **rotation** · {server.url}/issues/OPS-1")
    assert lines[-1].startswith(f"Following ask {ask_id} on OPS-1:")
    assert f"dispatch follow --ask {ask_id} --action unfollow" in lines[-1]


def test_a_check_that_was_not_made_names_the_search_to_run(dispatch, world):
    world.extra_advice = {"suggestions": {"related": [], "missing": "timed out"}}
    said = dispatch("ask --issue OPS-1 --question", "Shall we ship release 4?")
    assert "not made: timed out" in said
    assert "dispatch search --project OPS --query 'Shall ship release'" in said


def test_a_ref_is_a_citation_beside_an_owner_and_the_owner_alone(dispatch, world):
    world.add_issue("OPS", "Other")
    dispatch("ask --issue OPS-1 --question Why? --ref dispatch://OPS-2/spec#b-p-2")
    dispatch("ask --question Why? --ref dispatch://OPS-2/spec")
    dispatch("ask --ref dispatch://OPS-2 --question", "Is dispatch://OPS-2 done?")
    assert [(ask["issue_key"], ask["question"]) for ask in world.asks.values()] == [
        ("OPS-1", "Why?\n\nRef: dispatch://OPS-2/spec#b-p-2"),
        ("OPS-2", "Why?\n\nRef: dispatch://OPS-2/spec"),
        ("OPS-2", "Is dispatch://OPS-2 done?"),
    ]


def test_an_ask_on_a_project_document_is_anchored_by_the_documents_id(dispatch, server, world):
    document = world.store("OPS", "runbook.md", "Stop it. Stop it.\n")
    anchor = {"artifact": "runbook.md", "quote": "Stop it."}
    line = "ask --project OPS --artifact runbook.md --question Both? --anchor-json"
    assert "candidates: [" in dispatch(line, json.dumps(anchor), status=1)
    assert " on OPS/runbook-md " in dispatch(line, json.dumps(anchor | {"occurrence": 1}))
    sent = server.writes()[-1]
    assert sent.path == f"/artifacts/{document['id']}/asks"
    assert sent.body["anchor"] == anchor | {"artifact": document["id"], "occurrence": 1}


def test_an_ask_is_named_by_prefix_or_address_or_any_spelling_of_its_id(dispatch, server, world):
    ask = world.add_ask("OPS-1", "Ship?", options=[{"label": "Yes"}])
    assert dispatch(f"edit-ask --ask {ask['id'][:8]} --question When?") == "Ask edited: When?\n"
    dispatch(f"edit-ask --ask dispatch://OPS-1/ask/{ask['id']} --clear-options")
    dispatch(f"edit-ask --ask {{{ask['id'].upper().replace('-', '')}}} --urgency low")
    assert (ask["question"], ask["options"], ask["urgency"]) == ("When?", [], "low")
    assert [set(write.body) - {"actor"} for write in server.writes()] == [
        {"question"},
        {"options"},
        {"urgency"},
    ]


def test_an_ask_that_is_ambiguous_or_elsewhere_is_left_alone(dispatch, server, world):
    world.add_issue("OPS", "Other")
    ids = [f"abcdef01-0000-4000-8000-00000000000{digit}" for digit in "12"]
    for ask_id in ids:
        world.add_ask("OPS-1", "Ship?", id=ask_id)
    resolve = "resolve-ask --kind resolved --reason done --ask"
    assert ", ".join(ids) in dispatch(resolve, "abcdef01", status=1)
    assert "no ask among" in dispatch(resolve, "00000000", status=1)
    assert "is on OPS-1, not on OPS-2" in dispatch(
        resolve, f"dispatch://OPS-2/ask/{ids[0]}", status=1
    )
    assert not server.writes()


def test_resolving_prints_the_reason_and_a_refusal_prints_the_servers_words(dispatch, world):
    ask = world.add_ask("OPS-1", "Ship?")
    line = f"resolve-ask --ask {ask['id']} --kind retracted --reason Moot."
    assert dispatch(line) == f"Retracted ask {ask['id']}: Moot.\n"
    assert ask["resolution"]["kind"] == "retracted"
    assert dispatch(line, status=1) == "the ask is resolved\n"


def test_the_follow_notice_comes_once_for_each_ask(dispatch, server, world):
    document = world.store("OPS", "runbook.md", "Text\n")
    ask_id = world.add_ask(document["id"], "Ship?", session="s-2")["id"]
    follow = f"follow --ask {ask_id} --action"
    assert f"Following ask {ask_id} on OPS/runbook-md:" in dispatch(follow, "follow")
    assert dispatch(follow, "follow") == f"Following ask {ask_id}.\n"
    assert world.followers[ask_id] == ["s-2", "s-1"]
    server.requests.clear()
    assert dispatch(follow, "unfollow") == f"Unfollowed ask {ask_id}.\n"
    assert server.calls() == [f"DELETE /asks/{ask_id}/followers/s-1"]


def test_open_asks_are_grouped_by_whose_turn_it_is(dispatch, world):
    assert dispatch("open-asks").startswith("No open asks from this session")
    world.issues["OPS-1"]["priority"] = 0
    first, second = (world.add_ask("OPS-1", text) for text in ("Ship\nit?", "When?"))
    world.add_ask("OPS-1", "Theirs?", session="s-2")
    world.add_comment("OPS-1", "Which one?", ask_id=second["id"])
    public = {"DISPATCH_PUBLIC_URL": "https://dispatch.example.com"}
    count, human, row, agent, other = dispatch("open-asks", env=public).splitlines()
    assert (human, agent) == ("Waiting on human (1):", "Waiting on agent (1):")
    assert count.startswith("2 open asks") and "When?" in other
    assert row.split(" · ")[1:] == [
        "P0",
        "OPS-1 Key rotation",
        "Ship it?",
        f"https://dispatch.example.com/issues/OPS-1/asks/{first['id']}",
    ]
    assert dispatch("open-asks --project OPS").startswith("3 open asks in project OPS")


def test_answers_are_printed_whole_and_newest_first(dispatch, world):
    assert dispatch("answers").startswith("Nobody wrote")
    ask = world.add_ask("OPS-1", "Ship?")
    world.answer(ask["id"], "Today", text="x" * 9000, seconds_ago=60)
    message = world.write_to("s-1", "Hello")
    count, newer, older = dispatch("answers").rstrip().split("\n\n")
    assert count.startswith("2 items")
    assert newer.splitlines()[1:] == [f"Direct message {message['id']}, on no issue", "Hello"]
    assert older.splitlines()[0].endswith(" · user user@example.com · answered your ask")
    assert older.splitlines()[1:] == [
        f"dispatch://OPS-1/ask/{ask['id']} · OPS-1 Key rotation",
        "Question: Ship?",
        "Selected: Today",
        "x" * 9000,
    ]


def test_a_server_without_the_answers_route_is_called_too_old(dispatch, server):
    server.fail("GET", "/answers$", NO_ROUTE, always=True)
    assert "too old" in dispatch("answers", status=1)
    assert len(server.requests) == 4


def test_the_inbox_has_four_counted_groups(dispatch, server, world):
    world.add_ask("OPS-1", "Now?", snoozed_until="2001-01-01T00:00:00Z")
    world.add_ask("OPS-1", "Yours?", waiting_on="agent")
    world.add_ask("OPS-1", "Later?", snoozed_until="2999-01-01T00:00:00Z")
    row = {"record_id": "r-1", "kind": "agent_secret", "identifiers": ["KEY"], "requested_at": "t"}
    world.credential_requests = [row]
    lines = dispatch("inbox").splitlines()
    groups = ["Needs you", "Waiting on agents", "Snoozed", "Credential requests"]
    assert lines[::2] == [f"{group} (1):" for group in groups]
    for line, text in zip(lines[1::2], ("Now?", "Yours?", "Later?", "KEY"), strict=True):
        assert text in line
    server.fail("GET", "/credential-requests", Answer(503, {"error": "no broker"}))
    assert dispatch("inbox").endswith("Credential requests: unavailable (no broker)\n")
    world.identity["owner"] = None
    assert dispatch("inbox", status=1) == "only a person has an inbox\n"


def test_whoami_says_whom_the_token_acts_for(dispatch, world):
    assert dispatch("whoami") == "Session s-1 acts for user@example.com.\n"
    world.identity = {"kind": "agent", "owner": None}
    assert "shared token" in dispatch("whoami")
    world.identity |= {"service": "ci", "session": "s-9", "project": "OPS"}
    said = dispatch("whoami")
    assert "the service ci" in said and "session s-9" in said and "project OPS only" in said
