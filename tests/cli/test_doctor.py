import json

import pytest

from envoy_channel import __version__
from envoy_channel.cli import allowance
from envoy_channel.cli.checkup import judge_plugins, judge_session
from envoy_channel.net import local_hub
from support.claude import Claude
from support.marketplace import PLUGIN, Marketplace, manage
from support.sandbox import free_port
from support.server import Server


def doctor(sandbox, **env):
    """Its findings by check, and all that it printed."""
    done = sandbox.run(sandbox.command("cli", "doctor", "--json"), env=env)
    report = json.loads(done.stdout)
    faults = [finding for finding in report["findings"] if finding["level"] == "fault"]
    assert done.returncode == (1 if faults else 0)
    assert all(finding["fix"] for finding in faults)
    return {f["check"]: f for f in reversed(report["findings"])}, done.stdout + done.stderr


def levels(findings):
    return {check: finding["level"] for check, finding in findings.items()}


def test_a_sound_installation_passes_and_no_secret_or_trace_is_left(sandbox):
    claude = Claude(sandbox, plugin=None)
    manage(claude, "marketplace", "add", Marketplace(sandbox).folder)
    manage(claude, "install", PLUGIN)
    Server(sandbox, "s1").ready()
    allowance.grant(str(claude.config / "settings.json"))
    findings, printed = doctor(sandbox)
    checks = "Python,Settings,Dispatch,Broker,Hub,Session,Round trip,Claude Code,Plugin,Approvals"
    assert levels(findings) == dict.fromkeys(checks.split(","), "ok")
    assert "route channel" in findings["Session"]["detail"]
    hub = local_hub.find(sandbox.env)
    assert hub.token not in printed
    assert hub.nats_seed not in printed
    listed = sandbox.run(sandbox.command("cli", "sessions", "--all", "--json")).stdout
    assert [row["session_id"] for row in json.loads(listed)] == ["s1"]

    manage(claude, "disable", PLUGIN)
    done = sandbox.run(sandbox.command("cli", "doctor"))
    assert done.returncode == 1
    assert f"Fix: Run `claude plugin enable {PLUGIN}`." in done.stdout


def test_each_fault_of_a_deployment_is_found_at_its_own_check(sandbox):
    hub = local_hub.ensure(sandbox.env)
    nowhere = f"127.0.0.1:{free_port()}"

    findings, _ = doctor(sandbox, ENVOY_URL=f"http://{nowhere}")
    assert levels(findings)["Listener"] == "fault"
    assert "Round trip" not in findings

    findings, printed = doctor(sandbox, ENVOY_URL=hub.url, ENVOY_TOKEN="hunter2")
    assert "token" in findings["Listener"]["fix"]
    assert "hunter2" not in printed

    for nats in (None, f"nats://user:hunter2@{nowhere}"):
        findings, printed = doctor(
            sandbox, ENVOY_URL=hub.url, ENVOY_TOKEN=hub.token, ENVOY_NATS_URL=nats
        )
        assert (levels(findings)["Listener"], levels(findings)["Round trip"]) == ("ok", "fault")
        assert "NATS" in findings["Round trip"]["detail"]
        assert "hunter2" not in printed


def test_broken_settings_are_a_fault_and_a_missing_claude_code_is_a_note(sandbox):
    settings = sandbox.tmp / "envoy.json"
    settings.write_text('{"envoy": {"token": "hunter2",}}')
    findings, printed = doctor(sandbox, ENVOY_CONFIG_FILE=settings)
    assert (levels(findings)["Settings"], levels(findings)["Claude Code"]) == ("fault", "note")
    assert str(settings) in findings["Settings"]["detail"]
    assert "hunter2" not in printed
    assert "claude-envoy setup" in findings["Approvals"]["fix"]


def test_settings_that_sessions_would_not_find_are_pointed_out(sandbox):
    settings = sandbox.folder("home/.config/legion") / "envoy.json"
    settings.write_text("{}")
    _, printed = doctor(sandbox, CLAUDE_CONFIG_DIR=sandbox.folder("elsewhere"))
    assert f"Set ENVOY_CONFIG_FILE to {settings}." in printed


def test_a_broken_file_that_only_commands_read_is_a_fault(sandbox):
    settings = sandbox.folder("home/.config/legion") / "envoy.json"
    settings.write_text("{,}")
    findings, _ = doctor(sandbox, CLAUDE_CONFIG_DIR=sandbox.folder("elsewhere"))
    faults = [finding["detail"] for finding in findings.values() if finding["level"] == "fault"]
    assert len(faults) == 1
    assert f"{settings}: not valid JSON" in faults[0]


def plugin(marketplace="envoy", **changes):
    return {"id": f"claude-envoy@{marketplace}", "version": __version__, "enabled": True} | changes


@pytest.mark.parametrize(
    ("plugins", "level"),
    [
        ([], "fault"),
        ([plugin(), plugin("legion-plugins")], "fault"),
        ([plugin(), plugin("legion-plugins", enabled=False)], "ok"),
        ([plugin(errors=["no hooks"])], "fault"),
        ([plugin(version="0.1.0")], "note"),
        ([plugin(version="0.1.0", folderVersion=__version__)], "ok"),
    ],
)
def test_exactly_one_copy_of_the_plugin_must_be_enabled(plugins, level):
    assert judge_plugins(plugins).level == level


@pytest.mark.parametrize(
    ("presence", "level"),
    [
        ({"route": "hooks", "wakeable": True}, "ok"),
        ({"route": "hooks", "wakeable": False}, "note"),
        ({"route": "none", "wakeable": False, "note": "hooks are off"}, "fault"),
        ({"route": "off", "note": "crossSessionInbound is hold"}, "note"),
        ({}, "note"),
    ],
)
def test_a_session_that_mail_cannot_reach_is_a_fault(presence, level):
    finding = judge_session({"session_id": "s1", **presence})
    assert finding.level == level
    assert presence.get("note", "") in finding.detail
