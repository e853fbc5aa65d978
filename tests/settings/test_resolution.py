import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envoy_channel.settings import accepted
from envoy_channel.settings.outcomes import Deployment, DispatchServer, Local, Off

A, B = "https://a.example.com", "https://b.example.com"
BUS = "nats://bus.example.com"
SECRET = "s3cr3t-value"
VARIABLES = {"ENVOY_URL": A, "ENVOY_NATS_URL": BUS, "DISPATCH_URL": A, "DISPATCH_TOKEN": "t"}
FULL = {
    "dispatch": {"serverUrl": A + "/", "token": SECRET},
    "envoy": {"url": B + "//", "natsUrls": [f" {BUS} "], "token": SECRET, "natsSeed": SECRET},
}
SHARED_FIXTURE = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def state(outcome):
    match outcome:
        case Off():
            return "error" if outcome.error else "off"
        case Deployment(inbound_off=str()):
            return "sends"
    return "local" if isinstance(outcome, Local) else "on"


@pytest.mark.parametrize(
    ("file", "variables", "dispatch", "envoy"),
    [
        (None, {}, "local", "local"),
        ({"$schema": "x", "other": None, "envoy": {"natsUrls": []}}, {}, "local", "local"),
        ({"dispatch": {"token": "t"}}, {"ENVOY_TOKEN": "t"}, "local", "local"),
        ({"envoy": {"enabled": True}}, {}, "off", "sends"),
        (None, {"ENVOY_NATS_URL": BUS}, "off", "on"),
        (None, {"ENVOY_NATS_URL": " , "}, "off", "sends"),
        (None, {"DISPATCH_URL": A, "DISPATCH_TOKEN": "t"}, "on", "off"),
        ({"envoy": {"url": A, "token": "t"}}, {"ENVOY_URL": B}, "off", "error"),
        ({"envoy": {"enabled": False}}, VARIABLES, "on", "off"),
        ({"dispatch": {"enabled": False}}, VARIABLES, "off", "on"),
        ({"dispatch": {"enabled": False}}, {}, "off", "off"),
        ({"envoy": {"ulr": A}}, VARIABLES, "on", "error"),
        ({"dispatch": {"url": A}}, VARIABLES, "error", "on"),
        ({"dispatch": {"url": A}}, {}, "error", "off"),
        ({"envoy": {"token": None}}, {}, "off", "error"),
        ({"envoy": {"natsUrls": [" "]}}, {}, "off", "error"),
        ({"envoy": {"enabled": "false"}}, {}, "off", "error"),
        ({"envoy": {"natsSeed": "s"}}, {"ENVOY_NATS_URL": BUS}, "off", "sends"),
        ({"envoy": {"url": A, "token": ""}}, {}, "off", "error"),
        ({"dispatch": {"enabled": True}}, {}, "error", "off"),
        ({"natsUrls": [BUS]}, VARIABLES, "error", "error"),
        ({"Envoy": {"url": A}}, {}, "error", "error"),
        (b"", VARIABLES, "error", "error"),
        (b'{"other": NaN}', {}, "error", "error"),
        pytest.param(b"[" * 200_000, {}, "error", "error", id="deep"),
        (None, {**VARIABLES, "ENVOY_URL": "a.example.com:80"}, "on", "error"),
        (None, {**VARIABLES, "DISPATCH_URL": "ftp://a"}, "error", "on"),
        (None, {**VARIABLES, "DISPATCH_PUBLIC_URL": "http://a:0"}, "error", "on"),
        (None, {**VARIABLES, "ENVOY_TOKEN": "a b", "DISPATCH_TOKEN": "a\x1b"}, "error", "error"),
        (None, {**VARIABLES, "NATS_NKEY_SEED": ""}, "on", "sends"),
        (None, {**VARIABLES, "NATS_NKEY_SEED_FILE": "", "NATS_NKEY_SEED": "s"}, "on", "sends"),
    ],
)
def test_worked_cases(user, file, variables, dispatch, envoy):
    if file is not None:
        user.write(file)
    assert (state(user.dispatch(**variables)), state(user.envoy(**variables))) == (dispatch, envoy)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(user, encoding):
    user.write(json.dumps(FULL, indent=2).replace("\n", "\r\n").encode(encoding))
    assert user.dispatch() == DispatchServer(A, SECRET)
    assert user.envoy() == Deployment(B, SECRET, (BUS,), SECRET)


