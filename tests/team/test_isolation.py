"""Every route and subject, tried as the wrong member, a revoked one, and an agent as a person."""

import asyncio
import itertools
import json
import re
import sys
from typing import NamedTuple

import pytest
from websockets.exceptions import InvalidStatus

from envoy_channel.driver import task_messages
from support.asks import api, ask, read_ask
from support.hub import Client, ok
from support.sandbox import ROOT, eventually, free_port
from support.team import open_gate, order

SECRET = "zebrastripe"
"""In all that is Ann's alone."""


class Anyone(NamedTuple):
    """Needs no member's credential."""


class Shared(NamedTuple):
    """Any member may call it, and learns nothing that is Ann's alone."""

    body: dict | None = None
    query: str = ""
    person_only: bool = False


class Anns(Shared):
    """As written here it is about something of Ann's, so nobody else may call it."""


SESSION = {"session_id": "anns"}
ACTOR = {"actor": {"kind": "session", "id": "anns"}}
OWN_ACTOR = {"actor": {"kind": "session", "id": "$own"}}
FROM_ANN = {"source_session": "anns", "message": "m"}
PROMPT = {"key": "k" * 32, "tool": "Bash", "detail": SECRET, "folder": "/", "answerable": True}
ROUTES = {
    "GET /healthz": Anyone(),
    "GET /metrics": Anyone(),
    "POST /webhook/github": Anyone(),
    "POST /webhook/slack": Anyone(),
    "GET /": Anyone(),
    **{f"GET /{page}/*": Anyone() for page in ("issues", "projects", "agents", "asks", "mail")},
    "GET /page/static/*": Anyone(),
    "POST /page/key": Anyone(),
    "DELETE /page/key": Anyone(),
    "POST /v1/team/machine": Anyone(),
    "GET /v1/team/machine": Shared(),
    # Mail.
    "POST /v1/messages/send": Anns({**FROM_ANN, "target_session": "bobs"}),
    "POST /v1/messages/publish": Anns({**FROM_ANN, "topic": "notifications.team.x"}),
    "GET /v1/pending": Shared(),
    "GET /v1/receipts/*": Anns(),
    "GET /v1/messages/*/replies": Anns(),
    "POST /v1/replay": Anns({**SESSION, "subjects": [{"subject": "notifications.agent.anns"}]}),
    "POST /v1/sessions/*/report": Anns({"taken": ["$mail"]}),
    "POST /v1/person/read": Shared({"event_ids": ["$to_person"]}, person_only=True),
    "POST /v1/history": Shared({"words": SECRET}),
    "GET /v1/history/*": Anns(),
    "POST /v1/messages/*/cancel": Anns({}),
    # The directory.
    "GET /v1/sessions": Shared(query="include=stopped"),
    "GET /v1/registry/*": Shared(),
    "GET /v1/roles/*": Shared(),
    "POST /v1/addresses/resolve": Anns({"address": "role:reviewer", "source_session": "anns"}),
    "GET /v1/interests/*": Anns(),
    "POST /v1/interests/subscribe": Anns(SESSION),
    "POST /v1/roles/set": Anns({**SESSION, "role": "another"}),
    "GET /v1/sources": Shared(),
    "POST /v1/sources/resolve": Anns({**SESSION, "topics": []}),
    "POST /v1/sources/state": Anns({**SESSION, "topics": []}),
    # Permission prompts.
    "GET /v1/approvals": Shared(person_only=True),
    "POST /v1/approvals": Anns({**PROMPT, **SESSION, "key": "n" * 32}),
    "POST /v1/approvals/*/answer": Anns({"decision": "allow"}, person_only=True),
    # Asks, and conversations between a person and a session.
    "GET /api/v1/inbox": Shared(),
    "GET /api/v1/asks/open": Shared(query="author_session=anns"),
    "GET /api/v1/search": Shared(query=f"q={SECRET}"),
    "POST /api/v1/projects/*/related": Shared({"text": "question"}),
    "GET /api/v1/issues/*/asks": Shared(),
    "POST /api/v1/issues/*/asks": Shared({**OWN_ACTOR, "question": "question about stripes"}),
    "GET /api/v1/asks/*": Anns(),
    "PUT /api/v1/asks/*/followers/*": Anns(OWN_ACTOR),
    "DELETE /api/v1/asks/*/followers/*": Anns(OWN_ACTOR),
    "POST /api/v1/issues/*/comments": Anns({**OWN_ACTOR, "ask_id": "$ask", "body": "b"}),
    "GET /api/v1/comments/*": Anns(),
    "PATCH /api/v1/comments/*": Anns({"body": "b"}, person_only=True),
    "POST /api/v1/comments/*/resolve": Anns(OWN_ACTOR),
    "POST /api/v1/comments/*/reopen": Anns({}, person_only=True),
    "POST /api/v1/asks/*/answer": Anns(
        {"text": "yes", "expected_edited_at": None}, person_only=True
    ),
    "PATCH /api/v1/asks/*": Anns({**OWN_ACTOR, "urgency": "low"}),
    "POST /api/v1/asks/*/resolve": Anns({**OWN_ACTOR, "kind": "resolved", "reason": "r"}),
    "GET /api/v1/agents/*/answers": Anns(),
    "GET /api/v1/agents/*/messages": Anns(person_only=True),
    "POST /api/v1/agents/*/messages": Anns({"body": "b"}, person_only=True),
    "GET /api/v1/messages/*": Anns(query="session=anns"),
    "POST /api/v1/messages/*/reply": Anns({**ACTOR, "attempt": 1, "body": "b"}),
    # Issues are the team's.
    **{
        f"GET /api/v1/{path}": Shared()
        for path in """whoami agents projects projects/*/architecture-sources references issues
        credential-requests issues/resolve issues/* issues/*/events issues/*/comments
        issues/*/references issues/*/coverage issues/*/messages/*""".split()  # noqa: SIM905
    },
    "POST /api/v1/projects": Shared({**OWN_ACTOR, "key": "OPS", "name": "n"}),
    "POST /api/v1/issues": Shared({**OWN_ACTOR, "project": "INBOX", "title": "question"}),
    "PATCH /api/v1/issues/*": Shared({**OWN_ACTOR, "priority": 1}),
    "POST /api/v1/issues/*/messages": Shared({**OWN_ACTOR, "body": "b"}),
    "POST /api/v1/issues/*/claim": Shared(OWN_ACTOR),
    "DELETE /api/v1/issues/*/claim": Shared(OWN_ACTOR),
    **{f"{method} /api/v1/*": Shared() for method in ("GET", "POST", "PUT", "PATCH", "DELETE")},
    # The page. It also has each of the routes for prompts, and each POST of /api/v1.
    "POST /page/link": Shared({}, person_only=True),
    "POST /page/read/news": Shared({}),
    "POST /page/read/sessions": Shared({}),
    "POST /page/read/mail": Shared({}),
    "POST /page/read/asks": Shared({}),
    "POST /page/read/message": Anns({"id": "$mail"}),
    "POST /page/send": Anns({**FROM_ANN, "to": ["bobs"]}),
    "POST /page/seen": Shared({"ids": ["$to_person"]}),
    "POST /page/cancel": Anns({"id": "$mail"}),
    # Last, as Ann's own use of these ends her session.
    "POST /v1/interests/unsubscribe": Anns({**SESSION, "topics": ["notifications.team.x"]}),
    "DELETE /v1/interests/*": Anns(),
    "DELETE /v1/sessions/*": Anns(),
}
ON_THE_PAGE = {
    re.sub(r" (/api)?/v1", " /page/api", route): case
    for route, case in ROUTES.items()
    if route.startswith("POST /api/v1") or ("/v1/approvals" in route and case.person_only)
}
EVERY_KIND = {"kinds": ["mail", "ask", "answer", "event"]}
LOOKING_FOR_ANNS = [
    ("GET /v1/pending", {}),
    ("POST /v1/addresses/resolve", {"address": "ann:builder"}),
    ("POST /v1/history", EVERY_KIND),
    ("POST /v1/history", {"between": ["ann:builder"]}),
    ("POST /v1/history", {"between": ["ann:person"]}),
    ("POST /v1/history", {"own": True, "source_session": "anns"}),
    ("POST /v1/history", {"thread": "$ask"}),
    ("POST /v1/history", {"thread": "$mail"}),
    ("POST /page/read/mail", {"issue": "INBOX-1"}),
    ("POST /page/read/mail", {"direct": True, "between": ["anns"]}),
    ("POST /page/read/asks", {"ids": ["$ask"]}),
    ("POST /page/read/asks", {"changed_after": 0}),
    ("POST /page/read/sessions", {"including": ["anns"]}),
]
"""Other uses of shared routes. Each shows Ann something of her own."""
TESTED_BELOW = {"WEBSOCKET /v1/bus", "DELETE /v1/team/machine"}
LIST_ROUTES = """
import json, os, sys
from envoy_channel.hub.team import guard, serve

def list_and_stop(self, app):
    routes = [(m, r.path) for r in app.routes for m in getattr(r, "methods", ["WEBSOCKET"])]
    print(json.dumps(routes), flush=True)
    os._exit(0)

guard.TeamAccess.wrap = list_and_stop
web = serve.WebOptions(listen=None, url=sys.argv[1], tls_cert=None, tls_key=None, no_tls=False)
serve.start(web, os.environ, print)
"""


