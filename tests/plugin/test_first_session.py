"""The real Claude Code at a terminal, straight after the plugin was installed."""

import json
import re

import pytest

from support.claude import Claude, Terminal
from support.installed import SHIM
from support.installer_standin import Installer
from support.sandbox import ROOT, eventually


def test_the_first_session_shows_no_error_and_gets_mail_once_the_install_ends(sandbox):
    claude, installer = Claude(sandbox), Installer(sandbox)
    installer.hold()
    terminal = claude.open("--name", "newcomer")
    terminal.submit("a prompt during the install")
    claude.model.wait_for("a prompt during the install")
    assert not installer.layout.ready()

    installer.succeed()
    eventually(lambda: "newcomer" in sandbox.run([SHIM, "sessions"]).stdout, 60)
    sent = sandbox.run([SHIM, "send", "newcomer", "welcome aboard", "--timeout", "50", "--json"])
    assert json.loads(sent.stdout)["receipt"]["state"] == "delivered"
    claude.model.wait_for("welcome aboard")
    assert "error" not in terminal.screen().lower()


@pytest.mark.parametrize("cause", ["the package index cannot be reached", "names no program"])
def test_the_person_is_told_once_why_the_server_could_not_start(sandbox, cause):
    claude = Claude(sandbox)
    Installer(sandbox).fail("error sending request")
    terminal = claude.open(env={"ENVOY_PYTHON": "gone"} if cause == "names no program" else None)
    eventually(lambda: list(claude.data.glob("sessions/*/v1.trouble")), 60)
    for prompt in ("first prompt", "second prompt"):
        terminal.submit(prompt)
        assert cause not in claude.model.wait_for(prompt).new_text
    assert terminal.wait_for_screen(cause).count("Envoy is receiving no mail") == 1


def test_the_channel_smoke_test_does_not_take_hooks_for_the_channel(sandbox):
    """Offline, Claude Code refuses channels, so only its verdict of failure can be tested."""
    claude = Claude(sandbox)
    flags = [*claude.argv()[1:], "--channels", "plugin:claude-envoy@inline"]
    smoke = [sandbox.env["ENVOY_PYTHON"], str(ROOT / "scripts" / "smoke-channel"), *flags]
    terminal = Terminal(sandbox, ["sh", "-c", '"$@"; echo "status $?"; read _', "sh", *smoke])
    claude.model.wait_for("This is a delivery test", timeout=60)
    verdict = terminal.wait_for_screen("status 1")
    assert re.search("by the (hooks|mod) route, not the channel", verdict), verdict
