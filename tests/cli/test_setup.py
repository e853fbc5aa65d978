import json
import os
import shlex
import shutil

import pytest

from envoy_channel.cli import allowance, on_path
from envoy_channel.environment import broker_program
from envoy_channel.settings import approvals
from envoy_channel.util.errors import EnvoyError
from support.claude import TOOL, Claude, Terminal
from support.installed import SHIM
from support.installer_standin import Installer
from support.model_standin import Text

SETTINGS = {
    "model": "héron",
    "permissions": {"allow": ["Bash(ls)"], "deny": [TOOL + "envoy_publish"]},
}


@pytest.fixture
def settings(sandbox):
    path = sandbox.folder("home/.claude") / "settings.json"
    path.write_text(json.dumps(SETTINGS))
    return path


def test_without_a_terminal_setup_asks_nothing_and_changes_no_settings(sandbox, settings):
    done = sandbox.run([SHIM, "setup"], input="y\n")
    assert done.returncode == 0
    assert "?" not in done.stdout + done.stderr
    assert f"approval prompts: {shlex.quote(str(SHIM))} setup" in done.stdout
    assert json.loads(settings.read_text()) == SETTINGS


@pytest.mark.parametrize(("keys", "allowed"), [(["y", "Enter"], True), (["Enter"], False)])
def test_at_a_terminal_setup_allows_the_tools_only_on_a_yes(sandbox, settings, keys, allowed):
    terminal = Terminal(sandbox, ["sh", "-c", '"$0" setup; read _', SHIM])
    terminal.wait_for_screen("[y/N]")
    terminal.press(*keys)
    terminal.wait_for_screen("permission prompts")
    assert not approvals.is_on(sandbox.env)
    terminal.press(*keys)
    terminal.wait_for_screen("Put claude-envoy in")
    terminal.press(*keys)
    terminal.wait_for_screen("Ready.")
    assert (sandbox.home / ".local/bin/claude-envoy").exists() == allowed
    assert approvals.is_on(sandbox.env) == allowed
    rules = json.loads(settings.read_text())["permissions"]["allow"]
    assert (TOOL + "envoy_send" in rules) == allowed

    (sandbox.folder("home/.codex") / "config.toml").write_text("[")
    removal = sandbox.run([SHIM, "setup", "--remove"])
    assert (removal.returncode, "not valid TOML" in removal.stderr) == (1, True)
    assert json.loads(settings.read_text()) == SETTINGS
    assert not os.path.lexists(sandbox.home / ".local/bin/claude-envoy")
    assert not approvals.is_on(sandbox.env)


def test_the_command_of_an_installed_plugin_follows_its_updates(sandbox):
    def unpack(version):
        shim = sandbox.folder(f"it's/plugins/cache/m/claude-envoy/{version}/bin") / "claude-envoy"
        shim.write_text(f'#!/bin/sh\necho {version} "$@"\n')
        shim.chmod(0o755)
        return shim.parents[1]

    first = unpack("1.9.0")
    place = on_path.free_place(sandbox.env, first)
    on_path.install(place, first)
    second = unpack("1.10.0")
    assert sandbox.run([place, "a b"]).stdout == "1.10.0 a b\n"
    assert on_path.free_place(sandbox.env, first) is None
    (second / ".orphaned_at").touch()  # As Claude Code marks the release that it has replaced.
    assert sandbox.run([place]).stdout == "1.9.0\n"
    shutil.rmtree(first.parent)
    assert "the plugin has been removed" in sandbox.run([place]).stderr
    assert on_path.remove(sandbox.env, first) == place


def test_a_command_that_uv_installed_is_not_removed(sandbox):
    script = sandbox.tmp / "claude-envoy"
    script.write_text("#!/usr/bin/python3\n")
    place = sandbox.folder("home/.local/bin") / "claude-envoy"
    place.symlink_to(script)
    sandbox.run([SHIM, "setup", "--remove"]).check_returncode()
    assert place.exists()


def test_allowing_keeps_the_persons_choices_and_leaves_slack_asking(sandbox, settings):
    link = sandbox.tmp / "link.json"
    link.symlink_to(settings)
    settings.chmod(0o640)
    allowance.grant(str(link))
    written = json.loads(settings.read_text())
    added = written["permissions"]["allow"][1:]
    del written["permissions"]["allow"][1:]
    assert written == SETTINGS
    assert TOOL + "envoy_send" in added
    assert not {TOOL + "envoy_publish", TOOL + "slack_post"} & set(added)
    assert link.is_symlink()
    assert settings.stat().st_mode & 0o777 == 0o640
    assert allowance.missing(str(link)) == []