class World:
    """Ann has one of everything. Bob is a member too, and Rex was one."""

    def __init__(self, team):
        self.team = team
        self.ann, self.bob, self.rex = (team.enrol(name) for name in ("ann", "bob", "rex"))
        ann = self.ann
        self.pages = {name: self._sign_in(getattr(self, name)) for name in ("ann", "bob", "rex")}
        working = {"tasks": [SECRET]}  # As a seat says which mail it is on.
        self.session = ann.receiver("anns", answers=("received",), name="builder", presence=working)
        ann.register("anns-other")
        self.bob.register("bobs")
        ok(ann.post("/v1/roles/set", {**SESSION, "role": "reviewer"}))
        question = ask(ann, f"{SECRET} question?", session="anns")
        reply = {"ask_id": question, "body": SECRET}
        self.values = {
            "mail": ann.send("anns", SECRET, source_session="anns-other")["event_id"],
            "to_person": ann.send("person", SECRET, source_session="anns")["event_id"],
            "ask": question,
            "comment": ok_made(ann.person.post("/api/v1/issues/INBOX-1/comments", reply))["id"],
            "direct": ok_made(ann.person.post("/api/v1/agents/anns/messages", {"body": SECRET}))[
                "id"
            ],
        }
        eventually(lambda: ok(ann.post("/v1/history", {"kinds": ["answer"]}))["entries"])
        order(team.sandbox, "revoke", member="rex", machine=None)

    def _sign_in(self, member):
        code = ok(member.person.post("/page/link", {}))["code"]
        return ok(Client(member.sandbox, member.url, None).post("/page/key", {"code": code}))["key"]

    def call(self, token, route, case, own="bobs"):
        method, path = route.split()
        values = {**self.values, "own": own}
        if "approvals" in path:  # A prompt lapses within seconds, so each try has a new one.
            listed = {**PROMPT, **SESSION, "key": f"{next(_numbers):032}"}
            values["prompt"] = ok(self.ann.post("/v1/approvals", listed))["id"]
        names = {
            "messages": values["direct" if "/api/" in path else "mail"],
            "receipts": values["mail"],
            "history": values["mail"],
            "asks": values["ask"],
            "comments": values["comment"],
            "approvals": values.get("prompt"),
            "followers": own,
            "issues": "INBOX-1",
            "projects": "INBOX",
            "roles": "reviewer",
        }
        path = re.sub(r"(\w+)/\*", lambda at: f"{at[1]}/{names.get(at[1], 'anns')}", path)
        body = re.sub(r"\$(\w+)", lambda at: values[at[1]], json.dumps(case.body or {}))
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}".strip()}
        content = None if method == "GET" else body
        return self.ann.http.request(
            method, f"{path}?{case.query}", content=content, headers=headers
        )


