"""What release 1.0.0 stored opens whole, and its sessions can still talk to today's."""

import contextlib
import json
import re
import shutil
import sqlite3

import pytest

from support.driving import Running, Workspace, write
from support.faults.reader import body, marks
from support.faults.scripted import ScriptedSession
from support.model_standin import Text
from support.release import Release
from support.sandbox import ROOT, eventually

QUIET = 300
"""More than a session keeps in memory, so that some lie in its spool."""


def registered(hub, session):
    def row():
        found = hub.sessions().get(session.id, {})
        return found.get("activity") == "idle" and found

    return eventually(row, 60)


def rows_in_spool(sandbox):
    """As the first release keeps them."""
    for path in sandbox.state.glob("spool/*.sqlite"):
        with contextlib.closing(sqlite3.connect(path)) as spool, contextlib.suppress(sqlite3.Error):
            return spool.execute("SELECT count(*) FROM letters").fetchone()[0]
    return 0


def states(hub, event_ids):
    return {hub.receipt(event_id, wait=30)["state"] for event_id in event_ids}


@pytest.mark.timeout(300)
def test_mail_follows_roles_and_asks_of_the_first_release_are_whole(sandbox):
    old, new = Release.first(sandbox), Release(sandbox)
    hub = old.start_hub()
    session = ScriptedSession(sandbox, name="reviewer", plugin=old.root)
    session.call("envoy_subscribe", topics=["team.ci"])
    session.call("envoy_role_set", role="review")
    read = hub.send(session.id, "read long ago")["event_id"]
    assert states(hub, [read]) == {"delivered"}
    registered(hub, session)
    pending = [hub.send(session.id, body(n, 50), urgency="low")["event_id"] for n in range(QUIET)]
    eventually(lambda: rows_in_spool(sandbox) >= QUIET - 256)
    old.dispatch(session.id, "ask", "--question", "Ship today?", "--option", "Friday")
    session.exit()
    eventually(lambda: hub.sessions()[session.id]["activity"] == "stopped")
    pending.append(hub.send(session.id, "sent while closed")["event_id"])
    hub.publish("notifications.team.ci", "the night's build")
    for role in ("review", "vacant"):
        kept = {"topic": f"notifications.role.{role}", "message": f"for the role {role}"}
        pending.append(hub.post("/v1/messages/publish", kept).json()["event_id"])
    old.run("hub", "stop")
    assert not marks(session.text())

    hub = new.start_hub()
    assert hub.receipt(read)["state"] == "delivered"
    assert {hub.receipt(event_id)["state"] for event_id in pending} == {"stored"}
    [ask] = json.loads(new.run("asks", "--json"))
    assert (ask["question"], ask["options"][0]["label"]) == ("Ship today?", "Friday")

    session.plugin = new.root
    session.resume()
    row = registered(hub, session)
    assert (row["title"], row["roles"]) == ("reviewer", ["review"])
    session.call("envoy_role_set", role="vacant")
    hub.publish("notifications.team.ci", "the morning's build")
    texts = ["sent while closed", "the night's build", "the morning's build"]
    texts += ["for the role review", "for the role vacant"]

    def all_read():
        session.call("envoy_read")
        given = session.text()
        return len(marks(given)) == QUIET and all(text in given for text in texts)

    eventually(all_read, 90)
    assert states(hub, pending) == {"delivered"}
    assert session.text().count("read long ago") == 1
    assert len(re.findall(r"#m\d+#", session.text())) == 2 * QUIET, "some came twice"


@pytest.mark.timeout(300)
def test_a_seat_finishes_the_task_that_the_first_release_had_begun(sandbox):
    workspace = Workspace(sandbox)
    old, new = Release.first(sandbox), Release(sandbox)
    hub = old.start_hub()
    hub.register("lead")
    workspace.model.on("started again", write("after"), Text("Finished."))
    workspace.model.on("DONE!", Text("At once."))
    workspace.model.on("LONG!", write("before"), Text("Too late.", delay=120))

    def open_seat(release):
        seat = Running(sandbox, [release.command, "seat", "--role", "builder", "--from", "lead"])
        seat.wait_for("holds the role")
        return seat

    seat = open_seat(old)
    for task in ("DONE!", "LONG!"):
        hub.publish("notifications.role.builder", task, source="agent", source_session="lead")
    eventually(lambda: len(workspace.claude.turns()) == 3, 90)
    seat.process.kill()
    seat.finish()
    eventually(lambda: workspace.children() == [])
    old.run("hub", "stop")

    hub = new.start_hub()
    open_seat(new)
    lead = ScriptedSession(sandbox, session_id="lead")
    lead.wait_for("Finished.", 120)
    branch = re.findall(r"envoy/[\w-]+", lead.text().partition("Finished.")[2])[0]
    assert workspace.git("diff", "--name-only", "main", branch).split() == ["after", "before"]
    assert "At once." in lead.text()
    assert sum("DONE!" in request.new_text for request in workspace.claude.turns()) == 1


@pytest.mark.timeout(300)
@pytest.mark.parametrize("hub_is", ["old", "new"])
def test_a_session_of_the_first_release_exchanges_mail_with_a_new_one(sandbox, hub_is):
    releases = {"old": Release.first(sandbox), "new": Release(sandbox)}
    hub = releases[hub_is].start_hub()
    old = ScriptedSession(sandbox, name="old", plugin=releases["old"].root)
    registered(hub, old)
    if hub_is == "new":  # As after `git pull` in the clone that it runs from.
        old.call("envoy_whoami")
        for folder in ("bin", "hooks", "src"):
            shutil.rmtree(old.plugin / folder)
            (old.plugin / folder).symlink_to(ROOT / folder)
    new = ScriptedSession(sandbox, name="new")
    new.call("envoy_subscribe", topics=["team.ci"])

    for sender, receiver in ((old, new), (new, old)):
        text = f"greetings to the {receiver.name} one"
        sender.call("envoy_send", session_id=receiver.id, message=text)
        receiver.wait_for(text)
    old.call("envoy_publish", topic="team.ci", message="an event from the past")
    new.wait_for("an event from the past")
    eventually(lambda: [hub.sessions()[s.id]["pending"] for s in (old, new)] == [0, 0], 60)
