import pytest

from envoy_channel.hub.issued import Grant, IssuedSecrets
from envoy_channel.hub.page import sign_in

SITE = "https://hub.example.com"


def test_a_secret_stands_for_its_person_until_it_expires_or_is_revoked(tmp_path):
    file = tmp_path / "keys.json"
    held = IssuedSecrets(str(file))
    held.add("one secret", Grant(name="first", until=300))
    held.add("another", Grant(name="second"))
    held = IssuedSecrets(str(file))
    assert [held.find(secret, 299).name for secret in ("one secret", "another")] == [
        "first",
        "second",
    ]
    assert held.find("one secret", 300) is held.find("", 0) is None
    held.revoke("another")
    assert IssuedSecrets(str(file)).find("another", 0) is None
    assert "one secret" not in file.read_text()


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
    assert sign_in.is_our_host(host, SITE) is ours


@pytest.mark.parametrize("origin", ["null", "http://127.0.0.1:3000", "https://other.test", ""])
def test_another_port_is_another_origin(origin):
    assert not sign_in.is_our_origin(origin, "127.0.0.1:9000", SITE)
    assert sign_in.is_our_origin("http://127.0.0.1:9000", "127.0.0.1:9000", SITE)