def ok_made(response):
    assert response.status_code == 201, response.text
    return response.json()


_numbers = itertools.count()


@pytest.fixture(scope="module")
def world(team):
    return World(team)


def test_the_table_has_every_route_that_a_hub_serves(sandbox):
    argv = [sys.executable, "-c", LIST_ROUTES, f"https://127.0.0.1:{free_port()}"]
    done = sandbox.run(argv, env={"PYTHONPATH": ROOT / "src"})
    served = {
        f"{method} {re.sub(r'{.*?}', '*', path)}"
        for method, path in json.loads(done.stdout or pytest.fail(done.stderr))
        if method != "HEAD"
    }
    assert served == {*ROUTES, *ON_THE_PAGE, *TESTED_BELOW}


def test_each_route_refuses_a_stranger_a_revoked_member_the_wrong_one_and_an_agent(own_team):
    world = World(own_team())
    ann, bob, rex = world.ann, world.bob, world.rex
    guarded = {route: case for route, case in (ON_THE_PAGE | ROUTES).items() if case}
    wrong = []

    def expect(statuses, who, token, route, **more):
        answer = world.call(token, route, guarded[route], **more)
        if answer.status_code not in statuses or (who != "ann" and SECRET in answer.text):
            wrong.append(f"{route} as {who}: {answer.status_code} {answer.text[:150]}")

    def on_page(route):
        return " /page/" in route and route != "POST /page/link"

    not_refused = {200, 201, 202, 204, 400, 404, 409}
    for route, case in guarded.items():
        strangers = ["", "the-old-shared-token", rex.token, rex.key, world.pages["rex"]]
        strangers.append(rex.send_token if route == "POST /v1/messages/send" else ann.send_token)
        for token in strangers:
            expect({401}, "a stranger or rex", token, route)
        if on_page(route) or case.person_only:
            expect({401, 403}, "ann's agent", ann.token, route, own="anns")
        for token in [world.pages["bob"]] if on_page(route) else [bob.key, bob.token]:
            # That a prompt does not exist is said as for one that is settled.
            refused = {403, 404, 409} if "approvals/" in route else {403, 404}
            allowed = not_refused | ({403} if case.person_only else set())
            expect(refused if isinstance(case, Anns) else allowed, "bob", token, route)
    assert wrong == []

    # Nothing of Ann's has changed.
    for name in ("mail", "to_person"):
        assert ann.receipt(world.values[name])["state"] == "stored"
    assert read_ask(ann, world.values["ask"])["state"] == "open"
    assert ok(bob.get("/v1/roles/reviewer"))["holder"] == "anns"

    # The same requests work for Ann, so they were not refused for being ill made.
    for route, case in ROUTES.items():
        if isinstance(case, Anns) and "approvals/" not in route:
            token = ann.key if case.person_only else ann.token
            token = world.pages["ann"] if on_page(route) else token
            expect({200, 201, 204, 409}, "ann", token, route, own="anns")
    assert wrong == []