def test_asking_is_allowed_unless_the_person_has_a_rule_about_dispatch(settings):
    assert "Bash(dispatch ask:*)" in allowance.missing(str(settings))
    settings.write_text(json.dumps({"permissions": {"deny": ["Bash(dispatch comment *)"]}}))
    assert "Bash(dispatch message:*)" in allowance.missing(str(settings))
    assert "Bash(dispatch comment:*)" not in allowance.missing(str(settings))
    settings.write_text(json.dumps({"permissions": {"ask": ["Bash(dispatch *)"]}}))
    assert "dispatch" not in str(allowance.missing(str(settings)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_by_another_editor_read_like_clean_ones(settings, encoding):
    clean = allowance.missing(str(settings))
    settings.write_text(json.dumps(SETTINGS, indent=1) + "\n\n", encoding, newline="\r\n")
    assert allowance.missing(str(settings)) == clean


@pytest.mark.parametrize("text", ["{ // mine\n}", "[]", '{"permissions": {"allow": "all"}}'])
def test_settings_that_cannot_be_understood_are_left_as_they_are(settings, text):
    settings.write_text(text)
    with pytest.raises(EnvoyError, match=str(settings)):
        allowance.grant(str(settings))
    assert settings.read_text() == text


def test_the_driver_is_installed_when_asked_for_and_only_once(sandbox):
    installer = Installer(sandbox)
    sandbox.run([SHIM, "run", "--help"]).check_returncode()
    assert "Claude Code was not found" in sandbox.run([SHIM, "run", "hello"]).stderr
    assert installer.installs() == ["requirements.txt"]
    for _ in range(2):
        sandbox.run([SHIM, "setup", "--driver"]).check_returncode()
    assert installer.installs() == ["requirements.txt", "driver.txt"]


@pytest.fixture
def no_broker(sandbox, monkeypatch):
    (sandbox.bin / "nats-server").unlink()
    monkeypatch.setattr(broker_program, "SYSTEM_FOLDERS", ())
    return {**sandbox.env, "PATH": str(sandbox.bin)}


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\nPATH={os.defpath}\n{body}\n")
    path.chmod(0o755)


def test_a_missing_broker_is_named_with_its_install_command(no_broker):
    with pytest.raises(EnvoyError, match=r"nats-server is not installed.* install nats-server`"):
        broker_program.ensure(no_broker, print)


def test_a_broker_in_the_project_is_never_run(sandbox, no_broker, monkeypatch):
    script(sandbox.project / "nats-server", "")
    monkeypatch.chdir(sandbox.project)
    assert broker_program.find({**no_broker, "PATH": ".:"}) is None


def test_a_broker_that_is_too_old_is_refused(sandbox):
    script(sandbox.tmp / "old", "echo nats-server: v2.9.9")
    with pytest.raises(EnvoyError, match=r"is 2\.9\.9, and 2\.9\.10 or later is needed"):
        broker_program.checked_version(str(sandbox.tmp / "old"))


def test_a_download_that_fails_gives_apts_reason_and_leaves_nothing(sandbox, no_broker):
    script(sandbox.bin / "apt-get", "echo 'E: Failed to fetch it.' >&2; exit 100")
    script(sandbox.bin / "dpkg-deb", "")
    with pytest.raises(EnvoyError, match=r"E: Failed to fetch it\. Install"):
        broker_program.ensure(no_broker, print)
    assert not any((sandbox.home / ".cache/claude-envoy/broker").iterdir())


def test_the_first_run_installs_the_driver_and_goes_on(sandbox):
    claude, installer = Claude(sandbox), Installer(sandbox)
    claude.model.on("a first task", Text("all done"))
    who = ["-c", "user.name=Developer", "-c", "user.email=user@example.com"]
    sandbox.run(["git", "init"]).check_returncode()
    sandbox.run(["git", *who, "commit", "--allow-empty", "--message=Start"]).check_returncode()
    done = sandbox.run([SHIM, "run", "a first task"])
    assert "all done" in done.stdout, done.stderr
    assert installer.installs() == ["requirements.txt", "driver.txt"]
