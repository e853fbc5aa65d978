"""`claude-envoy seat`, as a process, on the real Claude Code and the local hub."""

import re
import uuid

import pytest

from envoy_channel.dispatch.client import Dispatch
from envoy_channel.driver import task_messages
from envoy_channel.driver.journal import Job, Journal, key_of
from envoy_channel.driver.task_messages import MailKind
from envoy_channel.net import blocking, local_hub
from support.driving import ALLOWING_HOOK, Gate, outside, write
from support.model_standin import Text
from support.sandbox import eventually
from support.server import Server

ROLE = "notifications.role.builder"
HOLDS = r"(\S+) holds the role"
ASKED = r"claude-envoy answer (\S+)"


def seat(workspace, *arguments):
    running = workspace.start("seat", "--role", "builder", "--from", "lead", *arguments)
    running.id = running.wait_for(HOLDS)
    return running


def answer_to(lead, event_id):
    def found():
        return [card for card in lead.cards() if card["meta"].get("in_reply_to") == event_id]

    (card,) = lead.wait(found, 60)
    return card["content"]


def branch_in(answer):
    return re.search(r"Branch: (envoy/[\w-]+)", answer)[1]


def test_each_message_to_the_role_is_a_task_and_only_named_senders_give_work(workspace):
    lead, stranger = (Server(workspace.sandbox, name).ready() for name in ("lead", "stranger"))
    gate = Gate(workspace.sandbox)
    workspace.model.on("ONE!", gate.call, write("one"), Text("Wrote one."))
    workspace.model.on("TWO!", write("two"), Text("Wrote two."))
    worker = seat(workspace, "--model", "haiku", "--allow", "Bash")
    first, second = workspace.send(ROLE, "ONE!"), workspace.send(ROLE, "TWO! @README")
    gate.wait()
    steer = workspace.send(worker.id, "STEER")
    for target in (ROLE, worker.id):
        refused = workspace.send(target, "UNWANTED", sender="stranger")
        assert "was not named" in answer_to(stranger, refused)
    workspace.wait_queued(2)
    assert [workspace.receipt(event_id) for event_id in (second, steer)] == ["stored", "stored"]
    gate.open()

    one, two = answer_to(lead, first), answer_to(lead, second)
    assert "Wrote one." in one and "Outcome: pass" in one and "A one" in one
    assert workspace.git("diff", "--name-only", "main", branch_in(two)) == "two"
    assert "STEER" in workspace.claude.turns()[1].new_text
    assert [workspace.receipt(i, wait=10) for i in (first, second, steer)] == ["delivered"] * 3
    assert "no task is running" in answer_to(
        lead, workspace.send(worker.id, "Thanks", in_reply_to=first)
    )
    assert len(workspace.claude.turns()) == 5
    assert all("haiku" in request.body["model"] for request in workspace.claude.turns())
    assert not any("UNWANTED" in request.new_text for request in workspace.model.requests)

    rival = workspace.cli("seat", "--role", "builder", "--from", "lead")
    assert "already open" in rival.stderr
    worker.ctrl_c()
    assert (worker.finish(), workspace.children()) == (0, [])


