import json

from support.dispatch_standin import NO_ROUTE, Answer
from support.sandbox import program

SOURCE = {"repo": "acme/infra", "branch": "main", "last_commit": "abc1234", "last_sync_at": "noon"}
COMMIT = "9fceb02d0ae598e95dc970b74767f19372d61af8"


def sent(server):
    return {key: value for key, value in server.writes()[-1].body.items() if key != "actor"}


def test_an_issue_is_created_with_all_that_was_given(dispatch, server):
    components = {"mode": "explicit", "ids": ["vault"]}
    said = dispatch(
        "issue --project OPS --title Audit --parent OPS-1 --blocked-by OPS-1 --label a --label b "
        "--priority 0 --assignee lead@example.com --repo acme/infra --spec #Audit",
        f"--components-json={json.dumps(components)}",
    )
    assert sent(server) == {
        "project": "OPS",
        "title": "Audit",
        "parent": "OPS-1",
        "blocked_by": ["OPS-1"],
        "labels": ["a", "b"],
        "priority": 0,
        "assignee": "lead@example.com",
        "repo": "acme/infra",
        "spec": "#Audit",
        "components": components,
    }
    created, related, advice = said.splitlines()
    assert (
        created == f"Created OPS-2: Audit → {server.url}/issues/OPS-2; assigned to lead@example.com"
    )
    assert related.endswith("nothing found.") and advice.startswith("This spec asks nobody")
    assert server.calls() == ["POST /issues"]


def test_a_likely_duplicate_is_no_failure_and_force_overrides_it(dispatch, world):
    line = "issue --project OPS --title"
    said = dispatch(line, "Key rotation")
    assert said.startswith("Not created:") and "- OPS-1 [todo] Key rotation" in said
    assert "--force" in said and len(world.issues) == 1
    assert dispatch(line, "Key rotation", "--force").startswith("Created OPS-2")


def test_the_components_hint_needs_a_model_and_never_fails_the_call(dispatch, server, world):
    world.sources["OPS"] = [SOURCE]
    assert "--components-json" in dispatch("issue --project OPS --title One")
    server.fail("GET", "/architecture-sources", Answer(500, {"error": "down"}))
    assert "--components-json" not in dispatch("issue --project OPS --title Two")


def test_an_external_issue_is_resolved_and_never_created_by_naming_it(dispatch, server, world):
    assert "no Dispatch issue is linked" in dispatch("claim --issue acme/app#12", status=1)
    assert not server.writes()
    create = "issue --project OPS --title Bug --external acme/app#12"
    dispatch(create)
    assert "already held by OPS-2" in dispatch(create)
    assert dispatch("claim --issue acme/app#12").startswith("OPS-2: claimed by you")


def test_the_assigned_issue_fills_in_and_a_number_means_the_checkouts_repository(
    dispatch, world, sandbox
):
    world.add_issue("OPS", "Bug", external="acme/app#12")
    assert "no GitHub repository" in dispatch.problems("claim", env={"LEGION_ISSUE": "12"})
    for words in (["init", "-q"], ["remote", "add", "origin", "git@github.com:acme/app.git"]):
        assert sandbox.run([program("git"), *words]).returncode == 0
    assert dispatch("claim", env={"LEGION_ISSUE": "12"}).startswith("OPS-2: claimed")
    assert dispatch("claim --issue OPS-1", env={"LEGION_ISSUE": "12"}).startswith("OPS-1: claimed")


def test_an_update_sends_only_what_changes_and_merges_links(dispatch, server, world):
    world.add_issue("OPS", "Other")
    old = {"url": "https://example.com/1", "kind": "pull_request"}
    world.issues["OPS-1"].update(external_links=[old], priority=1)
    said = dispatch(
        "issue-update --issue OPS-1 --status testing --clear-priority --parent= --repo= --route= "
        "--external-link https://example.com/2 --external-link https://example.com/1 --clear-labels"
    )
    assert sent(server) == {
        "status": "testing",
        "priority": None,
        "parent": None,
        "repo": None,
        "route": "",
        "labels": [],
        "external_links": [old, {"url": "https://example.com/2"}],
    }
    assert said.startswith("OPS-1: status todo -> testing; labels -> none; priority -> none; ")
    said = dispatch("issue-update --issue OPS-1 --before OPS-2 --priority 0 --clear-external-links")
    assert sent(server) == {"priority": 0, "external_links": [], "rank": {"before": "OPS-2"}}
    assert said == "OPS-1: priority -> P0; external links -> none; rank -> before OPS-2\n"


