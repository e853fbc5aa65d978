"""`hub serve`: its options, TLS, and several hubs on a cluster."""

import contextlib
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import nats
import pytest
import trustme

from envoy_channel.net import blocking
from envoy_channel.protocol import approvals, history
from envoy_channel.protocol.hub_api import HubApi
from support.broker import Broker
from support.hub import Client, Connection, Traffic, ok
from support.sandbox import Sandbox, eventually, free_port
from support.server import Server
from support.team import Cluster, Member, cli, quick_invite

BACK_SECONDS = 15


def test_bad_options_are_refused_before_anything_listens(sandbox):
    (sandbox.project / "token").write_text("0123456789abcdef\n")
    beyond = ["--listen", "0.0.0.0:0"]
    # This is no NATS server, so a hub that a check let through would never serve a request.
    silent = sandbox.keep(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    base = ["--listen", "127.0.0.1:0", "--nats", f"nats://127.0.0.1:{silent}"]
    for options, cause in [
        (beyond, "in the clear"),
        (["--token-file", "token"], "no longer shares tokens"),
        (["--tls-cert", "token"], "cannot use the certificate"),
        (["--nats-seed-file", "token"], "not a user's nkey seed"),
    ]:
        done = sandbox.run(sandbox.command("cli", "hub", "serve", *base, *options))
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
        assert "0123456789abcdef" not in done.stderr


def test_two_machines_talk_over_tls(sandbox):
    authority, pem, ca = trustme.CA(), sandbox.tmp / "server.pem", sandbox.tmp / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca)
    team = Cluster(sandbox, config=f'tls {{ cert_file: "{pem}", key_file: "{pem}" }}')
    team.nats_url = team.nats_url.replace("nats:", "tls:")
    options = ["--tls-cert", pem, "--nats-ca", ca, "--asks", sandbox.folder("asks")]
    hub = team.hub(*options, secure=True)
    machines = [sandbox.keep(Sandbox()) for _ in range(2)]
    for machine in machines:
        machine.env["SSL_CERT_FILE"] = str(ca)
        cli(machine, "join", quick_invite(sandbox, "ann"))
    one, other = (Server(machine, name) for machine, name in zip(machines, "ab", strict=True))
    other.ready()
    one.call("envoy_send", session_id="b", message="across")
    other.wait_for("across")
    assert "Nothing is waiting" in cli(machines[0], "asks").stdout
    hub.process.terminate()
    assert hub.process.wait(10) == 0


def test_a_hub_with_no_token_answers_only_under_a_loopback_name_and_limits_the_rate(sandbox):
    hub = Cluster(sandbox).hub(env={"ENVOY_HUB_SEND_RATE": 1})
    assert hub.http.get("/v1/sessions", headers={"Host": "example.com"}).status_code == 421
    hub.register("a")
    body = {"target_session": "a", "message": "m"}
    assert hub.post("/v1/messages/send", {**body, "source": "human"}).status_code == 403
    answers = [hub.post("/v1/messages/send", body) for _ in range(30)]
    refused = [answer for answer in answers if answer.status_code == 429]
    assert refused[0].json()["reason"] == "sender_rate_limited"
    assert hub.sessions()["a"]["pending"] == len(answers) - len(refused) >= 10
    quick_invite(sandbox, "ann")
    assert hub.get("/v1/sessions").status_code == 401


@pytest.fixture(scope="module")
def two_hubs():
    """Gives a new member, as a client of each. The first hub keeps the asks."""
    with Sandbox() as sandbox:
        team = Cluster(sandbox)
        urls = [team.hub("--asks", sandbox.folder("asks")).url, team.hub().url]
        yield lambda name: list(map(Member.enrol(sandbox, urls[0], name).at, urls))


def test_two_hubs_share_sessions_roles_and_receipts(two_hubs):
    one, other = two_hubs("ann")
    receiver = one.receiver(answers=("received",))
    ok(other.post("/v1/roles/set", {"session_id": receiver.id, "role": "reviewer"}))
    assert ok(one.get("/v1/roles/reviewer"))["holder"] == receiver.id
    done, held = (other.send(receiver.id, text)["event_id"] for text in ("done", "held"))
    assert other.sessions()[receiver.id]["pending"] == 2
    receiver.answer(receiver.wait_for("done"), "done")
    receiver.answer(receiver.wait_for("held"), "held", "done")
    assert other.receipt(done, wait=20)["state"] == "delivered"
    ok(other.post(f"/v1/sessions/{receiver.id}/report", {"taken": [held]}))
    assert one.receipt(held, wait=20)["state"] == "delivered"
    receiver.hub = other
    receiver.register()
    assert receiver.settled() == ["done", "held"]


def test_history_and_prompts_are_found_through_any_hub(two_hubs):
    with_asks, other = two_hubs("bob")
    with_asks.register("a")
    with_asks.send("a", "in the history")
    agents, person = (HubApi(other.url, secret) for secret in (with_asks.token, with_asks.key))
    assert blocking.run(history.page(agents, {}))["entries"][0]["text"] == "in the history"
    listing = {"key": "k" * 32, "session_id": "a", "tool": "Bash", "detail": "ls", "folder": "/"}
    listed = blocking.run(approvals.hold(agents, {**listing, "answerable": True}))
    for prompts in (
        blocking.run(approvals.waiting(person)),
        ok(with_asks.person.get("/v1/approvals")),
    ):
        assert [prompt["id"] for prompt in prompts] == [listed["id"]]