def test_a_shell_command_needs_a_rule_or_a_persons_answer_to_an_ask(workspace):
    workspace.claude.configure(hooks=ALLOWING_HOOK, permissions={"allow": ["Bash"]})
    lead = Server(workspace.sandbox, "lead").ready()
    names = ("ruled", "granted", "denied", "resolved", "abandoned")
    workspace.model.on("GO!", *(outside(f"git tag {name}") for name in names))
    worker = seat(workspace, "--allow", "Bash(git tag ruled)", "--issue", "INBOX-1")
    env = workspace.sandbox.environment()
    hub = local_hub.find(env)
    person, agent = Dispatch(hub.url, workspace.hub.person.token), Dispatch(hub.url, hub.token)

    def ask(ask_id):
        return blocking.run(person.get("asks", ask_id))["ask"]

    workspace.send(ROLE, "GO!")
    for number, label in enumerate(("Allow", "Deny"), 1):
        ask_id = worker.wait_for(ASKED, number)
        assert f"git tag {names[number]}" in ask(ask_id)["question"]
        choice = {"selected": [label], "expected_edited_at": None}
        blocking.run(person.write("POST", ("asks", ask_id, "answer"), choice))
    by_agent = {"kind": "resolved", "reason": "Allow", "actor": {"kind": "session", "id": "lead"}}
    blocking.run(agent.write("POST", ("asks", worker.wait_for(ASKED, 3), "resolve"), by_agent))
    last = worker.wait_for(ASKED, 4)
    worker.ctrl_c()
    assert worker.finish() == 0
    assert workspace.git("tag").split() == ["granted", "ruled"]
    assert ask(last)["resolution"]["kind"] == "retracted"
    assert lead.cards() == [] and "Not run" not in worker.err


def test_a_killed_seat_resumes_its_task_keeps_the_queue_and_repeats_nothing(workspace):
    lead, gate = Server(workspace.sandbox, "lead").ready(), Gate(workspace.sandbox)
    workspace.model.on("started again", write("after"), Text("Finished."))
    workspace.model.on("DONE!", Text("At once."))
    workspace.model.on("LONG!", write("before"), gate.call)
    workspace.model.on("QUEUED!", Text("In turn."))
    worker = seat(workspace, "--allow", "Bash")
    done, long, queued = (workspace.send(ROLE, text) for text in ("DONE!", "LONG!", "QUEUED!"))
    answer_to(lead, done)
    gate.wait()
    worker.process.kill()
    worker.finish()
    eventually(lambda: workspace.children() == [])

    seat(workspace, "--allow", "Bash")
    resumed = answer_to(lead, long)
    assert "Finished." in resumed and "was restarted" in resumed
    assert workspace.git("diff", "--name-only", "main", branch_in(resumed)).split() == [
        "after",
        "before",
    ]
    assert "In turn." in answer_to(lead, queued)
    assert len(lead.cards()) == len(workspace.git("branch", "--list", "envoy/*").split()) == 3
    assert sum("DONE!" in request.new_text for request in workspace.claude.turns()) == 1
    sessions = {r.session_id for r in workspace.claude.turns() if "LONG!" in r.new_text}
    assert len(sessions) == 1


def test_a_persons_task_outlives_an_orderly_stop_and_is_answered_on_the_seats_topic(workspace):
    watcher, gate = Server(workspace.sandbox, "watcher").ready(), Gate(workspace.sandbox)
    watcher.call("envoy_subscribe", topics=["notifications.seat.builder"])
    workspace.model.on("started again", write("after"), Text("Finished."))
    workspace.model.on("GO!", write("before"), gate.call)
    worker = seat(workspace, "--from", "human", "--allow", "Bash")
    sent = workspace.hub.person.publish(ROLE, "GO!", source="human")["event_id"]
    gate.wait()
    worker.process.terminate()
    assert (worker.finish(), workspace.children()) == (0, [])
    branch = workspace.git("branch", "--list", "envoy/*")
    assert workspace.git("show", f"{branch}:before") == "x"
    assert f"Kept on {branch} for this seat's next start" in worker.err

    seat(workspace, "--from", "human")
    assert branch_in(answer_to(watcher, sent)) == branch
    assert workspace.git("diff", "--name-only", "main", branch).split() == ["after", "before"]


