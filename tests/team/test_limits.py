"""Revocation, and the limits that keep one member or one guesser from starving the rest."""

import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import InvalidStatus

from envoy_channel.hub.pace import Pace
from envoy_channel.hub.team import records
from support.asks import ask
from support.hub import Client, Connection, ok
from support.sandbox import Sandbox, eventually
from support.team import (
    Cluster,
    Member,
    Team,
    cli,
    code_of,
    digest,
    open_gate,
    quick_invite,
    status_of,
)


def test_a_revoked_machine_is_cut_off_on_every_hub_and_its_sibling_is_not(sandbox):
    cluster = Cluster(sandbox)
    one = cluster.hub("--asks", sandbox.folder("asks"))
    other = cluster.hub()
    laptop = Member.enrol(sandbox, one.url, "ann", "laptop")
    desk = Member.enrol(sandbox, other.url, "ann", "desk")
    cut_off = [laptop.at(hub.url).receiver() for hub in (one, other)]
    kept = desk.receiver()
    question = ask(laptop, "Wait?", session=cut_off[0].id)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(status_of, laptop.get, f"/api/v1/asks/{question}", wait=30)
        cli(sandbox, "team", "revoke", "ann", "laptop")
        began = time.monotonic()
        assert waiting.result(5) == 401
    eventually(lambda: not any(each.connection.client.is_connected for each in cut_off), 5)
    for hub in (one, other):
        eventually(lambda hub=hub: laptop.at(hub.url).get("/v1/sessions").status_code == 401, 5)
    assert time.monotonic() - began < 5
    desk.send(cut_off[0].id, "too late")
    assert kept.settled() == cut_off[0].texts == []

    # A hub that cannot learn of revocations does not go on trusting what it remembers.
    heard = kept.connection.subscribe("notifications.team.ci")
    admin = Connection(sandbox, cluster.nats_url, cluster.hub_seed)
    witnessed = admin.subscribe("notifications.team.ci")
    next(iter(cluster.brokers.values())).reload(without="jetstream")
    for hub in (one, other):
        eventually(lambda hub=hub: desk.at(hub.url).get("/v1/team/machine").status_code == 503, 8)
    admin.publish("notifications.team.ci", b"unconfirmed")
    time.sleep(0.3)
    assert (len(witnessed), heard) == (1, [])


def test_no_later_machine_gets_the_name_by_which_a_revoked_ones_browsers_are_known():
    member = records.Member()

    def join(code, name, key):
        member.invite(code, records.OpenInvitation(expires_at=9, for_person=True), now=0)
        machine = records.Machine(agent_token=code, person_key=key, invitation=code, joined_at=1)
        return member.join(name, machine)

    join("first", "laptop", "key")
    join("second", "server", None)
    for number in range(150):
        member.revoke(join(str(number), "job", None), now=2 + number)
    for name in ("laptop", "server"):
        member.revoke(name, now=500)
    assert (len(member.machines), "server" in member.machines) == (101, True)
    assert join("third", "laptop", "another key") == "laptop-2"


def test_of_several_joins_at_once_one_spends_the_invitation_and_may_repeat_itself(team):
    joining = Client(team.sandbox, team.url, code_of(quick_invite(team.sandbox, "ann")))

    def join(token):
        return joining.post("/v1/team/machine", {"machine": "x", "agent_token_hash": digest(token)})

    with ThreadPoolExecutor(4) as pool:
        statuses = {
            token: answer.status_code
            for token, answer in zip("abcd", pool.map(join, "abcd"), strict=True)
        }
    assert sorted(statuses.values()) == [200, 401, 401, 401]
    assert ok(join(min(statuses, key=statuses.get)))["machine"] == "x"


def test_a_guesser_is_stopped_and_members_at_the_same_address_are_not(own_team):
    team = own_team()
    ann = team.enrol("ann")
    ok(ann.get("/v1/sessions"))
    unused = code_of(quick_invite(team.sandbox, "bob"))
    body = {"machine": "x", "agent_token_hash": digest("x")}

    def attempt(secret, path="/v1/team/machine"):
        return ann.http.post(
            path, json=body, headers={"Authorization": f"Bearer {secret}"}
        ).status_code

    for _ in range(25):  # Right guesses do not count.
        team.enrol("ci")
    assert {attempt("envoy-agent-stale", "/v1/replay") for _ in range(40)} == {401}
    guesses = [attempt(f"envoy-code-{number}") for number in range(40)]
    assert 15 <= guesses.count(401) <= 22
    assert attempt(unused) == attempt("envoy-agent-0", "/v1/replay") == 429
    ok(ann.get("/v1/sessions"))


