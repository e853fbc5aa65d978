"""The `legion` tool's ops, against stand-ins for the daemon, Dispatch and jj."""

import json
from functools import partial

import pytest

from envoy_channel.hosts.legion.daemon import Daemon
from envoy_channel.hosts.legion.ops import Ops, latest_handoff
from envoy_channel.hosts.legion.stall import Input
from envoy_channel.hosts.legion.workspace import Workspace
from envoy_channel.session.session import Session
from envoy_channel.util.errors import EnvoyError
from support.dispatch_standin import Answer, DispatchStandin
from support.jj_standin import JjStandin
from support.legion_daemon import (
    BOOT_TOKEN,
    CONTRACT,
    DROP,
    LOSE,
    PROXY_PAGE,
    SECRET,
    DaemonStandin,
)

pytestmark = pytest.mark.anyio

HEAD, PARENT = "a1" * 20, "b2" * 20
REMOTE = 'remote_bookmarks(exact:"legion/OPS-1", exact:"origin")'
PUSHED = f"{REMOTE} & present({HEAD})::"
COMPLETE = {"op": "handoff_complete", "summary": " Done. "}
MOVE = {"op": "request_backward_move", "to": "planning", "reason": " Wrong plan. "}
UPDATE = {"op": "ready_for_update", "round": "round-1"}


class Rig:
    def __init__(self, sandbox):
        self.sandbox, self.env = sandbox, sandbox.env
        self.jj = JjStandin(sandbox)
        self.daemon = sandbox.keep(DaemonStandin())
        self.env.update(self.daemon.env)
        self.session = Session(
            self.env, session_id="s-1", title="", directory=str(sandbox.project), data_dir=""
        )
        self.inputs = []

    async def work(self, role, phase, **claimed):
        self.daemon.claim.update(role=role, **claimed)
        self.daemon.record["phase"] = phase
        client, http = Daemon(self.daemon.url), self.session.link.http
        registration = client.register(
            boot_token=BOOT_TOKEN, session_id="s-1", transcript="/t.jsonl", contract=CONTRACT
        )
        self.ops = Ops(
            claim=await http.run(registration),
            daemon=client,
            http=http,
            workspace=Workspace(self.env),
            latest_handoff=partial(latest_handoff, self.session),
            succeeded=self.inputs.append,
        )
        self.daemon.requests.clear()

    def dispatch(self):
        dispatch = self.sandbox.keep(DispatchStandin())
        self.env.update(dispatch.env)
        return dispatch

    async def refusal(self, given):
        with pytest.raises(EnvoyError) as caught:
            await self.ops.call(given)
        assert self.inputs == []
        return str(caught.value)

    def sent(self, route):
        """The one body sent there, less its credentials, which the stand-in has checked."""
        (body,) = self.daemon.bodies(route)
        proof = ("grantId", "claimToken", "sessionId", "secret", "generation")
        return {name: value for name, value in body.items() if name not in proof}


@pytest.fixture
async def rig(sandbox):
    yield (rig := Rig(sandbox))
    await rig.session.link.http.aclose()


async def test_a_bad_call_is_refused_before_any_request(rig):
    await rig.work("tester", "testing")
    ops = "op is one of read_record, handoff_complete, request_backward_move, ready_for_update"
    for given, refusal in [
        ({}, ops),
        ({"op": ["read_record"]}, ops),
        ({"op": "spawn_worker"}, ops),
        (
            {"op": "handoff_complete", "summary": " \n", "to": "done"},
            'handoff_complete does not accept field "to"; handoff_complete requires summary',
        ),
        (
            COMPLETE | {"verdict": "ok", "ready": "true"},
            "verdict is one of pass, pending, fail; ready is true or false",
        ),
        (COMPLETE | {"summary": 7}, "summary is a string"),
        (
            {"op": "request_backward_move"},
            "request_backward_move requires to; request_backward_move requires reason",
        ),
        (
            MOVE | {"to": "start"},
            "to is one of admitted, planning, implementing, testing, reviewing, accepting, retro, "
            "merging, done, held",
        ),
        (MOVE | {"issue": "OPS-2"}, "the tester can move only its own issue, OPS-1"),
        (UPDATE | {"round": ""}, "ready_for_update requires round"),
        (
            {"op": "read_record", "issue": " "},
            "read_record requires issue to be left out or not blank",
        ),
    ]:
        assert await rig.refusal(given) == refusal
    await rig.work("architect", "accepting", tree="OPS-1")
    assert "root architect" in await rig.refusal(COMPLETE)
    assert "requires issue" in await rig.refusal(MOVE)
    assert rig.daemon.requests == []


