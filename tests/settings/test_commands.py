import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from envoy_channel.settings import command, command_cache, dispatch, envoy
from support.sandbox import ROOT, eventually

URL = "https://a.example.com"
SESSION = {"CLAUDE_CODE_SESSION_ID": "one"}
PRINT_TOKEN = (
    f"import os, sys; sys.path.insert(0, {str(ROOT / 'src')!r});"
    "from envoy_channel.settings.dispatch import resolve;"
    "print(resolve(os.environ, '.').token)"
)


def use(user, text):
    user.write({"dispatch": {"serverUrl": URL, "token": f"!echo >> runs; {text}"}})


def runs(user):
    counter = user.file.with_name("runs")
    return counter.read_text().count("\n") if counter.exists() else 0


def in_new_processes(user, count=1, **variables):
    argv = [sys.executable, "-IS", "-c", PRINT_TOKEN]
    started = [
        user.sandbox.start(argv, env=variables, stdout=subprocess.PIPE, text=True)
        for _ in range(count)
    ]
    return {process.communicate(timeout=60)[0].strip() for process in started}


def secrets_in(user):
    return [p for p in user.sandbox.tmp.rglob("*") if p.is_file() and '"value' in p.read_text()]


def test_a_command_runs_beside_the_file_and_leaves_nothing_running(user):
    user.write(b"beside\r\n", user.file.with_name("token"))
    use(user, "sleep 60 & cat token")
    assert user.dispatch().token == "beside"
    eventually(lambda: not user.sandbox.processes())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("echo leak; echo leak >&2; exit 3", "status 3"),
        ("echo leak; kill -9 $$", "signal 9"),
        ("echo", "printed nothing"),
        ("echo leak leak", "whitespace"),
        ("head -c 70000 /dev/zero", "more than 64 KiB"),
        ("\0", "could not start"),
    ],
)
def test_a_failure_names_the_file_the_field_and_the_cause_but_no_output(user, text, reason):
    use(user, text)
    why = user.dispatch().why
    assert all(part in why for part in (str(user.file), "dispatch.token", reason))
    assert "leak" not in why


def test_a_command_that_hangs_is_killed_and_not_run_again(user, monkeypatch):
    monkeypatch.setattr(command, "SECONDS", 0.5)
    use(user, "sleep 60")
    assert "did not finish" in user.dispatch().why
    eventually(lambda: not user.sandbox.processes())
    use_count, later = runs(user), time.monotonic() + 3600
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert "did not finish" in user.dispatch().why
    assert runs(user) == use_count


def test_a_failed_command_is_tried_again_after_a_minute(user, monkeypatch):
    use(user, "cat token")
    assert user.dispatch().error
    user.write(b"unlocked", user.file.with_name("token"))
    assert user.dispatch().error
    now = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + 61)
    assert user.dispatch().token == "unlocked"


def test_a_command_runs_only_when_its_value_will_be_used(user):
    text = "!echo >> runs; echo value"
    user.write(
        {
            "dispatch": {"serverUrl": URL, "token": text},
            "envoy": {"natsUrls": ["nats://bus"], "natsSeed": text},
        }
    )
    user.dispatch(DISPATCH_TOKEN="t")
    user.dispatch(DISPATCH_URL="https://other.example.com")
    user.envoy(ENVOY_NATS_URL="nats://other")
    envoy.resolve(user.sandbox.env, inbound=False)
    waiting = dispatch.resolve(user.sandbox.env, "/", run_commands=False)
    assert (waiting.url, waiting.awaiting_token, runs(user)) == (URL, True, 0)
    assert user.envoy().nats_seed == "value"
    assert dispatch.resolve(user.sandbox.env, "/", run_commands=False).token == "value"


def test_the_threads_of_a_process_run_a_command_once_between_them(user):
    use(user, "sleep 0.2; echo value")
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: user.dispatch().token, range(3))) == {"value"}
    assert runs(user) == 1


def test_the_processes_of_a_session_run_a_command_once_between_them(user):
    use(user, "sleep 0.2; echo value")
    assert in_new_processes(user, 4, **SESSION) == {"value"}
    assert in_new_processes(user, **SESSION) == {"value"}
    assert runs(user) == 1
    for path in user.sandbox.tmp.rglob("*"):
        assert path.stat().st_mode & 0o77 == 0


def test_an_output_is_not_shared_with_another_session_or_other_variables(user):
    use(user, "echo $ACCOUNT; printenv CLAUDE_CODE_SESSION_ID >&2")
    assert in_new_processes(user, **SESSION, ACCOUNT="a") == {"a"}
    assert in_new_processes(user, **SESSION, ACCOUNT="b") == {"b"}
    in_new_processes(user, CLAUDE_CODE_SESSION_ID="two", ACCOUNT="a")
    assert runs(user) == 3


def test_two_commands_whose_files_have_one_name_do_not_swap_outputs(user, monkeypatch):
    monkeypatch.setattr(command_cache, "_tag", lambda text: "same")
    for value in ("one", "two"):
        use(user, f"echo {value}")
        assert user.dispatch(**SESSION).token == value


def test_a_shared_output_is_dropped_when_refused_or_old(user, monkeypatch):
    use(user, "echo value")
    in_new_processes(user, **SESSION)
    command_cache.forget(user.sandbox.environment(SESSION))
    in_new_processes(user, **SESSION)
    assert runs(user) == 2
    later = time.time() + command_cache.SHARED_VALUE_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    assert user.dispatch(**SESSION).token == "value"
    assert runs(user) == 3


def test_nothing_is_kept_in_a_folder_that_others_can_read(user):
    use(user, "echo value")
    in_new_processes(user, **SESSION)
    command_cache.forget(user.sandbox.environment(SESSION))
    (folder,) = user.sandbox.tmp.iterdir()
    folder.chmod(0o755)
    assert user.dispatch(**SESSION).token == "value"
    assert not secrets_in(user)


def test_no_secret_is_written_on_macos_where_every_folder_is_on_disk(user, monkeypatch):
    use(user, "echo value")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert user.dispatch(**SESSION).token == "value"
    assert not secrets_in(user)


def test_the_servers_own_secrets_are_never_written(user):
    user.write({"envoy": {"natsUrls": ["bus"], "natsSeed": "!echo value", "token": "!echo value2"}})
    assert user.envoy(**SESSION).nats_seed == "value"
    assert not secrets_in(user)


def test_a_sweep_deletes_only_what_has_expired(user, monkeypatch):
    use(user, "echo value")
    in_new_processes(user, **SESSION)
    other = user.sandbox.environment({"CLAUDE_CODE_SESSION_ID": "two"})
    command_cache.sweep(other)
    assert secrets_in(user)
    later = time.time() + command_cache.SHARED_VALUE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    command_cache.sweep(other)
    assert not secrets_in(user)
