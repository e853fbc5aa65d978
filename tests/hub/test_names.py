"""A name is an address: whom it reaches, and what becomes of its mail when sessions come and go."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.hub import Hub, new_id, ok
from support.sandbox import eventually

SEND = "/v1/messages/send"
AWAKE = {"activity": "idle", "wakeable": True}


def project():
    name = new_id()
    return {"id": f"example.com/acme/{name}", "name": name}


@pytest.fixture
def api():
    return project()


@pytest.fixture
def web():
    return project()


def close(hub, session):
    session.vanish()
    hub.delete(f"/v1/sessions/{session.id}")


def refusal(hub, address, **fields):
    answer = hub.post(SEND, {"target_session": address, "message": "m", **fields})
    return answer.status_code, answer.json().get("candidates")


def test_a_name_is_looked_for_in_the_senders_project_and_then_elsewhere(hub, api, web):
    here, there = (hub.receiver(name="Reviewer", project=p) for p in (api, web))
    only = hub.receiver(name=f"Café {web['name']}", project=web)
    builder = hub.receiver(name="builder", project=api)
    for address in ("reviewer", f"REVIEWER@{web['name']}", f"CAFE\u0301 {web['name']}"):
        hub.send(address, "from a session", source_session=builder.id)
    hub.send("reviewer", "from a script", project=web)
    assert here.settled() == only.settled() == ["from a session"]
    assert there.settled() == ["from a session", "from a script"]
    senders = [session.frames[0].envelope["from_address"] for session in (here, there)]
    assert senders == ["builder", f"builder@{api['name']}"]
    assert there.frames[1].envelope["from_address"] == "script"
    status, candidates = refusal(hub, "reviewer", project=project())
    assert status == 409
    assert {f"Reviewer@{p['name']}" for p in (api, web)} <= set(candidates)


def test_mail_waits_for_the_next_session_of_its_name_and_mail_by_id_does_not(hub, api, web):
    old, other = (
        hub.receiver(name="reviewer", project=api),
        hub.receiver(name="reviewer", project=web),
    )
    hub.receipt(hub.send("reviewer", "read", project=api)["event_id"], wait=20)
    old.answers = ("held", "done")
    hub.send("reviewer", "in its spool", project=api)
    old.wait_for("in its spool")
    old.answers = ("received",)
    hub.send("reviewer", "unread", project=api)
    old.wait_for("unread")
    close(hub, old)
    waits = hub.send("reviewer", "while closed", project=api)
    assert (waits["outcome"], waits["by_name"], waits["recipient"]) == ("closed", True, old.id)
    assert "by_name" not in hub.send(old.id, "by id")
    assert hub.sessions()[old.id]["pending"] == 4
    new = hub.receiver(name="reviewer", project=api)
    assert new.settled() == ["in its spool", "unread", "while closed"]
    receipt = hub.receipt(waits["event_id"], wait=20)
    assert (receipt["state"], receipt["recipient"]) == ("delivered", new.id)
    assert other.settled() == []
    spooled = old.frames[1].envelope["event_id"]
    resumed = hub.receiver(old.id, name="reviewer", project=api)
    assert resumed.settled() == ["by id"]
    report = {"holding": [spooled, "an event"]}
    assert ok(hub.post(f"/v1/sessions/{old.id}/report", report)) == {"drop": [spooled]}


def test_a_name_keeps_its_mail_when_its_repository_gets_an_origin(hub, api):
    folder = {"id": f"/srv/{api['name']}", "name": api["name"]}
    close(hub, hub.receiver(name="reviewer", project=folder))
    hub.send("reviewer", "before", project=folder)
    pushed = hub.receiver(name="reviewer", project={**api, "former_id": folder["id"]})
    assert pushed.settled() == ["before"]
    close(hub, pushed)
    hub.send("reviewer", "after", project=api)
    assert hub.receiver(name="reviewer", project=api).settled()[-1:] == ["after"]


def test_a_rename_takes_effect_at_once_and_the_old_name_waits(hub, api):
    session = hub.receiver(name="builder", project=api, branch="fix/login", dir="/srv/a")
    assert session.register(name="tester", dir="/srv/b")["name"] == "tester"
    row = hub.sessions()[session.id]
    shown = [row[key] for key in ("name", "project", "branch", "dir")]
    assert shown == ["tester", api["name"], "fix/login", "/srv/b"]
    hub.send("tester", "new name", project=api)
    assert hub.send("builder", "old name", project=api)["outcome"] == "closed"
    assert session.settled() == ["new name"]
    assert hub.receiver(name="builder", project=api).settled() == ["old name"]


def test_of_sessions_that_race_for_a_name_one_has_it_and_the_next_follows_a_kill(hub, api):
    with ThreadPoolExecutor(4) as pool:
        rivals = list(pool.map(lambda _: hub.receiver(name="reviewer", project=api), range(4)))
    for turn in range(3):
        names = [hub.sessions()[rival.id]["name"] for rival in rivals]
        assert len(set(names)) == len(rivals)
        holder = rivals.pop(names.index("reviewer"))
        hub.receipt(hub.send("reviewer", f"turn {turn}", project=api)["event_id"], wait=20)
        assert holder.texts == [f"turn {turn}"]
        assert [rival.settled() for rival in rivals] == [[]] * len(rivals)
        holder.vanish()
        if turn:
            hub.delete(f"/v1/sessions/{holder.id}")
        eventually(lambda: "reviewer" in [hub.sessions()[rival.id]["name"] for rival in rivals])
        for rival in rivals:
            rival.frames.clear()


def test_a_name_and_an_alias_follow_a_clear(hub, api):
    for fields in ({"name": "builder"}, {}):
        old = hub.receiver(project=api, **fields)
        name = old.registration["name"]
        close(hub, old)
        hub.send(name, "meanwhile", project=api)
        new = hub.receiver(**old.fields, previous_session_id=old.id)
        hub.send(name, "afterwards", project=api)
        assert (new.registration["name"], new.settled()) == (name, ["meanwhile", "afterwards"])


def test_a_name_that_nobody_gave_stays_with_its_conversation(hub, api):
    first = hub.receiver(project=api, host_name="api-3f", title="my window")
    assert first.registration["name"] == "api-3f"
    close(hub, first)
    for address in ("api-3f", "My Window", first.id[:10].upper()):
        assert hub.send(address, address, project=api)["recipient"] == first.id
    second = hub.receiver(project=api, host_name="api-3f")
    assert hub.send("api-3f", "the running one", project=api)["recipient"] == second.id
    assert second.settled() == ["the running one"]
    resumed = hub.receiver(first.id, project=api, host_name="api-9c")
    assert len(resumed.settled()) == 3


def test_a_whole_id_beats_a_name_and_a_name_beats_the_start_of_an_id(hub, api):
    word = new_id()
    longer = hub.receiver(f"{word}-1")
    assert hub.send(word, "m")["recipient"] == longer.id
    named = hub.receiver(name=word, project=api)
    assert hub.send(word, "m")["recipient"] == named.id
    hub.receiver(word)
    assert hub.send(word, "m", project=api)["recipient"] == word


@pytest.mark.parametrize("name", ["person", "ALL", "role:boss", "script"])
def test_no_session_can_take_a_word_that_is_another_address(hub, api, name):
    assert hub.receiver(name=name, project=api).registration["name"].count("-") == 1


def test_an_unknown_name_lists_the_near_ones_and_nothing_is_stored(hub, api):
    session = hub.receiver(name="typesetter", project=api)
    status, near = refusal(hub, "typeseter", project=api)
    assert (status, near[0]) == (404, "typesetter")
    assert refusal(hub, "zzz", project=api) == (404, ["typesetter"])
    several = {"to": ["typesetter", "typeseter"], "message": "m", "project": api}
    assert hub.post(SEND, several).status_code == 404
    assert session.settled() == []


def test_several_recipients_and_everyone_each_get_a_message_with_a_receipt(hub, api, web):
    me, one, two, closed = (hub.receiver(name=name, project=api) for name in "wxyz")
    elsewhere, role = hub.receiver(project=web), new_id()
    ok(hub.post("/v1/roles/set", {"session_id": elsewhere.id, "role": role}))
    close(hub, closed)

    def send(text, *to):
        return ok(hub.post(SEND, {"to": to, "message": text, "source_session": me.id}))["sent"]

    listed = send("listed", "x", one.id, f"role:{role}")
    assert [(s["to"], s["recipient"]) for s in listed] == [
        ("x", one.id),
        (f"role:{role}", elsewhere.id),
    ]
    everyone = send("stop", "all")
    assert sorted(sent["to"] for sent in everyone) == ["x", "y"]
    receipts = [hub.receipt(sent["event_id"], wait=20) for sent in listed + everyone]
    assert [receipt["state"] for receipt in receipts] == ["delivered"] * 4
    got = [session.settled() for session in (me, one, two, elsewhere)]
    assert got == [[], ["listed", "stop"], ["stop"], ["listed"]]
    assert refusal(hub, "all", source_session=elsewhere.id)[0] == 404


@pytest.mark.parametrize(
    ("presence", "urgency", "outcome"),
    [
        (AWAKE, None, "woken"),
        (AWAKE, "low", "quiet"),
        ({**AWAKE, "activity": "busy"}, None, "busy"),
        ({**AWAKE, "activity": "dialog"}, None, "dialog"),
        ({**AWAKE, "activity": "suspended"}, None, "unwakeable"),
        ({"activity": "idle", "wakeable": False}, None, "unwakeable"),
        ({}, None, "stored"),
    ],
)
def test_a_send_says_what_will_happen(hub, presence, urgency, outcome):
    session_id = hub.register(new_id(), presence=presence)["session_id"]
    assert hub.send(session_id, "m", urgency=urgency)["outcome"] == outcome


def test_names_and_their_mail_outlive_a_restart_and_a_name_is_forgotten_in_the_end(sandbox, api):
    hub = Hub(sandbox)
    old = hub.receiver(name="reviewer", project=api)
    hub.receipt(hub.send("reviewer", "read")["event_id"], wait=20)
    close(hub, old)
    hub.send("reviewer", "waits")
    hub.stop()
    hub.start()
    new = hub.receiver(name="reviewer", project=api)
    assert new.settled() == ["waits"]
    close(hub, new)
    hub.stop()
    hub = Hub(sandbox, {"ENVOY_HUB_MAIL_SECONDS": 1})
    eventually(lambda: hub.post("/v1/addresses/resolve", {"address": "reviewer"}).is_error)