async def test_read_record_gives_ones_own_issue_or_the_one_named(rig):
    await rig.work("tester", "testing")
    rig.daemon.issues["OPS-2"] = other = {"phase": "held", "notes": "x" * 3_000_000}
    assert await rig.ops.call({"op": "read_record"}) == {"record": rig.daemon.record}
    assert await rig.ops.call({"op": "read_record", "issue": "OPS-2"}) == {"record": other}
    assert "no record of OPS-3" in await rig.refusal({"op": "read_record", "issue": "OPS-3"})


@pytest.mark.parametrize(
    ("role", "issue", "sent"),
    [("tester", "OPS-1", {}), ("architect", "OPS-2", {"issue": "OPS-2"})],
)
async def test_a_backward_move_names_an_issue_only_for_an_architect(rig, role, issue, sent):
    await rig.work(role, "testing")
    assert await rig.ops.call(MOVE | {"issue": issue}) == {}
    assert rig.sent("/phase/backward") == {"to": "planning", "reason": " Wrong plan. ", **sent}
    assert rig.inputs == [Input.PHASE_CLOSED]


@pytest.mark.parametrize(
    ("role", "phase", "word"),
    [
        ("planner", "planning", "plan"),
        ("implementer", "implementing", "implement"),
        ("tester", "testing", "test"),
        ("reviewer", "reviewing", "review"),
    ],
)
async def test_a_phase_with_a_handoff_is_completed_with_the_newest_one(rig, role, phase, word):
    await rig.work(role, phase)
    world = rig.dispatch().world
    command = f"dispatch handoff-write --issue OPS-1 --phase {word} --body-file <file>"
    assert command in await rig.refusal(COMPLETE)
    world.add_handoff("OPS-1", word, "{}")
    newest = world.add_handoff("OPS-1", word, json.dumps({"head": HEAD}))
    rig.jj.answers(PUSHED, HEAD + PARENT)
    assert await rig.ops.call(COMPLETE | {"verdict": "pass", "ready": True}) == {}
    assert rig.daemon.routes() == ["/state", "/state", "/grants", "/handoff/complete"]
    assert rig.sent("/handoff/complete") == {
        "summary": " Done. ",
        "verdict": "pass",
        "ready": True,
        "handoffId": newest["id"],
        "handoffVersion": 2,
        "commit": HEAD,
    }
    assert rig.inputs == [Input.PHASE_CLOSED]


async def test_only_an_implementer_needs_a_head_and_must_have_pushed_it(rig):
    await rig.work("implementer", "implementing")
    world = rig.dispatch().world
    for body in ("not JSON", "[]", '{"head":7}', json.dumps({"head": HEAD + "\n"})):
        world.add_handoff("OPS-1", "implement", body)
        assert "names no head" in await rig.refusal(COMPLETE)
    world.add_handoff("OPS-1", "implement", json.dumps({"head": HEAD}))
    assert "no answer for this revset" in await rig.refusal(COMPLETE)
    rig.jj.answers(PUSHED, "")
    assert f"{HEAD} is not on legion/OPS-1" in await rig.refusal(COMPLETE)
    rig.env["LEGION_ISSUE"] = 'OPS-1") | all() | ("'
    assert "LEGION_ISSUE" in await rig.refusal(COMPLETE)
    assert "/grants" not in rig.daemon.routes()

    await rig.work("tester", "testing")
    world.add_handoff("OPS-1", "test", '{"head":"main"}')
    await rig.ops.call(COMPLETE)
    assert "commit" not in rig.sent("/handoff/complete")


async def test_a_failure_of_dispatch_is_passed_on_and_not_retried(rig):
    await rig.work("tester", "testing")
    assert "Dispatch is off" in await rig.refusal(COMPLETE)
    rig.dispatch().fail("GET", "/latest$", Answer(404, {"error": "gone", "code": "NO_ISSUE"}))
    assert (await rig.refusal(COMPLETE)).endswith("gone (NO_ISSUE)")
    assert rig.daemon.routes() == ["/state"] * 2


@pytest.mark.parametrize(
    ("role", "phase"),
    [
        ("implementer", "retro"),
        ("merger", "merging"),
        ("architect", "accepting"),
        ("tester", "reviewing"),
        ("tester", "done"),
    ],
)
async def test_any_other_phase_is_completed_with_the_last_commit(rig, role, phase):
    await rig.work(role, phase)
    rig.jj.answers("@-", PARENT)
    assert "pending" in await rig.refusal(COMPLETE | {"verdict": "pending"})
    await rig.ops.call(COMPLETE | {"ready": False})
    assert rig.sent("/handoff/complete") == {"summary": " Done. ", "verdict": "", "commit": PARENT}