def test_two_hubs_agree_on_who_has_a_name_and_on_what_was_cancelled(two_hubs):
    hubs = two_hubs("cai")
    named = {"name": "reviewer", "project": {"id": "example.com/api", "name": "api"}}
    with ThreadPoolExecutor() as pool:
        rivals = list(pool.map(lambda hub: hub.receiver(**named), hubs))
    for hub in hubs:
        hub.receipt(hub.send("reviewer", "raced")["event_id"], wait=20)
    assert sorted(rival.settled() for rival in rivals) == [[], ["raced", "raced"]]
    for rival in rivals:
        rival.vanish()
        rival.hub.delete(f"/v1/sessions/{rival.id}")
    cancelled, _ = (hubs[0].send("reviewer", text) for text in ("cancelled", "kept"))
    answer = ok(hubs[1].post(f"/v1/messages/{cancelled['event_id']}/cancel", {}))
    assert answer["result"] == "in_time"
    assert hubs[0].receiver(**named).settled() == ["kept"]


def test_another_programs_stream_is_left_alone(sandbox):
    team = Cluster(sandbox)
    admin = Connection(sandbox, team.nats_url, team.hub_seed)
    theirs = {"name": "ENVOY_NOTIFICATIONS", "subjects": ["notifications.agent.>"]}
    config = admin.api("STREAM.CREATE.ENVOY_NOTIFICATIONS", theirs)["config"]
    options = ["--listen", "127.0.0.1:0", "--nats", team.nats_url]
    command = sandbox.command("cli", "hub", "serve", *options)
    done = sandbox.run(command, env={"NATS_NKEY_SEED": team.hub_seed})
    assert (done.returncode, "belongs to another program" in done.stderr) == (1, True)
    assert admin.api("STREAM.INFO.ENVOY_NOTIFICATIONS")["config"] == config


def small_broker(sandbox, server="", account=""):
    lines = [f'jetstream {{ store_dir: "{sandbox.folder("store")}", {server} }}']
    if account:
        lines.append(f"accounts {{ A {{ jetstream {{ {account} }}, users: [{{user: u}}] }} }}")
        lines.append("no_auth_user: u")
    return Broker(sandbox, "\n".join(lines))


@pytest.mark.parametrize(
    "limits",
    [
        {"server": "max_file_store: 100MB"},
        {"account": "max_file: 300MB, max_bytes_required: true"},
    ],
    ids=["a small store", "max_bytes_required"],
)
def test_a_hub_makes_do_with_the_room_that_nats_gives_it(sandbox, limits):
    broker, port = small_broker(sandbox, **limits), free_port()
    hub = Client(sandbox, f"http://127.0.0.1:{port}", None, nats_url=broker.url)
    options = ["--listen", f"127.0.0.1:{port}", "--nats", broker.url]
    for text in ("at first", "after a restart"):
        process = sandbox.start(sandbox.command("cli", "hub", "serve", *options))
        eventually(hub.healthy)
        sent = hub.send(hub.receiver().id, text)
        assert hub.receipt(sent["event_id"], wait=20)["state"] == "delivered"
        process.terminate()
        process.wait()


def test_a_store_size_that_nats_cannot_give_is_refused_at_once(sandbox):
    broker = small_broker(sandbox, server="max_file_store: 100MB")
    command = sandbox.command("cli", "hub", "serve", "--listen", "127.0.0.1:0")
    env = {"ENVOY_NATS_URL": broker.url, "ENVOY_HUB_STORE_BYTES": 10**9}
    done = sandbox.run(command, env=env, timeout=25)
    assert (done.returncode, "lower ENVOY_HUB_STORE_BYTES" in done.stderr) == (1, True)


@pytest.mark.timeout(240)
def test_any_one_of_three_nodes_and_two_hubs_can_be_killed_under_traffic(sandbox):
    team = Cluster(sandbox, nodes=3)
    servers = [team.hub(), team.hub()]
    ann = Member.enrol(sandbox, servers[0].url, "ann")
    hubs = [ann.at(server.url) for server in servers]
    hubs[0].gates += [hubs[1].url]
    receivers = [hub.receiver() for hub in hubs]
    receivers[0].hub = hubs[1]  # Where it registers again, once its own hub is killed.
    admin = Connection(sandbox, team.nats_url, team.hub_seed)

    def arrived():
        return {frame.envelope["event_id"] for each in receivers for frame in list(each.frames)}

    def all_copies_are_current():
        with contextlib.suppress(nats.errors.Error, KeyError):
            names = admin.api("STREAM.NAMES")["streams"] or ()  # None while there is no leader.
            clusters = [admin.api(f"STREAM.INFO.{name}")["cluster"] for name in names]
            return [sum(copy["current"] for copy in c["replicas"]) for c in clusters] == [2] * 5

    def kill_and_recover(process):
        killed = time.monotonic()
        os.kill(process.pid, signal.SIGKILL)
        process.wait()
        traffic.wait_for_more(10)
        stored = set(traffic.stored)
        eventually(lambda: stored <= arrived(), timeout=30)
        print(f"delivery was back after {time.monotonic() - killed:.1f} s")
        assert time.monotonic() - killed < BACK_SECONDS

    with Traffic(hubs, [receiver.id for receiver in receivers]) as traffic:
        traffic.wait_for_more(20)
        kill_and_recover(servers[0].process)
        servers[0].start()
        # Each node in turn, so every stream loses its leader at least once.
        for broker in team.brokers.values():
            eventually(all_copies_are_current, timeout=60)
            kill_and_recover(broker.process)
            broker.start()
        traffic.wait_for_more(20)
    eventually(lambda: traffic.stored <= arrived())
    eventually(lambda: [row["pending"] for row in rows(hubs[1])] == [0, 0])


def rows(hub):
    try:
        return hub.sessions().values()
    except (AssertionError, httpx.TransportError):
        return []
