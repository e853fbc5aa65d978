import json
from pathlib import Path

import pytest

from support.dispatch_standin import PERSON, Answer
from support.dispatch_standin.world import token_of

OPEN = ':::ask{#when state="open"}\nWhen?\n:::'
QUOTED = "\n".join(f"> {line}" for line in OPEN.split("\n"))


def ops(*operations):
    return "--ops-json=" + json.dumps(operations)


def test_content_becomes_a_document_and_the_same_name_its_next_version(dispatch, server):
    line = "artifact --issue OPS-1 --name plan.md --summary Draft --content"
    assert dispatch(line, "# Plan") == (
        "Uploaded plan.md as version 1 (artifact slug plan-md; dispatch://OPS-1/artifact/plan-md)\n"
    )
    assert server.writes()[0].body["content"] == "# Plan"
    said = dispatch(line, "Inline :::ask{#a}")
    assert "as version 2" in said and "1 :::ask{…} opener stored as plain text" in said


def test_a_file_arrives_byte_for_byte(dispatch, world, sandbox):
    data = bytes(range(256)) + b"\r\n--\r\n\n\r"
    (sandbox.project / "dump").write_bytes(data)
    dispatch("artifact --project OPS --path dump --name", 'é "x".pdf')
    (artifact,) = world.artifacts_of("OPS")
    assert (artifact["name"], artifact["versions"][0]["mime"]) == ('é "x".pdf', "application/pdf")
    assert world.contents[artifact["id"]] == [data]
    assert "not UTF-8 text" in dispatch("doc-read --project OPS --artifact", artifact["id"].upper())


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.md", "<my-tag>\n"), ("../a.csv", b"\xef\xbb\xbfa\r\n"), ("a.pdf", b"\xff\0")],
)
def test_what_cannot_be_printed_exactly_is_saved_exactly(dispatch, world, name, content):
    stored = world.store("OPS-1", name, content, mime=None if name == "a.md" else "text/csv")
    said = dispatch("doc-read --issue OPS-1 --artifact", stored["id"])
    saved = Path(said.rpartition("exact bytes are in ")[2].strip())
    assert saved.parent == dispatch.folder / "out"
    assert saved.read_bytes() == (content.encode() if isinstance(content, str) else content)


def test_only_windows_line_ends_are_changed_in_a_text_file(dispatch, server):
    dispatch("message --issue OPS-1 --body-file -", input="\ufeff 1%\r2%\r\n\r\n")
    assert server.writes()[0].body["body"] == " 1%\r2%\n\n"


@pytest.mark.parametrize("flag", ["--path", "--content-file"])
def test_a_document_of_the_largest_size_is_taken_as_windows_saves_it(
    dispatch, world, sandbox, flag
):
    text = '"quote"\n' * (1 << 17)
    (sandbox.project / "BIG.MD").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    dispatch(f"artifact --project OPS --name big {flag} BIG.MD")
    assert world.text_of(world.artifacts_of("OPS")[0]["id"]) == text
    (sandbox.project / "BIG.MD").write_text(text + "x")
    assert "1 byte over" in dispatch.problems(f"artifact --project OPS --name big {flag} BIG.MD")


def test_a_document_is_read_with_its_token_approval_and_open_threads(dispatch, world):
    document = world.store("OPS-1", "spec.md", "# Spec\n\nRotate yearly.\n")
    anchor = {"artifact_id": document["id"], "quote": "yearly"}
    thread = world.add_comment("OPS-1", "Too rare", anchor=anchor)
    world.add_comment("OPS-1", "Agreed", reply_to=thread["id"])
    world.add_comment("OPS-1", "Settled", anchor=anchor, resolved=True)
    world.add_comment("OPS-1", "Unanchored")
    ask = world.add_ask("OPS-1", "Monthly?", anchor=anchor)
    world.add_comment("OPS-1", "Perhaps", ask_id=ask["id"])
    text, threads = dispatch("doc-read --issue OPS-1").split("Open anchored threads:\n")
    token = token_of(world.text_of(document["id"]))
    assert text == f"# Spec\n\nRotate yearly.\n\nDocument token: {token}\nApproval: draft\n"
    words = [line.strip() for line in threads.splitlines() if " · " not in line]
    assert words == ["Quote: yearly", "Too rare", "Agreed", "Quote: yearly", "Monthly?", "Perhaps"]
    assert dispatch("doc-read --ref dispatch://OPS-1/spec@v1").startswith("# Spec\n\nApproval:")


def test_a_document_is_found_by_id_slug_or_name_and_a_miss_lists_some(dispatch, world):
    documents = [world.store("OPS", f"Note {n}.md", f"Text {n}\n") for n in range(10)]
    world.store("OPS-1", "log.txt", b"line one\n", mime="text/plain")
    for name in (documents[3]["id"], "note-3-md", "Note 3.md"):
        assert dispatch("doc-read --project OPS --artifact", name).startswith("Text 3\n")
    said = dispatch("doc-read --project OPS --artifact gone", status=1)
    assert "note-7-md (Note 7.md) and 2 more" in said
    said = dispatch("doc-read --issue OPS-1 --artifact log.txt")
    assert said == "log.txt, version 1: text/plain, 9 bytes\nline one\n"
    assert "the latest is 1" in dispatch(
        "doc-read --issue OPS-1 --artifact log.txt --version 2", status=1
    )