def test_default_addresses_apply_once_a_section_is_on(user):
    user.write({"dispatch": {"enabled": True, "token": "t"}, "envoy": {"enabled": True}})
    assert user.dispatch(DISPATCH_PUBLIC_URL=A)[:3] == ("http://localhost:8766", "t", A)
    assert user.envoy()[:2] == ("http://127.0.0.1:9020", None)


def test_a_secret_file_beats_its_variable_which_beats_the_settings(user):
    user.write(FULL)
    path = user.sandbox.tmp / "secret"
    user.write(b"\xef\xbb\xbffiled\r\n", path)
    names = ("DISPATCH_TOKEN", "ENVOY_TOKEN", "NATS_NKEY_SEED")

    def secrets(variables):
        messaging = user.envoy(**variables)
        return {user.dispatch(**variables).token, messaging.token, messaging.nats_seed}

    plain = dict.fromkeys(names, "plain")
    assert secrets(plain) == {"plain"}
    assert secrets(plain | {f"{name}_FILE": path for name in names}) == {"filed"}


@pytest.mark.parametrize("content", [None, b" \n", b"two words"])
def test_a_bad_secret_file_never_falls_back(user, content):
    path = user.sandbox.tmp / "secret"
    if content:
        user.write(content, path)
    off = user.dispatch(**VARIABLES, DISPATCH_TOKEN_FILE=path)
    assert f"DISPATCH_TOKEN_FILE ({path})" in off.why
    assert "two words" not in off.why


@pytest.mark.parametrize(
    ("written", "given_url", "sent"),
    [
        (A, "HTTPS://A.example.com:443/base", True),
        (A, "http://a.example.com", False),
        (A, A + ":8443", False),
        ("http://localhost:1", "http://127.0.0.1:1", False),
    ],
)
def test_a_written_token_goes_only_to_the_server_beside_it(user, written, given_url, sent):
    user.write(
        {"dispatch": {"serverUrl": written, "token": "t"}, "envoy": {"url": written, "token": "t"}}
    )
    for outcome in (user.dispatch(DISPATCH_URL=given_url), user.envoy(ENVOY_URL=given_url)):
        if sent:
            assert outcome.token == "t"
        else:
            assert all(part in outcome.why for part in (written, given_url, "_TOKEN_FILE"))


@pytest.mark.parametrize(
    ("servers", "seed"),
    [("NATS://Bus.example.com:4222/,", SECRET), (f"{BUS},nats://b", None), (BUS + ":1", None)],
)
def test_a_written_seed_goes_only_to_the_servers_beside_it(user, servers, seed):
    user.write(FULL)
    deployment = user.envoy(ENVOY_NATS_URL=servers)
    assert (deployment.nats_seed, deployment.inbound_off is None) == (seed, bool(seed))


PAIR = {"serverUrl": B, "token": "theirs"}


@pytest.mark.parametrize(
    ("cloned", "variables", "expected"),
    [
        (PAIR, {"DISPATCH_TOKEN": "mine"}, (B, "theirs", None)),
        (PAIR, {"DISPATCH_URL": A}, (A, SECRET, None)),
        ({"enabled": True}, {}, (A, SECRET, None)),
        ({"enabled": False}, {}, "off"),
        ({"serverUrl": B}, {"DISPATCH_TOKEN": "mine"}, "error"),
        ({"token": "theirs"}, {}, "error"),
        ({"token": "theirs"}, {"DISPATCH_TOKEN": "mine"}, (A, "mine", None)),
        ({"serverUrl": B, "token": "!echo${IFS}ran"}, {}, "error"),
        ({"typo": 1}, {}, "error"),
        ({"typo": 1}, {"DISPATCH_URL": A}, (A, SECRET, None)),
    ],
)
def test_what_a_checkout_may_do_to_dispatch(user, cloned, variables, expected):
    user.write(FULL)
    user.clone({"dispatch": cloned})
    accepted.accept(user.sandbox.env, str(user.sandbox.project), B)
    outcome = user.dispatch(**variables)
    assert (state(outcome) if isinstance(outcome, Off) else outcome[:3]) == expected


