import re

import pytest

from support.dispatch_standin import LOSE, DispatchStandin
from support.hub import Hub
from support.sandbox import ROOT, Sandbox, eventually, free_port

FAILED = "Claude Envoy send failed: "


def send(sandbox, *arguments, **env):
    return sandbox.run([ROOT / "bin" / "envoy-send", *arguments], env=env)


@pytest.fixture(scope="module")
def hub():
    with Sandbox() as sandbox:
        unknown = send(sandbox, "nobody", "hello")
        assert (unknown.returncode, unknown.stdout) == (1, "")
        # Only a hub can say this, and none was running.
        assert unknown.stderr.startswith(FAILED + "no live session nobody")
        yield Hub(sandbox)


def test_every_word_after_the_id_is_the_message(hub):
    receiver = hub.receiver()
    done = send(hub.sandbox, receiver.id, "--help", "déjà", "-h")
    assert (done.returncode, done.stdout) == (0, f"Sent Envoy message to {receiver.id}.\n")
    assert "source_session" not in receiver.wait_for("--help déjà -h").envelope


def test_the_sender_is_the_one_named_or_else_the_shells_session(hub):
    receiver = hub.receiver()
    send(hub.sandbox, receiver.id, "shell", CLAUDE_CODE_SESSION_ID="s-shell")
    send(hub.sandbox, "--from", "s-named", receiver.id, "named")
    senders = [receiver.wait_for(text).envelope["source_session"] for text in ("shell", "named")]
    assert senders == ["s-shell", "s-named"]


def test_a_sessions_shell_cannot_send_as_another_session(hub):
    receiver = hub.receiver()
    for shell in ({"CLAUDE_CODE_SESSION_ID": "s-shell"}, {"CLAUDECODE": "1"}):
        done = send(hub.sandbox, "--from", "s-lead", receiver.id, "posed", **shell)
        assert (done.returncode, "leave --from out" in done.stderr) == (1, True)
    send(hub.sandbox, "--from", "s-shell", receiver.id, "own", CLAUDE_CODE_SESSION_ID="s-shell")
    assert receiver.settled() == ["own"]


def test_a_repeat_under_a_key_of_any_form_is_stored_once(hub):
    receiver = hub.receiver()
    for key in (["--idempotency-key=Build 412"], ["--idempotency-key=Build 412"], [], []):
        assert send(hub.sandbox, *key, receiver.id, "keyed" if key else "plain").returncode == 0
    eventually(lambda: receiver.texts.count("plain") == 2)
    assert receiver.texts == ["keyed", "plain", "plain"]


def test_a_send_whose_outcome_is_unknown_names_the_key_to_repeat_it_with(sandbox):
    standin = sandbox.keep(DispatchStandin())
    standin.fail("POST", "/messages/send$", LOSE, always=True)
    done = send(sandbox, "s-1", "hello", ENVOY_URL=standin.url)
    key = re.search(r"--idempotency-key (\w+)", done.stderr)[1]
    assert [key.encode() in request.raw for request in standin.requests] == [True, True]
    refused = send(sandbox, "s-1", "hello", ENVOY_URL=f"http://127.0.0.1:{free_port()}")
    assert (refused.returncode, "may have been stored" in refused.stderr) == (1, False)


@pytest.mark.parametrize("arguments", [[], ["s-1"], ["s-1", ""], ["--form", "a", "s-1", "hello"]])
def test_bad_usage_starts_nothing(sandbox, arguments):
    done = send(sandbox, *arguments)
    assert (done.returncode, done.stderr.startswith(FAILED)) == (1, True)
    assert not sandbox.state.exists()


def test_with_envoy_off_it_says_why_and_still_gives_help(sandbox):
    settings = sandbox.tmp / "envoy.json"
    settings.write_text('{"envoy": {"enabled": false}}')
    done = send(sandbox, "s-1", "hello", ENVOY_CONFIG_FILE=settings)
    assert done.stderr == f"{FAILED}Envoy is off: {settings} sets envoy.enabled to false\n"
    assert send(sandbox, "--help", ENVOY_CONFIG_FILE=settings).stdout.startswith("Usage: ")
