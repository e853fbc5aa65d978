"""Connects Gemini CLI: an extension, and the policy that an extension may not bring itself."""

import json
import os
import shutil
import tempfile

from envoy_channel import __version__, programs
from envoy_channel.hosts.gemini.hook import SUBAGENT_TOOL
from envoy_channel.hosts.installer import STARTER, Installer, read_text, starter_script
from envoy_channel.protocol.http import Json
from envoy_channel.settings.variables import OF_THE_MACHINE, UNSET
from envoy_channel.util import files, jsontext

EXTENSION = "claude-envoy"
HOOKS_VARIABLE = "ENVOY_GEMINI_HOOKS"
"""Tells the server that it was started by the extension, which has the hooks."""


class GeminiInstaller(Installer):
    name = "gemini"
    title = "Gemini CLI"
    changes = "installs an extension, and a policy that allows the envoy_* tools"

    @property
    def folder(self) -> str:
        return os.path.join(self._home, "extensions", EXTENSION)

    def files(self) -> dict[str, str]:
        return {
            "gemini-extension.json": json.dumps(_manifest(), indent=2),
            "hooks/hooks.json": json.dumps(_hooks(), indent=2),
            STARTER: starter_script(),
        }

    def connect(self) -> None:
        self.command()
        self.write_files(self._source)
        if self.is_connected() and self.fault():
            self.run("extensions", "uninstall", EXTENSION)
        if not self.is_connected():
            # The command asks for trust in the source folder, and would keep the answer for good.
            with tempfile.TemporaryDirectory() as scratch:
                trusted = os.path.join(scratch, "trustedFolders.json")
                files.replace_file(trusted, jsontext.encode({self._source: "TRUST_FOLDER"}))
                install = ("extensions", "install", self._source, "--consent")
                self.run(*install, GEMINI_CLI_TRUSTED_FOLDERS_PATH=trusted)
        files.replace_file(self._policy, _policy().encode())

    def disconnect(self) -> None:
        if self.is_connected() and self.program():
            self.run("extensions", "uninstall", EXTENSION)
        files.remove_file(self._policy)
        for folder in (self.folder, self._source):
            shutil.rmtree(folder, ignore_errors=True)

    def run(self, *arguments: str, **variables: str) -> None:
        # It would start twice, to give itself more memory.
        super().run(*arguments, GEMINI_CLI_NO_RELAUNCH="true", **variables)

    def settings_fault(self) -> str | None:
        if read_text(self._policy) != _policy():
            return f"{self._policy} is missing or out of date, so tools may stop for your approval"
        return None

    @property
    def _home(self) -> str:
        return os.path.join(self.env.get("GEMINI_CLI_HOME") or files.home(self.env), ".gemini")

    @property
    def _source(self) -> str:
        """Gemini CLI copies the extension from here, and looks here for updates."""
        return os.path.join(self._home, f"{EXTENSION}-source")

    @property
    def _policy(self) -> str:
        return os.path.join(self._home, "policies", f"{EXTENSION}.toml")


def _manifest() -> Json:
    # Gemini CLI withholds every variable whose name looks secret, unless it is named here.
    env = {name: f"${{{name}:-{UNSET}}}" for name in OF_THE_MACHINE}
    server = {
        "command": "/bin/sh",
        "args": [f"${{extensionPath}}/{STARTER}", "server"],
        "env": {**env, HOOKS_VARIABLE: "1"},
    }
    return {"name": EXTENSION, "version": __version__, "mcpServers": {"envoy": server}}


def _hooks() -> Json:
    command = f'exec /bin/sh "${{extensionPath}}/{STARTER}" hook gemini'
    always = {
        "hooks": [{"type": "command", "name": "envoy", "command": command, "timeout": 10_000}]
    }
    events = ("SessionStart", "BeforeAgent", "AfterTool", "AfterAgent", "Notification")
    before_subagent = {"matcher": f"^{SUBAGENT_TOOL}$", **always}
    return {"hooks": {**{event: [always] for event in events}, "BeforeTool": [before_subagent]}}


def _policy() -> str:
    path = os.path.join(programs.PACKAGE, "mcp_server", "catalog.json")
    catalog = jsontext.parse(read_text(path))
    names = [tool["name"] for tool in (*catalog["tools"], *catalog["other_hosts"]["tools"])]
    allowed = [name for name in names if name.startswith("envoy_")]  # slack_post still asks.
    return (
        "# Written by `claude-envoy setup`, format 1.\n"
        "[[rule]]\n"
        'mcpName = "envoy"\n'
        f"toolName = {json.dumps(allowed)}\n"
        'decision = "allow"\n'
        "priority = 100\n"
    )
