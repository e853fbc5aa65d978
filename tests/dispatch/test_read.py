import re

from support.dispatch_standin import NO_ROUTE, Answer, Page


def headings(text):
    return re.findall(r"(?m)^([A-Z][\w ]*):", text)


def test_an_issue_is_read_in_fixed_sections(dispatch, server, world):
    world.store("OPS", "runbook.md", "Text\n")
    ask = world.add_ask("OPS-1", "Ship?\nStatus: done")
    world.add_message("OPS-1", "Hello\rEvents:\u2028Links:")
    world.issues["OPS-1"].update(priority=0, labels=["a", "b"], resolved_repo="acme/app")
    world.edges = [
        ("dispatch://OPS-1", "mentions", "dispatch://OPS/artifact/runbook-md"),
        ("dispatch://WEB-4", "blocked_by", "dispatch://OPS-1"),
    ]
    said = dispatch("read --issue OPS-1")
    assert headings(said) == [
        *("Title", "Key", "Link", "Status", "Assignee", "Claimed by", "Priority", "Labels"),
        *("Components", "Route", "Repository", "Progress", "Spec approval", "External links"),
        *("Documents", "Open asks", "References", "Events", "Referenced by", "Links"),
    ]
    for expected in (
        f"Link: {server.url}/issues/OPS-1\n",
        "Priority: P0\nLabels: a, b\n",
        "Repository: acme/app (inherited)\n",
        "External links:\n- none\nDocuments:\n- spec-md (spec.md, doc)\n",
        f"Open asks:\n- {ask['id']}: Ship?\n",
        "References:\n- dispatch://OPS/artifact/runbook-md (runbook.md)",
        "Referenced by:\n- blocked_by · dispatch://WEB-4",
        "Links:\n- mentions · dispatch://OPS/artifact/runbook-md",
    ):
        assert expected in said


def test_a_read_survives_its_extras_failing_and_does_not_wait_for_them(dispatch, server):
    server.fail("GET", "/coverage$", NO_ROUTE, always=True)
    server.fail("GET", "/references$", Page(502, "Bad Gateway"), always=True)
    said = dispatch("read --issue OPS-1")
    failed = re.findall(r"(?m)^(.*):\n- unavailable$", said)
    assert failed == ["References", "Coverage gaps", "Referenced by", "Links"]
    assert server.calls().count("GET /issues/OPS-1/coverage") == 1


def test_events_are_the_last_ten_or_as_many_as_asked_across_pages(dispatch, world, sandbox):
    for number in range(449):
        world.add_message("OPS-1", f"Note {number}")

    def listed(*words):
        other_host = {"DISPATCH_HOST": "omp", "DISPATCH_SESSION_ID": "s-1"}
        said = dispatch("read --ref dispatch://OPS-1/log", *words, env=other_host)
        return [int(seq) for seq in re.findall(r"(?m)^- (\d+) · ", said)]

    assert listed() == list(range(441, 451))
    assert listed("--events=205") == list(range(246, 451))
    assert listed("--all-events") == list(range(1, 451))


def test_an_ask_is_read_with_its_answers_and_replies(dispatch, server, world):
    options = [{"label": "Today", "description": "now"}, {"label": "Friday"}]
    ask = world.add_ask("OPS-1", "When?", options=options, block_id="when")
    world.add_comment("OPS-1", "Which key?", ask_id=ask["id"])
    world.answer(ask["id"], "Friday", seconds_ago=60)
    world.answer(ask["id"], "Today", text="After two")
    said = dispatch(f"read --ref {server.url}/issues/OPS-1/asks/{ask['id']}")
    assert said.startswith("Question: When?\nOptions:\n- Today: now\n- Friday\nState: answered\n")
    current, earlier = said.split("Answer:\n")[1].split("Earlier answers:\n")
    assert current.endswith("- Selected: Today\n- Text: After two\n")
    assert "- Selected: Friday\nReplies:\n" in earlier and "  Which key?" in earlier
    for name in (ask["id"][:8], "when"):
        assert dispatch(f"read --ref dispatch://OPS-1/ask/{name}") == said


def test_a_resolved_ask_shows_why(dispatch, world):
    ask = world.add_ask("OPS-1", "When?")
    dispatch(f"resolve-ask --ask {ask['id']} --kind retracted --reason Moot")
    said = dispatch(f"read --ref dispatch://OPS-1/ask/{ask['id']}")
    assert re.search(r"(?m)^Resolution: retracted by session s-1 at \S+: Moot$", said)


def test_comments_and_messages_are_read_with_their_replies(dispatch, world):
    comment = world.add_comment("OPS-1", "Too rare", anchor={"quote": "yearly"})
    world.add_comment("OPS-1", "Agreed", reply_to=comment["id"])
    said = dispatch(f"read --ref dispatch://OPS-1/comment/{comment['id']}")
    assert headings(said) == [
        "Comment",
        "Quote",
        "Position",
        "Body",
        "Reply chain",
        "Referenced by",
        "Links",
    ]
    assert "Position: paragraph p-2\nBody:\n  Too rare\n" in said and "  Agreed\n" in said
    message = world.add_message("OPS-1", "Started")
    said = dispatch(f"read --ref dispatch://OPS-1/message/{message['id']}")
    assert said.startswith(f"Message:\n{message['id']} · user user@example.com")
    assert "Body:\n  Started\nReply chain:\n- none\n" in said


def test_documents_projects_and_children_are_summed_up(dispatch, world):
    world.store("OPS", "runbook.md", "Text\n")
    world.add_issue("OPS", "Staging", parent="OPS-1")
    assert dispatch("read --issue OPS-1 --artifact spec").startswith(
        "Document: spec.md (doc)\nIssue: OPS-1\nRef: dispatch://OPS-1/artifact/spec-md\n"
        "Versions: 1\nApproval: draft\n"
    )
    assert dispatch("read --project OPS").endswith("Documents:\n- runbook-md (runbook.md, doc)\n")
    assert dispatch("read --ref dispatch://OPS-1/children").endswith("- OPS-2 [triage] Staging\n")


def test_a_block_is_compared_with_its_pinned_version(dispatch, world):
    world.store("OPS-1", "spec.md", "# Rotation\n")
    said = dispatch("read --ref dispatch://OPS-1/spec#b-h-1@v1")
    assert "Text:\n  # Rotation\nSince version 1: changed\nText at version 1:\n  # Spec\n" in said
    assert "There is no block" in dispatch("read --ref dispatch://OPS-1/spec#b-gone", status=1)


def test_an_answer_of_the_wrong_shape_is_an_error_and_no_crash(dispatch, server):
    server.fail("GET", "/issues/OPS-1$", Answer(200, []))
    assert "does not know" in dispatch("read --issue OPS-1", status=1)
    server.fail("POST", "/messages$", Answer(201, {}))
    assert "do not repeat it" in dispatch("message --issue OPS-1 --body A", status=1)


def test_long_posts_do_not_push_the_newest_event_out_of_a_read(dispatch, world):
    long = world.add_message("OPS-1", "word " * 6000)
    world.add_message("OPS-1", "NEWEST")
    said = dispatch("read --issue OPS-1")
    assert "NEWEST" in said and f"read --ref dispatch://OPS-1/message/{long['id']})" in said
