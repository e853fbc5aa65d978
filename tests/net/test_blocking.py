import contextlib
import http.server
import select
import socket
import ssl
import sys
import threading
import time

import pytest
import trustme

from envoy_channel.net import blocking
from envoy_channel.protocol.http import NoAnswer, Request
from support.dispatch_standin import DRIP, DROP, HANG, DispatchStandin
from support.sandbox import ROOT, free_port

FETCH = f"""
import sys
sys.path.insert(0, {str(ROOT / "src")!r})
from envoy_channel.net import blocking
from envoy_channel.dispatch.client import Dispatch
print(blocking.run(Dispatch(*sys.argv[1:]).get("projects"))[0]["key"], "ssl" in sys.modules)
import email.utils, http.client, random
print(email.utils.parsedate_to_datetime("1 Jan 2030 00:00 GMT").year, type(random).__name__)
"""


def get(url, timeout=20.0, **headers):
    return (yield Request("GET", url, headers, None, timeout))


@pytest.fixture
def server():
    with DispatchStandin() as standin:
        yield standin


@pytest.mark.parametrize("fault", [HANG, DRIP])
def test_the_timeout_covers_the_whole_attempt(server, fault):
    server.fail("GET", "", fault)
    began = time.monotonic()
    with pytest.raises(NoAnswer, match="timed out") as failure:
        blocking.run(get(f"{server.url}/healthz", timeout=0.5))
    assert failure.value.may_have_arrived and time.monotonic() - began < 10


def test_a_handshake_that_never_ends_has_sent_nothing():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(NoAnswer) as failure:
        blocking.run(get(f"https://127.0.0.1:{silent.getsockname()[1]}/", timeout=0.3))
    assert not failure.value.may_have_arrived


def test_only_a_request_that_was_sent_may_have_arrived(server):
    server.fail("GET", "", DROP)
    unsent = f"http://127.0.0.1:{free_port()}/", "http://127.0.0.1:port/"
    for url in (*unsent, f"{server.url}/healthz"):
        with pytest.raises(NoAnswer) as failure:
            blocking.run(get(url))
        assert failure.value.may_have_arrived == (url not in unsent)


def test_a_header_that_cannot_be_sent_is_not_quoted(server):
    with pytest.raises(NoAnswer) as failure:
        blocking.run(get(f"{server.url}/healthz", Authorization="Bearer secret\nword"))
    assert "secret" not in str(failure.value)


def test_requests_in_a_row_share_a_connection(server):
    with blocking.Connections() as connections:
        for _ in range(5):
            assert connections.run(get(f"{server.url}/healthz")).status == 200
    assert len({request.client_port for request in server.requests}) < 5


def test_tls_is_loaded_only_when_needed_and_deferred_modules_still_work(sandbox, server):
    done = sandbox.run([sys.executable, "-I", "-S", "-c", FETCH, server.url, server.token])
    assert done.stdout == "OPS False\n2030 module\n", done.stderr


def test_a_certificate_must_be_trusted_and_for_that_host(sandbox):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(sandbox.tmp / "ca.pem")
    trusting = {"SSL_CERT_FILE": sandbox.tmp / "ca.pem"}
    for name, env, accepted in (
        ("127.0.0.1", trusting, True),
        ("127.0.0.1", {}, False),
        ("example.com", trusting, False),
    ):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        with DispatchStandin(tls=context) as server:
            done = sandbox.run(
                [sys.executable, "-I", "-c", FETCH, server.url, server.token], env=env
            )
            assert done.stdout.startswith("OPS True") == accepted == bool(server.requests)
            assert accepted or "certificate verify failed" in done.stderr


class Tunnel(http.server.BaseHTTPRequestHandler):
    """A proxy that joins every CONNECT to the port `server.target`, whatever host it names."""

    def do_CONNECT(self):
        self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
        with socket.create_connection(("127.0.0.1", self.server.target)) as onward:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            ends = {self.connection: onward, onward: self.connection}
            with contextlib.suppress(OSError):
                while (ready := select.select(ends, [], [], 20)[0]) and (
                    data := ready[0].recv(65536)
                ):
                    ends[ready[0]].sendall(data)


def test_only_https_to_another_machine_goes_through_the_proxy(sandbox, server):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(sandbox.tmp / "ca.pem")
    authority.issue_cert("dispatch.invalid", "127.0.0.1").configure_cert(context)
    secure = sandbox.keep(DispatchStandin(tls=context))
    proxy = sandbox.keep(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tunnel))
    proxy.target, proxy.asked = int(secure.url.rpartition(":")[2]), []
    threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
    address = f"http://me:p%40ss@127.0.0.1:{proxy.server_port}"
    env = {"SSL_CERT_FILE": sandbox.tmp / "ca.pem", "HTTPS_PROXY": address, "HTTP_PROXY": address}
    try:
        for url in ("https://dispatch.invalid", secure.url, server.url):
            token = server.token if url == server.url else secure.token
            done = sandbox.run([sys.executable, "-I", "-c", FETCH, url, token], env=env)
            assert done.stdout.startswith("OPS"), done.stderr
    finally:
        proxy.shutdown()
    assert proxy.asked == [("dispatch.invalid:443", "Basic bWU6cEBzcw==")]