def test_a_finished_task_is_only_answered_and_one_that_kills_the_seat_is_given_up(workspace):
    lead = Server(workspace.sandbox, "lead").ready()
    worker = seat(workspace)
    worker.ctrl_c()
    worker.finish()
    folder = workspace.sandbox.state / "driver" / "seats" / worker.id
    journal = Journal(str(folder))
    states = [{"answer": "SAVED-ANSWER"}, {"attempts": 3}]
    sent = [workspace.send(worker.id, "GO!") for _ in states]
    for event_id, state in zip(sent, states, strict=True):
        envelope = {"event_id": event_id, "source_session": "lead", "payload": "GO!"}
        journal.save(Job(key_of(event_id), envelope, str(uuid.uuid4()), **state))
    seat(workspace)
    assert "SAVED-ANSWER" in answer_to(lead, sent[0])
    assert "killed during it 3 times" in answer_to(lead, sent[1])
    assert [workspace.receipt(event_id, wait=30) for event_id in sent] == ["delivered"] * 2
    # A job that the seat is removing cannot be read, so wait until both are gone.
    eventually(lambda: not any((folder / f"{key_of(each)}.json").exists() for each in sent))
    assert journal.open_jobs() == []
    assert workspace.claude.turns() == []


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"source_session": "lead"}, MailKind.TASK),
        ({"source": "human"}, MailKind.TASK),
        ({"source_session": "x", "sender": {"roles": ["planner"]}}, MailKind.TASK),
        ({"source_session": "x", "sender": {"title": "Lead"}}, MailKind.TASK),
        ({"source_session": "x", "sender": {"title": "human"}}, MailKind.STRANGER),
        ({"source_session": "human"}, MailKind.STRANGER),
        ({"source_session": "role:planner"}, MailKind.STRANGER),
        ({}, MailKind.NAMELESS),
        ({"source_session": "lead", "payload": " "}, MailKind.EMPTY),
        ({"source_session": "lead", "topic": "notifications.team.builds"}, MailKind.EVENT),
        *(({"source_session": "lead", "source": s}, MailKind.EVENT) for s in ("github", "slack")),
    ],
)
def test_who_may_give_work(fields, kind):
    envelope = {"source": "agent", "topic": ROLE, "payload": "work", **fields}
    senders = ["lead", "human", "role:planner"]
    allowed = task_messages.is_listed(envelope, senders) or task_messages.has_title(
        envelope, task_messages.names_among(senders)
    )
    assert (
        task_messages.classify(envelope, allowed=allowed, role="builder", seat="s", busy=0) is kind
    )


def test_a_seats_own_last_word_is_never_answered_by_another():
    refusal = {"source_session": "seat-a", "in_reply_to": "1", "expects_reply": "none"}
    assert not task_messages.is_told(refusal, MailKind.STRANGER)


def test_workers_run_side_by_side_and_a_task_is_steered_stopped_or_dropped_by_its_id(workspace):
    gates = {name: Gate(workspace.sandbox, name) for name in ("ONE!", "TWO!")}
    for name, gate in gates.items():
        workspace.model.on(name, write(name), gate.call, Text(f"Did {name}"))
    worker = seat(workspace, "--from", "person", "--workers", "2", "--allow", "Bash")

    def ask(text):
        asking = workspace.start("send", "role:builder", text, "--reply")
        asking.id = asking.wait_for(r"Sent (\S+)")
        return asking

    one, two, queued = map(ask, (*gates, "THREE!"))
    for gate in gates.values():
        gate.wait()
    assert "ONE!; TWO!" in workspace.cli("sessions").stdout
    assert "several tasks" in workspace.cli("send", worker.id, "which?", "--wait").stderr
    workspace.cli("send", worker.id, "STEER", "--in-reply-to", two.id).check_returncode()
    workspace.wait_queued(3)

    assert "in time" in workspace.cli("cancel", queued.id).stdout
    assert "stops it" in workspace.cli("cancel", one.id).stdout
    assert (queued.finish(), one.finish()) == (1, 0)
    assert "It was cancelled." in one.out and "A ONE!" in one.out
    assert workspace.cli("wait", "role:builder", "--timeout", "0.5").returncode == 3
    gates["TWO!"].open()
    assert two.finish() == 0 and two.out.startswith("Did TWO!")
    assert workspace.cli("wait", "role:builder", "--timeout", "30").returncode == 0
    assert workspace.heard("STEER") == 1
    assert not any("THREE!" in request.new_text for request in workspace.model.requests)