def test_blocks_are_nested_and_cut_at_byte_offsets(dispatch, server, world):
    text = f"# Ünï 😀\n\n{'é' * 70}\n\n{QUOTED}\n\n| Key | Age |\n|---|---|\n| old | 400 |\n"
    world.store("OPS-1", "spec.md", text)
    lines = dispatch("doc-read --issue OPS-1 --blocks").splitlines()
    assert lines[0] == "- h-1 heading · sha256:h-1 · comments 0, asks 0 · # Ünï 😀"
    assert lines[1].endswith(f" · {'é' * 59}…")
    assert lines[2].startswith("- b-3 blockquote") and lines[3].startswith("  - when ask")
    assert lines[4].startswith("- t-4 table") and "    - column 1 (c-1-1) Age: 400" in lines
    server.fail("GET", "/text$", Answer(200, {"markdown": "Earlier", "version": 1}))
    assert "changed while" in dispatch("doc-read --issue OPS-1 --blocks", status=1)


def test_an_edit_reports_its_version_idle_ops_new_decisions_and_token(dispatch, world):
    document = world.store("OPS-1", "spec.md", "Rotate yearly.\n")
    document["approval"].update(state="approved", version=2, by=PERSON)
    precondition = "--precondition-json=" + json.dumps({"document": token_of("Rotate yearly.\n")})
    edits = ops(
        {"op": "replace", "find": "yearly", "with": "monthly"},
        {"op": "replace", "find": "Rotate", "with": "Rotate"},
        {"op": "insert", "after": "end", "markdown": OPEN},
    )
    said = dispatch("doc-edit --issue OPS-1", edits, precondition)
    token = token_of(world.text_of(document["id"]))
    assert said.splitlines()[:5] == [
        "Applied 3 ops (version 3)",
        "New decision block when:",
        "Related check (meaning and keywords): nothing found.",
        "These ops changed nothing (counting from 0): 1.",
        f"Document token: {token}",
    ]
    assert "approval of version 2 by user@example.com stale" in said
    assert token in dispatch("doc-edit --issue OPS-1", edits, precondition, status=1)


@pytest.mark.parametrize(
    ("lost", "words"), [([0], "removed what these ops"), (None, "could not tell")]
)
def test_an_edit_says_when_it_may_not_have_survived(dispatch, server, lost, words):
    server.fail("POST", "/edits$", Answer(200, {"applied": 1, "version": None, "lost_ops": lost}))
    said = dispatch("doc-edit --issue OPS-1", ops({"op": "delete", "find": "Spec"}))
    assert said.startswith("Applied 1 ops (no new version)") and words in said


@pytest.mark.parametrize("owner", ["OPS-1", "OPS"])
def test_no_edit_removes_an_open_ask(dispatch, server, world, owner):
    document = world.store(owner, "notes.md", f"# Notes\n\n{QUOTED}\n")
    (ask,) = world.asks.values()
    edit = f"doc-edit --ref dispatch://{owner}/artifact/notes-md"
    for operation in (
        {"op": "delete", "block": "when"},
        {"op": "delete", "block": "b-2"},
        {"op": "retype", "block": "when", "type": "paragraph"},
    ):
        assert ask["id"] in dispatch(edit, ops(operation), status=1)
    assert not server.writes()
    dispatch(
        edit,
        ops({"op": "retype", "block": "b-2", "type": "note"}, {"op": "delete", "block": "h-1"}),
    )
    world.answer(ask["id"], text="Now")
    dispatch(edit, ops({"op": "delete", "block": "when"}))
    assert "When?" not in world.text_of(document["id"])


def test_approval_waits_until_the_latest_version_holds_every_decision(dispatch, server, world):
    line, answered = (
        "request-approval --issue OPS-1 --summary Ready",
        OPEN.replace("open", "answered"),
    )
    document = world.store("OPS-1", "spec.md", OPEN)
    assert "block when is open in version 2" in dispatch(line, status=1)
    world.store("OPS-1", "spec.md", answered)
    world.live[document["id"]] = f"{answered}\n\n{OPEN.replace('when', 'who')}"
    assert "block who is not in version 3" in dispatch(line, status=1)
    assert not server.writes()
    del world.live[document["id"]]
    said = dispatch(line, "--include-verification")
    ask_id = document["approval"]["ask_id"]
    assert said.startswith(f"Approval requested for spec.md at version 3 (ask {ask_id}): Approve")
    assert f"Following ask {ask_id} on OPS-1:" in said
    assert server.writes()[0].body["include_verification"] is True
    assert "already waiting" in dispatch(line)


def test_an_approved_document_skips_the_guard(dispatch, world):
    world.store("OPS", "notes.md", OPEN)["approval"].update(state="approved", version=1)
    said = dispatch("request-approval --project OPS --artifact notes.md --summary Again")
    assert "already approved" in said


def test_the_issues_plan_is_approved_unless_another_document_is_named(dispatch, world):
    line = "plan-approve --issue OPS-1 --version 1"
    assert "has no plan" in dispatch(line, status=1)
    world.issues["OPS-1"]["plan_artifact_id"] = world.store("OPS-1", "plan.md", "Steps\n")["id"]
    assert dispatch(line) == "Approved plan.md of OPS-1 at version 1.\n"
    assert dispatch(line, "--artifact=spec", status=1) == "not the plan\n"
