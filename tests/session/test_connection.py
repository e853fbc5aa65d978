"""The connection to NATS: credentials, and the ways in which nats-py can get stuck."""

import json
import os
import ssl
import time

import nkeys
import pytest
import trustme

from envoy_channel.session import bus
from support.broker import Broker
from support.listener_standin import ListenerStandin
from support.proxy import Proxy
from support.sandbox import eventually, free_port
from support.server import Server
from support.sessions import Hosted


@pytest.fixture
def path(sandbox, broker):
    return sandbox.keep(Proxy(broker.port))


@pytest.fixture
def proxied(start, path, monkeypatch):
    assert 4 * bus.PING_SECONDS < 30
    monkeypatch.setattr(bus, "PING_SECONDS", 0.3)
    return start(env={"ENVOY_NATS_URL": f"nats://127.0.0.1:{path.port}"})


def test_a_frozen_path_is_left_even_with_a_full_send_buffer(listener, path, proxied):
    path.freeze()
    for _ in range(30):
        proxied.do(proxied.session.connection._bus.publish, "x", b"x" * 1_000_000)
    listener.send("s", "sent into the freeze")
    proxied.wait_for("sent into the freeze")


@pytest.mark.parametrize(
    "data",
    [b"-ERR 'Maximum Payload Violation'\r\n", b"MSG \xff\xfe 1 1\r\nx\r\n"],
    ids=["closed for good", "a subject that is not UTF-8"],
)
def test_a_client_that_has_stopped_is_replaced(listener, path, proxied, data):
    path.inject(data)
    eventually(lambda: path.accepted > 1)
    listener.send("s", "afterwards")
    proxied.wait_for("afterwards")


def test_messages_dropped_as_a_slow_consumer_come_again(listener, path, proxied):
    for subscription in proxied.session.connection._bus._subscriptions.values():
        subscription._pending_bytes_limit = 1
    listener.send("s", "dropped at first")
    proxied.wait_for("dropped at first")
    assert path.accepted > 1


def test_a_broker_that_is_down_at_the_start_is_waited_for(broker, listener, start, caplog):
    broker.kill()
    session = start(env={"ENVOY_NATS_URL": broker.url.replace("//", "//user:hunter2@")})
    problem = session.call("envoy_status")["problem"]
    assert f"cannot connect to NATS at 127.0.0.1:{broker.port}" in problem
    assert "hunter2" not in problem
    assert not listener.registrations
    broker.start()
    eventually(lambda: listener.registrations)
    assert caplog.text.index("cannot connect") < caplog.text.index("connected to NATS again")


def test_a_follow_with_the_broker_down_registers_with_an_epoch(broker, listener, start):
    broker.kill()
    start().call("envoy_subscribe", topics=["notifications.github.acme.app.pr.7"])
    assert listener.registrations[0]["delivery"]["epoch"]
    broker.start()


def user_key():
    seed = nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER)
    return seed.decode(), nkeys.from_seed(bytearray(seed)).public_key.decode()


def test_nkey_and_tls_on_both_connections(sandbox):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    pem, trusted = sandbox.tmp / "server.pem", sandbox.tmp / "ca.pem"
    certificate.private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(trusted)
    seed, public = user_key()
    tls = f'tls {{cert_file: "{pem}", key_file: "{pem}"}}'
    broker = Broker(sandbox, f"{tls}\nauthorization {{users: [{{nkey: {public}}}]}}")
    https = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(https)
    connect = {"nkeys_seed_str": seed, "tls": ssl.create_default_context(cafile=trusted)}
    listener = sandbox.keep(ListenerStandin(broker, tls=https, connect=connect))
    env = {**listener.env, "NATS_NKEY_SEED": seed, "ENVOY_TOKEN": "made-up"}

    distrusting = Server(sandbox, "d", env=env)
    assert "certificate" in distrusting.call("envoy_status")["problem"]
    server = Server(sandbox, "s", env={**env, "SSL_CERT_FILE": trusted})
    server.call("envoy_send", session_id="s", message="over TLS")
    server.wait_for("over TLS")
    assert listener.authorization == "Bearer made-up"
    assert seed not in server.log.read_text() + distrusting.log.read_text()


