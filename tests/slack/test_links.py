"""These addresses are only ever strings: the check opens no connection."""

from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.mcp_server.slack.links import internal_host


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("see http://dispatch:8766/x", "dispatch"),
        ("(HTTPS://Api.Prod.SVC).", "api.prod.svc"),
        ("&lt;http://wiki|the example.com wiki&gt;", "wiki"),
        ("http://example.com@wiki./", "wiki"),
        ("*http://10.1*", "10.1"),
        ("http://0x0a.0.0.01/", "0x0a.0.0.01"),
        ("http://db%2Esvc/", "db.svc"),
        ("http://db\u3002\uff53v\u00adc/", "db.svc"),
        ("http:\\\\wiki\\page.html", "wiki"),
        ("https://example.com/?next=http://wiki/", "wiki"),
        ("http://[::ffff:10.0.0.1]:80", "::ffff:10.0.0.1"),
        ("at [FD00::1]:443", "fd00::1"),
        ("try db.prod.svc.cluster.local.", "db.prod.svc.cluster.local"),
        ("_db.svc.example.com_", "db.svc.example.com"),
        ("it is 100.64.0.1:80", "100.64.0.1"),
        ("https://Private.example.com/issues", "private.example.com"),
        ("open private:8766", "private"),
    ],
)
def test_an_internal_address_is_found(text, host):
    assert internal_host(text, {"private.example.com", "private"}) == host


@pytest.mark.parametrize(
    "text",
    [
        "<https://example.com/a?b=c|docs>, and https://example.com.",
        "http://203.0.113.9), http://[2001:db8::1]. and 172.32.0.1",
        "version 10.2, 0.5 s, 10.0.0.1.5, at 12:30 in main.py:10 or Makefile:3",
        "a private svc, svc.example.com, list[0:10], https://<host>/ and https://...",
    ],
)
def test_ordinary_text_passes(text):
    assert internal_host(text, {"private"}) is None


@given(st.sampled_from(["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]), st.data())
def test_no_spelling_hides_a_private_address(network, data):
    address = data.draw(st.ip_addresses(network=ip_network(network)))
    octal = ".".join(f"0{part:o}" for part in address.packed)
    for spelling in (address, int(address), hex(int(address)), octal, f"[::ffff:{address}]"):
        assert internal_host(f"see http://{spelling}/x")
        assert internal_host(f"see http://{spelling}.")