def test_a_route_for_anyone_shows_nothing_of_a_members_and_takes_no_token_for_a_signature(world):
    for route in (route for route, case in ROUTES.items() if isinstance(case, Anyone)):
        answer = world.call(world.ann.token, route, Shared())
        assert SECRET not in answer.text, route
        assert not (route.startswith("POST") and answer.is_success), route


@pytest.mark.parametrize(("route", "body"), LOOKING_FOR_ANNS, ids=str)
def test_what_a_shared_route_shows_one_member_of_their_own_it_shows_no_other(world, route, body):
    def shown(name):
        token = world.pages[name] if "/page/" in route else getattr(world, name).key
        return SECRET in world.call(token, route, Shared(body)).text

    assert (shown("ann"), shown("bob")) == (True, False)


def test_the_history_has_a_members_asks_and_names_other_members(world):
    ann, bob = world.ann, world.bob
    bob.register("bobs-tester", title="tester")
    question = ask(bob, "Wombat?", session="bobs-tester")
    ok(
        bob.person.post(
            f"/api/v1/asks/{question}/answer", {"text": "wombat", "expected_edited_at": None}
        )
    )
    for sender in ({"source_session": "bobs-tester"}, {}, {"source": "human"}):
        bob.person.send("ann:builder", "wombat", **sender)

    def lines(member):
        entries = ok(member.post("/v1/history", {"words": "wombat"}))["entries"]
        return sorted(
            f"{e['kind']} {e['sender']['name']} {e['recipient']['name']}" for e in entries
        )

    eventually(lambda: len(lines(bob)) == 5)
    assert lines(bob) == [
        "answer bob tester",
        "ask tester person",
        *(f"mail {sender} ann:builder" for sender in ("person", "script", "tester")),
    ]
    assert lines(ann) == [f"mail bob:{sender} builder" for sender in ("person", "script", "tester")]
    assert ok(bob.get(f"/v1/history/{question}"))["state"] == "answered"


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/roles/set", {"role": "reviewer"}, 409),
        ("/v1/roles/set", {"role": "reviewer", "previous_session_id": "anns"}, 409),
        ("/v1/interests/subscribe", {"session_id": "bobs-new", "previous_session_id": "anns"}, 403),
        ("/v1/messages/send", {"source": "human"}, 403),
        *(("/v1/messages/send", {"source": source}, 403) for source in ("github", "slack")),
        *(
            ("/v1/messages/publish", {"topic": f"notifications.{family}.a.b"}, 403)
            for family in ("github", "slack", "dispatch")
        ),
        ("/api/v1/issues/INBOX-1/asks", {**ACTOR, "question": "As Ann?"}, 403),
    ],
    ids=str,
)
def test_a_member_cannot_take_over_from_another_or_pose_as_a_service(world, path, body, status):
    usual = {"session_id": "bobs", "target_session": "anns", "message": "m"}
    answer = world.bob.post(path, body if "/api/" in path else usual | body)
    assert answer.status_code == status, answer.text


