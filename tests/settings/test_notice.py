import pytest

from envoy_channel.settings.outcomes import Local

URL = "https://a.example.com"


def test_nothing_is_said_when_nothing_is_wrong(user):
    assert user.notice() is None
    user.write({"envoy": {"enabled": False}})
    assert user.notice() is None


def test_a_broken_file_is_the_whole_notice(user):
    user.write([])
    user.clone({"envoy": {}})
    assert user.notice() == f"{user.file}: must hold a JSON object: Dispatch and Envoy are off"


def test_the_parts_come_in_order(user):
    user.clone({"envoy": 1, "dispatch": {"typo": 1}})
    notice = user.notice(ENVOY_URL=URL, DISPATCH_URL=URL)
    parts = [
        "Dispatch is off: no token",
        f"{user.checkout} is not read: put it in {user.file}",
        "dispatch.typo",
        "Envoy's inbound messages are off: Envoy has no NATS server",
    ]
    places = [notice.index(part) for part in parts]
    assert places == sorted(places)


def test_a_missing_file_is_named_with_its_links_target(user):
    assert user.notice(ENVOY_NATS_URL="bus") == f"no envoy.json at {user.file}: Dispatch is off"
    user.file.parent.mkdir(parents=True)
    user.file.symlink_to("/gone.json")
    assert f"{user.file} (a link to /gone.json)" in user.notice()


def test_the_old_checkout_file_is_not_read_and_its_advice_works(user):
    user.write({"dispatch": {"enabled": False}}, user.sandbox.project / ".opencode" / "envoy.json")
    assert isinstance(user.dispatch(), Local)
    user.sandbox.run(["sh", "-c", user.notice().partition("run ")[2]])
    assert "dispatch.enabled" in user.dispatch().why
    assert user.notice() is None


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({}, "is not read: run mkdir -p"),
        ({"CLAUDE_CONFIG_DIR": "/profile"}, "copy or link it to /profile/envoy.json"),
        ({"XDG_CONFIG_HOME": "/moved"}, "opencode/envoy.json is not read"),
    ],
)
def test_the_old_user_file_is_pointed_out(user, variables, advice):
    user.write({}, user.sandbox.home / ".config" / "opencode" / "envoy.json")
    assert advice in user.notice(**variables)
    assert user.notice(ENVOY_CONFIG_FILE="/named.json") is None


def test_a_misspelled_section_is_pointed_out_when_it_leaves_the_local_hub_in_use(user):
    user.write({"envoi": {"url": URL}})
    assert f"{user.file} has envoi, but" in user.notice()
    user.write({"envoi": {}, "envoy": {"enabled": False}})
    assert user.notice() is None
