"""The real Claude Code installs, updates and removes the plugin, from a git marketplace."""

import os

from support.claude import Claude
from support.installer_standin import Installer
from support.marketplace import PLUGIN, Marketplace, installed_copy, manage, send_from_claude
from support.server import Server


def test_an_installed_plugin_delivers_and_an_update_loses_nothing(sandbox):
    claude, market, installer = (
        Claude(sandbox, plugin=None),
        Marketplace(sandbox),
        Installer(sandbox),
    )
    manage(claude, "marketplace", "add", market.url)
    manage(claude, "install", PLUGIN)

    def start(name, copy):
        return Server(sandbox, name, argv=[copy / "bin" / "claude-envoy", "server"])

    old = installed_copy(claude)
    running, away = start("running", old), start("away", old)
    for server in (running, away):
        server.ready()
    send_from_claude(claude, "running", "before the update")
    assert running.wait_for("before the update")["meta"]["producer"] == "agent"
    away.kill()
    running.call("envoy_send", session_id="away", message="pending across the update")

    market.release("99.0.0")
    manage(claude, "marketplace", "update", "envoy")
    manage(claude, "update", PLUGIN)
    # Nothing has run the new version yet, so this session also builds its environment.
    send_from_claude(claude, "running", "after the update")
    running.wait_for("after the update", 60)
    assert len(os.listdir(installer.layout.environments)) == 2

    resumed = start("away", installed_copy(claude, "99.0.0"))
    resumed.wait_for("pending across the update")
    running.call("envoy_send", session_id="away", message="from the old version")
    resumed.wait_for("from the old version")
    assert len(running.cards("before the update")) == 1