def test_one_members_mail_and_events_leave_room_for_the_others(own_team):
    team = own_team(ENVOY_HUB_STORE_BYTES=4_000_000)
    ann, bob = team.enrol("ann"), team.enrol("bob")
    ann.register("away")

    def statuses(member, verb, count):
        body = {"message": "x" * 50_000, "target_session": "away", "topic": "notifications.team.ci"}
        return [member.post(f"/v1/messages/{verb}", body).status_code for _ in range(count)]

    for verb, count in (("publish", 12), ("send", 45)):
        flood = statuses(ann, verb, count)
        assert (flood[0], flood[-1]) == (200, 429)
        assert statuses(bob, verb, 2) == [200, 200]


def test_a_members_allowance_is_one_for_all_hubs_and_outlasts_a_restart(sandbox):
    cluster = Cluster(sandbox)
    hubs = [cluster.hub(env={"ENVOY_HUB_STORE_BYTES": 4_000_000}) for _ in range(2)]
    ann, bob = (Member.enrol(sandbox, hubs[0].url, name) for name in ("ann", "bob"))
    event = {"message": "x" * 40_000, "topic": "notifications.team.ci"}

    def stored(member, hub, count):
        there = member.at(hub.url)
        return sum(there.post("/v1/messages/publish", event).is_success for _ in range(count))

    assert [stored(ann, hub, 6) for hub in hubs] == [6, 4]
    hubs[0].process.kill()
    hubs[0].process.wait()
    hubs[0].start()
    assert (stored(ann, hubs[0], 2), stored(bob, hubs[0], 2)) == (0, 2)


def test_copies_for_followers_with_no_relay_do_not_use_up_the_publishers_allowance(own_team):
    team = own_team({"mail.forwards.RECEIPT_SECONDS": 0}, ENVOY_HUB_STORE_BYTES=4_000_000)
    ann, bob = team.enrol("ann"), team.enrol("bob")
    for number in range(15):
        bob.register(f"deaf-{number}", topics=["notifications.team.ci"])
    event = {"message": "x" * 40_000, "topic": "notifications.team.ci"}
    assert ann.post("/v1/messages/publish", event).json()["reason"] == "not_confirmed"
    ann.publish("notifications.team.other", "there is room")


FEW = 10


@pytest.fixture(scope="module")
def small_team():
    """A team whose fixed limits for one member are all `FEW`."""
    names = "limits.MEMBER_ENTRIES issued._MOST approvals.MOST_PROMPTS team.gate.MOST_CONNECTIONS"
    constants = dict.fromkeys([*names.split(), "team.gate._MOST_SUBSCRIPTIONS"], FEW)
    constants = {"limits.MEMBER_LIST_BYTES": 1000 * FEW, **constants, "app.CHORE_SECONDS": 0.1}
    with Sandbox() as sandbox:
        yield Team(sandbox, constants=constants)


def named_session(member, number):
    body = {"session_id": f"{member.name}-0", "delivery": {"consumer": True}, "name": f"n{number}"}
    return ok(member.post("/v1/interests/subscribe", body))["name"] == f"n{number}"


def session(member, number):
    body = {"session_id": f"{member.name}-{number}", "self_subscribed": True}
    return member.post("/v1/interests/subscribe", body).is_success


def role(member, number):
    claim = {"session_id": f"{member.name}-0", "role": f"{member.name}-{number}"}
    return member.post("/v1/roles/set", claim).is_success


def long_topic(member, number):
    topic = f"notifications.team.{number}.".ljust(990, "x")
    body = {"session_id": f"{member.name}-{number % 2}", "topics": [topic]}
    return member.post("/v1/interests/subscribe", body).is_success


