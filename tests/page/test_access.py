import pytest

from envoy_channel.hub.page import access

SITE = "https://hub.example.com"


def test_a_secret_stands_for_its_person_until_it_expires_or_is_revoked():
    held = access.Secrets(300)
    one, other = held.issue("first", now=0), held.issue("second", now=0)
    assert [held.person(secret, 299) for secret in (one, other, "")] == ["first", "second", None]
    assert held.person(one, 300) is None
    held.revoke(other)
    assert held.person(other, 0) is None


@pytest.mark.parametrize(
    ("host", "ours"),
    [
        ("HUB.example.com:443", True),
        ("localhost:9000", True),
        ("[::1]:9000", True),
        ("hub.example.com.other.test", False),
        ("127.0.0.1.other.test", False),
        ("[", False),
        ("", False),
    ],
)
def test_the_host_is_the_sites_or_loopback(host, ours):
    assert access.is_our_host(host, SITE) is ours


@pytest.mark.parametrize("origin", ["null", "http://127.0.0.1:3000", "https://other.test", ""])
def test_another_port_is_another_origin(origin):
    assert not access.is_our_origin(origin, "127.0.0.1:9000", SITE)
    assert access.is_our_origin("http://127.0.0.1:9000", "127.0.0.1:9000", SITE)