def test_the_reason_is_posted_before_the_close_and_named_if_the_close_fails(
    dispatch, server, world
):
    line = "issue-update --issue OPS-1 --status done --reason Shipped."
    server.fail("PATCH", "", Answer(409, {"error": "children are open", "code": "OPEN_CHILDREN"}))
    said = dispatch(line, status=1)
    (message_id,) = world.messages
    assert said.startswith("OPEN_CHILDREN: children are open") and message_id in said
    assert dispatch(line).startswith("OPS-1: status todo -> done; reason posted")
    assert server.calls()[-2:] == ["POST /issues/OPS-1/messages", "PATCH /issues/OPS-1"]


def test_a_claim_is_taken_refused_with_its_code_and_released(dispatch, world):
    assert "still todo; move it with dispatch issue-update" in dispatch("claim --issue OPS-1")
    said = dispatch("claim --issue OPS-1", env={"CLAUDE_CODE_SESSION_ID": "s-2"}, status=1)
    assert said == "ISSUE_CLAIMED: s-1 holds OPS-1\n"
    world.issues["OPS-1"]["labels"] = ["legion"]
    said = dispatch("claim --issue OPS-1 --release")
    assert said == "OPS-1: claim released. Its status is still todo; Legion moves it.\n"
    assert world.issues["OPS-1"]["claim"] is None


def test_issues_are_paged_unless_all_are_asked_for(dispatch, server, world):
    for number in range(119):
        world.add_issue("OPS", f"Task {number}", spec=None)
    heading, *rows = dispatch("issues --project OPS").splitlines()
    assert heading == "120 issues in OPS (showing 1-50; continue with --offset 50)."
    assert len(rows) == 50
    heading, *rows = dispatch("issues --project OPS --offset 118").splitlines()
    assert heading.endswith("(showing 119-120).") and rows[-1] == "OPS-120 [triage] Task 118"
    assert len(dispatch("issues --project OPS --all").splitlines()) == 121
    assert server.requests[-1].query == {"project": ["OPS"]}
    assert "GET /agents" not in server.calls()


def test_a_row_shows_what_needs_attention_and_filters_reach_the_server(dispatch, server, world):
    world.add_issue("OPS", "Unwanted", priority=3)
    world.add_ask("OPS-1", "Ship?")
    world.agents = [{"session_id": "s-2", "title": "Keys"}]
    world.issues["OPS-1"].update(
        priority=0,
        title="Key\nrotation",
        labels=["a b"],
        claim={"actor": {"kind": "session", "id": "s-2"}, "at": "noon"},
        progress={"tasks": {"done": 1, "total": 3}, "children": None},
        route="role:qa",
        route_status="no_holder",
    )
    said = dispatch(
        "issues --project OPS --priority 0 --priority none --status todo --route-status no_holder "
        "--updated-since 2020-01-01T00:00:00+01:00 --label",
        "a b",
    )
    assert said.splitlines()[1:] == [
        "OPS-1 [todo] P0 Key rotation · 1 open ask · claimed by session s-2 (Keys) · tasks 1/3 · "
        "route role:qa (reaches nobody)"
    ]
    query = server.requests[0].query
    assert (query["priority"], query["updated_since"]) == (
        ["0", "none"],
        ["2020-01-01T00:00:00+01:00"],
    )


def test_search_shows_an_asks_answer_and_says_when_it_cannot_reach_everything(
    dispatch, server, world
):
    assert dispatch("search --query astrolabe") == 'No results for "astrolabe".\n'
    ask = world.add_ask("OPS-1", "Use vault & <kms>?")
    world.answer(ask["id"], "Yes", text="from Monday")
    assert dispatch("search --query vault --project OPS").splitlines()[1].split(" · ") == [
        "- ask",
        "OPS-1 [todo] Key rotation",
        "Use **vault** & <kms>?",
        f"{server.url}/issues/OPS-1/asks/{ask['id']}",
        "answered by user@example.com: Yes; note: from Monday",
    ]
    for _ in range(120):
        world.add_issue("OPS", "Paging", spec=None)
    said = dispatch("search --query paging --limit 2 --offset 4")
    assert said.startswith('120 results for "paging" (showing 5-6') and "best 100" in said


def test_related_writes_nothing_and_has_no_actor(dispatch, server):
    said = dispatch("related --project OPS --title rotation --keywords-only --exclude-issue OPS-9")
    assert said.startswith("Related check (keywords only): 1 item")
    body = server.writes()[0].body
    assert body == {"title": "rotation", "keywords_only": True, "exclude_issue": "OPS-9"}