def test_a_checkout_cannot_turn_on_what_the_user_turned_off(user):
    user.write({"dispatch": {"enabled": False}})
    user.clone({"dispatch": {**PAIR, "enabled": True}})
    assert state(user.dispatch()) == "off"


@pytest.mark.parametrize(
    "cloned", [b"{", {"envoy": {"enabled": False}}, {"envoy": {"url": B}}, {"dispatch": PAIR}]
)
def test_a_checkout_never_turns_off_or_redirects_local_messaging(user, cloned):
    user.clone(cloned)
    assert isinstance(user.envoy(), Local)


def test_the_checkouts_file_is_trusted_when_the_user_chose_it(user):
    user.clone({"dispatch": {"serverUrl": A, "token": "!echo ran"}})
    assert user.dispatch(ENVOY_CONFIG_FILE=user.checkout).token == "ran"


def test_a_file_that_would_never_end_is_refused_at_once(user):
    user.checkout.parent.mkdir()
    os.mkfifo(user.checkout)
    assert "not a regular file" in user.dispatch().why
    user.write(b"{}" + b" " * 2**20)
    assert "larger than 1 MiB" in user.envoy().why


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b'{"envoy":\n {"token": %s}}' % SECRET.encode(), "line 2, column 12"),
        ({"envoy": {"token": [SECRET]}}, "envoy.token"),
        ({"envoy": {"url": f"https://user:{SECRET}@a"}}, "envoy.url"),
        ({"envoy": {"url": A, "token": f"{SECRET} "}}, "envoy.token"),
        ({"envoy": {"\x1b[2J": SECRET}}, "envoy.??2J"),
        ({"natsUrls": [SECRET]}, "move it to envoy.natsUrls"),
    ],
)
def test_an_error_names_the_file_and_the_place_but_no_content(user, content, named):
    user.write(content)
    why = user.envoy().why
    assert why.startswith(str(user.file))
    assert named in why
    assert SECRET not in why


def test_a_repr_shows_no_secret(user):
    user.write(FULL)
    messaging = user.envoy(ENVOY_NATS_URL=f"nats://user:{SECRET}@bus", NATS_NKEY_SEED=SECRET)
    assert messaging.nats_seed == SECRET
    assert SECRET not in f"{messaging!r} {messaging} {user.dispatch()!r}"


texts = st.sampled_from([A, BUS, SECRET, "http://[", "http://a:x", "\ud800", ""]) | st.builds(
    str.__add__, st.sampled_from(["http://", "nats://", "x"]), st.text(max_size=6)
)
values = texts | st.lists(texts, max_size=2) | st.booleans() | st.none() | st.integers()
sections = st.fixed_dictionaries(
    {},
    optional={
        name: st.dictionaries(st.sampled_from([*keys, "enabled"]), values, max_size=3) | values
        for name, keys in FULL.items()
    },
)


@SHARED_FIXTURE
@given(
    sections | st.binary(max_size=30),
    sections,
    st.dictionaries(st.sampled_from(sorted(VARIABLES)), texts),
)
def test_no_input_raises_or_puts_a_secret_in_the_notice(user, own, cloned, variables):
    user.write(own)
    user.clone(cloned)
    assert SECRET not in (user.notice(**variables) or "")


@SHARED_FIXTURE
@given(sections)
def test_no_checkout_obtains_the_users_token_or_changes_envoy(user, cloned):
    user.write({**FULL, "dispatch": {"serverUrl": "https://own.example.com", "token": "own"}})
    user.clone(cloned)
    assert user.envoy() == Deployment(B, SECRET, (BUS,), SECRET)
    if isinstance(server := user.dispatch(), DispatchServer):
        assert (server.token == "own") == (server.url == "https://own.example.com")