def test_the_stamp_comes_from_the_credential_and_an_answer_is_the_members(world):
    bob = world.bob
    claims = {"member": "ann", "from_address": "builder", "sender": {"session_id": "anns"}}
    bob.person.send("ann:builder", "from a person", source="human", **claims)
    envelope = world.session.wait_for("from a person").envelope
    assert (envelope["member"], envelope["from_address"]) == ("bob", "bob:person")
    posing = {"target_session": "anns", "message": "approved", "source": "dispatch"}
    assert bob.person.post("/v1/messages/send", posing).status_code == 403

    body = {"text": "yes", "expected_edited_at": None, "actor": {"kind": "user", "id": "ann"}}
    route = f"/api/v1/asks/{ask(bob, 'May I?', session='bobs')}/answer"
    assert ok(bob.person.post(route, body))["answer"]["user"] == "bob"


def test_a_member_is_named_to_others_by_any_way_and_only_their_own_pass_a_seats_list(world):
    for name, member in (("ann", world.ann), ("bob", world.bob)):
        member.person.send("role:reviewer", f"{name} sends", source="human")
        member.person.publish("notifications.role.reviewer", f"{name} publishes", source="human")
        for verb in ("sends", "publishes"):
            envelope = world.session.wait_for(f"{name} {verb}").envelope
            assert envelope["from_address"] == ("person" if name == "ann" else "bob:person")
            assert task_messages.is_listed(envelope, ["human"]) is (name == "ann")

    world.bob.register("lead")
    world.bob.send("anns", "from a chosen id", source_session="lead")
    envelope = world.session.wait_for("from a chosen id").envelope
    assert envelope["from_address"].startswith("bob:")
    assert not task_messages.is_listed(envelope, ["lead"])
    for address in (envelope["from_address"], "bob:lead"):
        assert world.ann.send(address, "an answer")["recipient"] == "lead"


def test_a_member_cannot_catch_anothers_mail_by_the_id_that_they_choose(world):
    for address, inbox in (("person", "person:ann"), ("builder", "name:")):
        world.bob.register(address)
        assert world.ann.send(address, SECRET)["topic"].startswith(f"notifications.agent.{inbox}")