def test_projects_are_created_and_listed(dispatch, server):
    assert dispatch("project --key WEB --name Website").endswith(f": {server.url}/projects/WEB\n")
    assert dispatch("project --key WEB --name Again", status=1) == "the project exists\n"
    assert dispatch("projects") == "OPS Operations\nWEB Website\n"


def test_architecture_sync_reports_each_source(dispatch, server, world):
    assert dispatch("architecture-sync --project OPS") == "OPS has no architecture source.\n"
    world.sources["OPS"] = [SOURCE, SOURCE | {"repo": "acme/web", "last_error": "bad YAML"}]
    good = "Synced OPS from acme/infra@main: commit abc1234 at noon.\n"
    bad = "Could not sync OPS from acme/web@main: bad YAML\n"
    assert dispatch("architecture-sync --project OPS") == good + bad
    assert dispatch("architecture-sync --project OPS --repo acme/infra") == good
    server.fail("POST", "/architecture-sources/sync", NO_ROUTE)
    server.fail("POST", "/architecture-source/sync", Answer(200, SOURCE))
    assert dispatch("architecture-sync --project OPS") == good


def test_a_handoff_comes_back_exactly(dispatch, world):
    first = '{ "b": 1.50,\n\t"a": "é" }\n'
    write, read = (f"handoff-{verb} --issue OPS-1 --phase plan" for verb in ("write", "read"))
    assert dispatch(read, status=1).startswith("HANDOFF_NOT_FOUND: ")
    assert "version 1 (id " in dispatch(write, "--body", first)
    world.add_handoff("OPS-1", "test", "{}")
    dispatch(write, "--body", '{"csi": "\x9b31m\u202e"}')
    heading, body = dispatch(read, "--version=1").split("\n", 1)
    assert body == first and "version 1 " in heading and "by session s-1" in heading
    escaped = dispatch(read).split("\n", 1)[1]
    assert escaped.isascii() and json.loads(escaped) == {"csi": "\x9b31m\u202e"}
    assert "the latest is 2" in dispatch(read, "--version=3", status=1)


def test_a_result_is_recorded_and_listed(dispatch, server, world):
    assert "no Verification document" in dispatch("results --issue OPS-1")
    world.checks["OPS-1"] = [
        {"block_id": name, "when": "before_merge", "text": "It works", "results": []}
        for name in ("c1", "c2")
    ]
    line = f"result --issue OPS-1 --check c1 --role tester --commit {COMMIT.upper()} --verdict"
    dispatch(line, "fail", "--failed=1")
    said = dispatch(
        line, "pass", "--negative-control=Broke it", "--screenshot=dispatch://OPS-1/artifact/a"
    )
    assert said.startswith("Recorded pass for check c1") and said.endswith("\n- c1:  pass\n")
    assert sent(server) == {
        "check": "c1",
        "role": "tester",
        "verdict": "pass",
        "commit": COMMIT,
        "negative_control": "Broke it",
        "screenshots": ["dispatch://OPS-1/artifact/a"],
    }
    assert dispatch("results --issue OPS-1").splitlines()[1:] == [
        f"- c1 [before_merge] It works · pass at {COMMIT} by tester (current)",
        "- c2 [before_merge] It works · no result",
    ]


def test_a_claim_by_a_session_that_has_ended_says_so(dispatch, server, world):
    world.issues["OPS-1"]["claim"] = {"actor": {"kind": "session", "id": "gone"}, "at": "noon"}
    assert "Claimed by: session gone since noon · not running" in dispatch("read --issue OPS-1")
    server.fail("GET", "/agents$", Answer(503, {"error": "down"}))
    assert "claimed by session gone · liveness unknown" in dispatch("issues --project OPS")


def test_what_an_older_server_ignored_is_not_reported_as_done(dispatch, server, world):
    old = {name: value for name, value in world.issues["OPS-1"].items() if name != "repo"}
    server.fail("PATCH", "/OPS-1$", Answer(200, old))
    server.fail("POST", "/issues$", Answer(201, old))
    server.fail("GET", "/search", Answer(200, {"results": []}))
    assert "repo NOT saved" in dispatch("issue-update --issue OPS-1 --repo acme/app")
    assert "repo NOT saved" in dispatch("issue --project OPS --title New --repo acme/app")
    assert "this is the first page" in dispatch("search --query key --offset 20")