def prompt(member, number):
    body = {"key": f"{member.name}-{number}".rjust(32), "session_id": f"{member.name}-0"}
    body |= {"tool": "Bash", "detail": "ls", "folder": "/", "answerable": True}
    return member.post("/v1/approvals", body).is_success


@pytest.mark.parametrize("add", [session, named_session, role, long_topic, prompt])
def test_a_member_gets_no_more_than_their_share_and_the_next_still_gets_theirs(small_team, add):
    for name in ("first", "second"):
        member = small_team.enrol(f"{name}-{add.__name__}")
        member.register(f"{member.name}-0")
        assert [add(member, number) for number in range(FEW + 1)] == [True] * FEW + [False]


def test_a_members_connections_and_their_subscriptions_are_limited(small_team):
    ann, bob = small_team.enrol("ann"), small_team.enrol("bob")

    async def fill():
        async with contextlib.AsyncExitStack() as stack:
            for member in [*[ann] * FEW, bob]:
                gate = await stack.enter_async_context(open_gate(member.url, member.token))
            with pytest.raises(InvalidStatus, match="429"):
                await open_gate(ann.url, ann.token)
            lines = [b"SUB notifications.team.ci %d\r\n" % number for number in range(FEW + 1)]
            await gate.send(b"".join(lines[:FEW]) + b"PING\r\n")
            assert [await gate.recv() for _ in range(2)][1] == b"PONG\r\n"
            await gate.send(lines[FEW])
            await asyncio.wait_for(gate.wait_closed(), 10)

    asyncio.run(fill())


def test_a_members_finished_jobs_make_way_for_their_new_ones(small_team):
    jobs, other = small_team.enrol("jobs"), small_team.enrol("other")
    other.register("older")
    other.delete("/v1/sessions/older")
    for number in range(FEW + 3):
        eventually(lambda number=number: session(jobs, number))
        jobs.delete(f"/v1/sessions/jobs-{number}")
    assert {"older", "jobs-0", f"jobs-{FEW}"} & jobs.sessions().keys() == {"older", f"jobs-{FEW}"}


def test_one_members_browsers_do_not_sign_out_anothers(small_team):
    def sign_in(member):
        code = ok(member.person.post("/page/link", {}))["code"]
        return Client(
            member.sandbox, member.url, ok(member.post("/page/key", {"code": code}))["key"]
        )

    cai, dee = small_team.enrol("cai"), small_team.enrol("dee")
    browsers = [sign_in(member) for member in [cai, *[dee] * (FEW + 1)]]
    assert [each.post("/page/read/asks", {}).status_code for each in browsers[:3]] == [
        200,
        401,
        200,
    ]


def test_a_member_who_calls_too_fast_is_slowed_and_then_refused_and_no_other_is(own_team):
    team = own_team(ENVOY_HUB_MEMBER_RATE=2)
    ann, bob = team.enrol("ann"), team.enrol("bob")
    with ThreadPoolExecutor(20) as pool:
        flood = list(pool.map(lambda _: ann.get("/v1/sessions").status_code, range(80)))
    assert 20 <= flood.count(200) == 80 - flood.count(429) < 60
    assert [bob.get("/v1/sessions").status_code for _ in range(10)] == [200] * 10


def test_one_member_cannot_fill_the_database_of_asks(team):
    flooder, other = team.enrol("flooder"), team.enrol("other")
    route = "/api/v1/projects/INBOX/related"
    large = {"exclude_issue": "x" * 1_000_000}
    for caller in (flooder, flooder.person):
        statuses = [caller.post(route, large).status_code for _ in range(70)]
        assert (statuses[0], statuses[-1]) == (200, 429)
    ok(other.post(route, {}))


@given(st.lists(st.tuples(st.floats(0, 2), st.sampled_from("ab")), max_size=200))
def test_no_key_gets_more_than_its_burst_and_its_rate_whatever_the_others_do(steps):
    shared, alone = Pace(2, burst=5), Pace(2, burst=5)
    now = admitted = 0
    for pause, key in steps:
        now += pause / 10
        if key == "a":
            assert shared.delay("a", now) == alone.delay("a", now)
        if not shared.delay(key, now):
            shared.spend(key, 1, now)
            if key == "a":
                alone.spend(key, 1, now)
                admitted += 1
    assert admitted <= 5 + 2 * now + 1.001