def test_a_discovered_server_is_dialled_under_the_name_and_user_of_the_first(sandbox):
    authority = trustme.CA()
    pem, trusted = sandbox.tmp / "server.pem", sandbox.tmp / "ca.pem"
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(trusted)
    common = (
        f'tls {{cert_file: "{pem}", key_file: "{pem}"}}\nauthorization {{user: u, password: p}}'
    )
    routes = [f"127.0.0.1:{free_port()}" for _ in range(2)]

    def member(own, other, port=None):
        cluster = f'cluster {{name: c, listen: {own}, routes: ["nats://{other}"]}}'
        return Broker(sandbox, f"{common}\n{cluster}", port=port)

    first, port = member(*routes), free_port()
    connect = {
        "servers": [first.url, f"nats://127.0.0.1:{port}"],
        "tls": ssl.create_default_context(cafile=trusted),
        "tls_hostname": "localhost",
        "user": "u",
        "password": "p",
    }
    listener = sandbox.keep(ListenerStandin(first, connect=connect))
    url = f"tls://u:p@localhost:{first.port}"
    env = {**listener.env, "ENVOY_NATS_URL": url, "SSL_CERT_FILE": trusted}
    server = Server(sandbox, "s", env=env).ready()
    member(*routes[::-1], port)  # Only what is announced over TLS is believed, so it joins late.
    time.sleep(1.5)
    first.kill()
    eventually(lambda: len(listener.registrations) > 1)
    eventually(lambda: listener.send("s", "after the failover") and server.cards("failover"))


@pytest.mark.parametrize("seed", ["SAnot-a-user", "SUnot-base-32", user_key()[0]], ids=range(3))
def test_a_bad_seed_is_reported_and_never_quoted(sandbox, seed):
    broker = Broker(sandbox, f"authorization {{users: [{{nkey: {user_key()[1]}}}]}}")
    env = {"ENVOY_URL": "http://127.0.0.1:1", "ENVOY_NATS_URL": broker.url, "NATS_NKEY_SEED": seed}
    problem = Hosted(sandbox, "s", env).call("envoy_status")["problem"]
    assert "NATS" in problem
    assert seed not in problem


def test_a_seed_that_is_refused_is_fetched_again(sandbox):
    seed, public = user_key()
    broker = Broker(sandbox, f"authorization {{users: [{{nkey: {public}}}]}}")
    listener = sandbox.keep(ListenerStandin(broker, connect={"nkeys_seed_str": seed}))
    (sandbox.tmp / "seed").write_text(user_key()[0])
    (sandbox.tmp / "next").write_text(seed)
    settings = {
        "url": listener.url,
        "natsUrls": [broker.url],
        "natsSeed": "!cat seed; cp next seed",
    }
    (path := sandbox.tmp / "envoy.json").write_text(json.dumps({"envoy": settings}))
    Hosted(sandbox, "s", {"ENVOY_CONFIG_FILE": path})
    eventually(lambda: listener.registrations, 10)


def test_a_grant_that_forbids_the_inbox_still_gets_the_relay(sandbox):
    only_relay = 'permissions: {subscribe: "notifications.envoy.deliver.>"}'
    users = f"{{user: l, password: l}}, {{user: s, password: s, {only_relay}}}"
    broker = Broker(sandbox, f"authorization {{users: [{users}]}}")
    listener = sandbox.keep(ListenerStandin(broker, connect={"user": "l", "password": "l"}))
    env = {**listener.env, "ENVOY_NATS_URL": broker.url.replace("//", "//s:s@")}
    session = Hosted(sandbox, "s", env).ready()
    listener.send("s", "relayed")
    session.wait_for("relayed")