async def test_what_jj_prints_is_one_plain_id_or_a_clear_error(rig):
    workspace = Workspace(rig.env)
    rig.jj.answers("@-", f"\x1b[38;5;4m{PARENT}\x1b[39m")
    assert await workspace.last_commit() == PARENT
    rig.jj.answers("@-", HEAD + PARENT)
    for changes, cause in [
        ({}, "several commits"),
        ({"LEGION_WORKSPACE": ""}, "LEGION_WORKSPACE"),
        ({"PATH": str(rig.sandbox.tmp)}, "could not run jj"),
    ]:
        with pytest.raises(EnvoyError, match=cause):
            await Workspace(rig.env | changes).last_commit()


async def test_a_production_check_takes_a_verdict_and_no_evidence(rig):
    await rig.work("implementer", "done")
    rig.daemon.record["check"] = {}
    assert "requires verdict" in await rig.refusal(COMPLETE)
    assert "ready" in await rig.refusal(COMPLETE | {"verdict": "pass", "ready": True})
    await rig.ops.call(COMPLETE | {"verdict": "pending"})
    assert rig.sent("/handoff/complete") == {"summary": " Done. ", "verdict": "pending"}

    del rig.daemon.record["check"]
    rig.daemon.fail("/handoff/complete", (200, {"note": "Noted."}))
    assert await rig.ops.call(COMPLETE) == {"note": "Noted."}


async def test_the_daemons_own_refusal_passes_through_once_with_no_secret(rig):
    await rig.work("implementer", "done")
    rig.daemon.fail("/handoff/complete", (409, {"error": "Not new.", "code": "HANDOFF_NOT_NEW"}))
    rig.daemon.fail("/grants", None, (500, {"error": f"no claim has {SECRET}"}), (404, SECRET))
    rig.daemon.fail("/grants", (200, {"secret": SECRET}))
    assert [await rig.refusal(COMPLETE) for _ in range(4)] == [
        "POST /legion/v1/handoff/complete answered 409 HANDOFF_NOT_NEW: Not new.",
        "POST /legion/v1/grants answered 500: no claim has [secret]",
        "POST /legion/v1/grants answered 404 with a page that is not the daemon's; "
        "check LEGION_DAEMON_URL",
        "POST /legion/v1/grants answered 200, but not in the form this plugin knows; "
        "the daemon may be on another contract",
    ]
    assert SECRET not in repr(rig.ops)


async def test_completion_starts_afresh_after_a_restart_of_the_daemon(rig):
    await rig.work("implementer", "done")
    rig.daemon.fail("/handoff/complete", DROP)
    assert await rig.ops.call(COMPLETE) == {}
    assert rig.daemon.routes() == ["/state", "/grants", "/handoff/complete"] * 2


async def test_a_refusal_after_a_lost_answer_says_that_it_may_have_landed(rig):
    await rig.work("implementer", "done")
    rig.daemon.fail("/handoff/complete", LOSE, (409, {"error": "No.", "code": "CHECK_NOT_OPEN"}))
    refusal = await rig.refusal(COMPLETE)
    assert "CHECK_NOT_OPEN" in refusal
    assert "may have landed" in refusal


async def test_no_other_op_waits_for_the_daemon(rig):
    await rig.work("tester", "testing")
    rig.daemon.fail("/state", PROXY_PAGE)
    rig.daemon.fail("/phase/backward", DROP)
    rig.daemon.fail("/claims/ready-for-update", DROP)
    assert "502" in await rig.refusal({"op": "read_record"})
    assert "did not answer" in await rig.refusal(MOVE)
    assert "did not answer" in await rig.refusal(UPDATE)


@pytest.mark.parametrize(("pushed", "sent"), [(HEAD, {"head": HEAD}), ("", {})])
async def test_an_update_is_answered_with_the_pushed_head_and_no_grant(rig, pushed, sent):
    await rig.work("tester", "testing")
    rig.jj.answers(REMOTE, pushed)
    assert "409" in await rig.refusal(UPDATE | {"round": "round-0"})
    rig.daemon.fail("/claims/ready-for-update", (200, {}))
    assert "not in the form" in await rig.refusal(UPDATE)
    rig.daemon.requests.clear()
    assert await rig.ops.call(UPDATE) == {}
    assert rig.daemon.routes() == ["/claims/ready-for-update"]
    assert rig.sent("/claims/ready-for-update") == {"round": "round-1", **sent}
    assert rig.inputs == [Input.UPDATE_ANSWERED]


async def test_an_update_is_answered_even_if_the_lookup_fails(rig):
    await rig.work("tester", "testing")
    assert "no answer for this revset" in (await rig.ops.call(UPDATE))["note"]
    assert rig.sent("/claims/ready-for-update") == {"round": "round-1"}
    assert rig.inputs == [Input.UPDATE_ANSWERED]
