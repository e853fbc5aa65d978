import http.server
import ssl
import threading

import pytest
import trustme

from envoy_channel.net.pooled import Http
from envoy_channel.protocol.http import NoAnswer, Request
from net.test_blocking import Tunnel
from support.dispatch_standin import DispatchStandin

pytestmark = pytest.mark.anyio


async def fetch(url):
    def exchange():
        return (yield Request("GET", f"{url}/api/v1/projects", {}, None, 20))

    client = Http()
    try:
        return await client.run(exchange())
    finally:
        await client.aclose()


@pytest.fixture(autouse=True)
def _no_proxy_of_the_machines(monkeypatch):
    for name in ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


async def test_only_https_to_another_machine_goes_through_the_proxy(sandbox, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(sandbox.tmp / "ca.pem")
    authority.issue_cert("listener.invalid", "127.0.0.1").configure_cert(context)
    secure, plain = sandbox.keep(DispatchStandin(tls=context)), sandbox.keep(DispatchStandin())
    proxy = sandbox.keep(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tunnel))
    proxy.target, proxy.asked = int(secure.url.rpartition(":")[2]), []
    threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setenv("SSL_CERT_FILE", str(sandbox.tmp / "ca.pem"))
    for name in ("HTTPS_PROXY", "HTTP_PROXY"):
        monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{proxy.server_port}")
    try:
        for url in ("https://listener.invalid", secure.url, plain.url):
            assert (await fetch(url)).status == 401
    finally:
        proxy.shutdown()
    assert proxy.asked == [("listener.invalid:443", "Basic bWU6cEBzcw==")]


async def test_a_bad_proxy_is_named_and_not_quoted(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://me:hunter2@127.0.0.1:1")
    with pytest.raises(NoAnswer, match="HTTPS_PROXY") as failure:
        await fetch("https://listener.invalid")
    assert "hunter2" not in str(failure.value)
    assert not failure.value.may_have_arrived