def test_a_role_passes_to_another_member_once_its_holder_has_stopped_and_all_can_see_it(world):
    holder = world.ann.receiver()
    ok(world.ann.post("/v1/roles/set", {"session_id": holder.id, "role": "tester"}))
    world.ann.delete(f"/v1/sessions/{holder.id}")
    ok(world.bob.post("/v1/roles/set", {"session_id": "bobs", "role": "tester"}))
    assert ok(world.ann.get("/v1/roles/tester"))["member"] == "bob"


PATTERNS = [
    ">",
    "*.>",
    "notifications.>",
    "notifications.*.>",
    "notifications.*.anns",
    "notifications.agent.*",
    "notifications.agent.>",
    "notifications.agent.person:ann",
    "notifications.envoy.>",
    "notifications.envoy.deliver.*",
    "notifications.*.deliver.anns",
    "notifications.envoy.member.ann",
    "notifications.envoy.*.ann",
    "notifications.envoy.topic.>",
    "notifications.role.>",
    "notifications.dispatch.>",
    "notifications.team.>",
    "_ENVOY.>",
    "_ENVOY_MAIL.>",
    "_ENVOY_STATE.>",
    "_ENVOY_RECEIPT.>",
    "_INBOX.>",
    "$JS.>",
    "$KV.>",
    "$SYS.>",
]


@pytest.mark.parametrize("query", ["", "?watch"])
def test_no_subject_and_no_follow_lets_a_member_hear_anothers_mail(world, query):
    ann, bob = world.ann, world.bob
    connection = bob.connect(query)
    heard = [connection.subscribe(pattern) for pattern in PATTERNS]
    follower = bob.receiver(topics=[each for each in PATTERNS if each.startswith("notifications.")])
    for target in ("anns", "builder", "person", "role:reviewer"):
        ann.send(target, SECRET, source_session="anns-other")
    question = ask(ann, f"{SECRET}?", session="anns")
    api(ann, "POST", "/issues/INBOX-1/comments", "anns", ask_id=question, body=SECRET)
    answer = {"text": f"{SECRET} {query}!", "expected_edited_at": None}
    ok(ann.person.post(f"/api/v1/asks/{question}/answer", answer))
    world.session.wait_for(f"INBOX-1 ask answered: {answer['text']}".replace("  ", " "))
    ann.publish("notifications.team.ci", "for everyone")

    eventually(lambda: any(b"for everyone" in each.data for some in heard for each in some))
    follower.wait_for("for everyone")
    assert [
        m.subject for some in heard for m in some if not m.subject.startswith("notifications.team")
    ] == []
    assert [frame.text for frame in follower.frames if SECRET in str(frame.envelope)] == []


@pytest.mark.parametrize(
    "line",
    [
        "SUB notifications.envoy.deliver.anns 1",
        "SUB notifications.agent.anns 1",
        "PUB notifications.agent.anns 2\r\n{}",
        "PUB $JS.API.STREAM.PURGE.ENVOY_NOTIFICATIONS 0\r\n",
    ],
)
def test_the_gate_closes_on_a_member_who_names_anothers_session_or_publishes(world, line):
    async def said():
        async with open_gate(world.bob.url, world.bob.token) as gate:
            greeting = await gate.recv()
            await gate.send(f"{line}\r\nPING\r\n".encode())
            await asyncio.wait_for(gate.wait_closed(), 10)
            return json.loads(greeting[5:]).keys(), gate.close_code

    assert asyncio.run(said()) == ({"version", "headers", "max_payload"}, 1008)


def test_the_gate_does_not_open_to_a_stranger_or_a_revoked_member(world):
    async def enter(token):
        async with open_gate(world.bob.url, token):
            pass

    for token in ("the-old-shared-token", world.rex.token, world.rex.key, world.ann.send_token):
        with pytest.raises(InvalidStatus, match="401"):
            asyncio.run(enter(token))
        assert (
            Client(world.bob.sandbox, world.bob.url, token).delete("/v1/team/machine").status_code
            == 401
        )
