"""The real `bin/dispatch`, with no settings, against the real hub."""

import re

import pytest

from support.asks import dispatch, event, read_ask
from support.hub import new_id
from support.sandbox import eventually


@pytest.fixture
def agent(hub):
    session = hub.receiver(new_id(), title="worker")

    def run(*arguments, status=0):
        return dispatch(hub.sandbox, session.id, *arguments, status=status)

    run.session = session
    return run


def first_id(text):
    return re.search(r"[0-9a-f]{8}-[0-9a-f-]{27}", text)[0]


def test_a_question_alone_is_enough_and_its_answer_comes_back(hub, agent):
    ask = first_id(agent("ask", "--question", "Rotate the key?", "--option", "Today: quick"))
    assert "Rotate the key?" in agent("open-asks")
    assert "Rotate it?" in agent("edit-ask", "--ask", ask[:8], "--question", "Rotate it?")
    assert "Rotate it?" in agent("inbox")
    assert "waiting on human" in agent("comment", "--reply-to-ask", ask, "--body", "It is old.")
    agent("follow", "--ask", ask, "--action", "unfollow")
    agent("follow", "--ask", ask, "--action", "follow")

    body = {
        "selected": ["Today"],
        "text": "go",
        "expected_edited_at": read_ask(hub, ask)["edited_at"],
    }
    assert hub.person.post(f"/api/v1/asks/{ask}/answer", body).status_code == 200
    (frame,) = eventually(lambda: agent.session.frames)
    assert event(frame)["payload"]["answer"]["selected"] == ["Today"]
    assert "Selected: Today\ngo" in agent("answers")
    shown = agent("read", "--ref", f"dispatch://INBOX-1/ask/{ask}")
    assert "Selected: Today" in shown
    assert "It is old." in shown
    assert "unavailable" not in shown
    assert "Today" in agent("search", "--query", "rotate")

    again = agent("ask", "--question", "Rotate it today?")
    assert ask in again  # The related check points at the earlier answer.
    words = ("--kind", "retracted", "--reason", "Already answered")
    assert "Retracted" in agent("resolve-ask", "--ask", first_id(again), *words)


def test_projects_issues_and_claims(agent):
    assert "OPS" in agent("project", "--key", "OPS", "--name", "Operations")
    assert "OPS Operations" in agent("projects")
    new = ("issue", "--project", "OPS", "--title")
    assert "Created OPS-1" in agent(*new, "Renew certificates", "--external", "example/app#7")
    assert "Not created" in agent(*new, "Renew the certificates")
    assert "Created OPS-2" in agent(*new, "Order one", "--parent", "OPS-1", "--label", "tls")
    assert "OPS-1" in agent("related", "--project", "OPS", "--title", "certificates to renew")
    agent("claim", "--issue", "example/app#7")
    update = ("issue-update", "--issue")
    agent(*update, "OPS-1", "--status", "in_progress", "--priority", "1", "--route", "role:ops")
    agent(*update, "OPS-2", "--status", "done", "--reason", "Ordered", "--before", "OPS-1")
    listed = agent("issues", "--project", "OPS")
    assert listed.index("OPS-2 [done]") < listed.index("OPS-1 [in_progress] P1 Renew certificates")
    assert "worker" in listed
    shown = agent("read", "--issue", "OPS-1")
    assert "Status: in_progress" in shown
    assert "unavailable" not in shown
    assert "OPS-2" in agent("read", "--ref", "dispatch://OPS-1/children")
    assert "Ordered" in agent("read", "--ref", "dispatch://OPS-2/log")
    agent("claim", "--issue", "OPS-1", "--release")
    assert "ISSUE_CLOSED" in agent("claim", "--issue", "OPS-2", status=1)


def test_comments_and_messages(hub, agent):
    assert agent.session.id in agent("whoami")
    comment = first_id(agent("comment", "--body", "First thought"))
    agent("comment", "--body", "Second thought", "--reply-to", comment)
    assert "Second thought" in agent("read", "--ref", f"dispatch://INBOX-1/comment/{comment}")
    assert "Resolved" in agent("resolve-comment", "--comment", comment)
    message = first_id(agent("message", "--body", "Deployed"))
    assert "Deployed" in agent("read", "--ref", f"dispatch://INBOX-1/message/{message}")

    route = f"/api/v1/agents/{agent.session.id}/messages"
    direct = hub.person.post(route, {"body": "Is it done?", "delivery": "aside"}).json()["id"]
    agent.session.wait_for("Is it done?")
    for words in ("Nearly", "Now it is"):
        agent("message", "--in-reply-to", direct, "--body", words)
    assert re.search("(?s)Is it done.*Nearly.*Now it is", agent("read", "--message", direct))


@pytest.mark.parametrize(
    "command",
    [
        "artifact --issue INBOX-1 --name notes.md --content hello",
        "artifact --issue INBOX-1 --name large.bin --path large.bin",
        "doc-read --issue INBOX-1",
        "doc-read --project INBOX --artifact plan",
        "suggest --issue INBOX-1 --artifact spec --quote a --replace-with b",
        "request-approval --issue INBOX-1 --summary done",
        "issue --title Plan --spec text",
        "handoff-write --issue INBOX-1 --phase plan --body {}",
        "handoff-read --issue INBOX-1 --phase plan",
        "results --issue INBOX-1",
        "plan-approve --issue INBOX-1 --version 1",
        'doc-edit --issue INBOX-1 --ops-json [{"op":"delete","find":"a"}]',
        "ask --question Which? --image picture.png",
        "architecture-sync --project INBOX",
    ],
)
def test_a_command_that_the_hub_does_not_serve_says_so(hub, command):
    (hub.sandbox.project / "large.bin").write_bytes(bytes(8 << 20))
    (hub.sandbox.project / "picture.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(64))
    assert "hub does not serve" in dispatch(hub.sandbox, "asker", *command.split(), status=1)
