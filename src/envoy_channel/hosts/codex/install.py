"""Connects Codex. Its own app server edits `config.toml`, and so keeps the person's comments."""

import os
import shutil
import subprocess
import threading
import tomllib
from collections.abc import Mapping

from envoy_channel import __version__
from envoy_channel.hosts.installer import (
    COMMAND_SECONDS,
    STARTER,
    Installer,
    read_text,
    starter_script,
)
from envoy_channel.protocol.http import Json
from envoy_channel.settings.variables import OF_THE_MACHINE
from envoy_channel.util import files, jsontext
from envoy_channel.util.errors import EnvoyError

SERVER = "envoy"
UNLOAD_DELAY = "thread_unload_delay_secs"
"""How long a thread, and its server, outlive the terminal. A minute unless it is set."""
_REPLACED = "replaced.json"


def codex_home(env: Mapping[str, str]) -> str:
    return env.get("CODEX_HOME") or os.path.join(files.home(env), ".codex")


class CodexInstaller(Installer):
    name = "codex"
    title = "Codex"
    changes = f"adds the MCP server `{SERVER}` to config.toml, and sets {UNLOAD_DELAY} to 0"

    @property
    def folder(self) -> str:
        return os.path.join(codex_home(self.env), "envoy")

    def files(self) -> dict[str, str]:
        return {STARTER: starter_script()}

    def connect(self) -> None:
        self.command()
        settings = self._settings()
        present = self._server_in(settings)
        if present and not self._is_ours(present):
            raise EnvoyError(f"{self._config} already has another MCP server named {SERVER}")
        self.write_files(self.folder)
        replaced = os.path.join(self.folder, _REPLACED)
        if not os.path.exists(replaced):
            kept = {"format": 1, UNLOAD_DELAY: settings.get(UNLOAD_DELAY)}
            files.replace_file(replaced, jsontext.encode(kept))
        # Key by key, so that what the person has added to the server's table stays.
        edits = {f"mcp_servers.{SERVER}.{key}": value for key, value in self._server().items()}
        if not present:
            # A session that is woken must be able to answer with nobody at the terminal.
            edits[f"mcp_servers.{SERVER}.default_tools_approval_mode"] = "approve"
            edits[f"mcp_servers.{SERVER}.tools.slack_post.approval_mode"] = "prompt"
        self._write({**edits, UNLOAD_DELAY: 0})

    def disconnect(self) -> None:
        settings = self._settings()
        edits: Json = {}
        if self._is_ours(self._server_in(settings)):
            edits[f"mcp_servers.{SERVER}"] = None
        replaced = jsontext.parse_object(read_text(os.path.join(self.folder, _REPLACED)))
        if replaced and settings.get(UNLOAD_DELAY) == 0:
            edits[UNLOAD_DELAY] = replaced.get(UNLOAD_DELAY)
        if edits:
            self._write(edits)
        shutil.rmtree(self.folder, ignore_errors=True)

    def is_connected(self) -> bool:
        return super().is_connected() or self._starter in read_text(self._config)

    def settings_fault(self) -> str | None:
        settings = self._settings()
        if not self._server().items() <= self._server_in(settings).items():
            return f"[mcp_servers.{SERVER}] in {self._config} is missing or out of date"
        if settings.get(UNLOAD_DELAY) != 0:
            return f"{UNLOAD_DELAY} in {self._config} is not 0, so no session is woken"
        return None

    @property
    def _config(self) -> str:
        return os.path.join(codex_home(self.env), "config.toml")

    @property
    def _starter(self) -> str:
        return os.path.join(self.folder, STARTER)

    def _server(self) -> Json:
        return {
            "command": "/bin/sh",
            "args": [self._starter, "server"],
            "env_vars": ["CODEX_HOME", *OF_THE_MACHINE],
            "required": True,  # Or a thread would have no inbox until its first tool call.
        }

    def _server_in(self, settings: Json) -> Json:
        servers = settings.get("mcp_servers", {})
        server = servers.get(SERVER, {}) if isinstance(servers, dict) else None
        if not isinstance(server, dict):
            raise EnvoyError(f"{self._config}: write each MCP server as [mcp_servers.NAME]")
        return server

    def _is_ours(self, server: Json) -> bool:
        words = [server.get("command", ""), *server.get("args", ())]
        return any(word == self._starter or word.endswith("claude-envoy") for word in words)

    def _settings(self) -> Json:
        try:
            return tomllib.loads(read_text(self._config).removeprefix("\ufeff"))
        except tomllib.TOMLDecodeError as error:
            raise EnvoyError(f"{self._config} is not valid TOML: {error}") from None

    def _write(self, values: Json) -> None:
        """Set each dotted key. None removes it."""
        edits = [{"keyPath": k, "value": v, "mergeStrategy": "replace"} for k, v in values.items()]
        client = {"name": "envoy", "version": __version__}
        requests: list[Json] = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": client}},
            {"method": "initialized"},
            {"id": 2, "method": "config/batchWrite", "params": {"edits": edits}},
        ]
        answer = self._converse(requests)
        if "result" not in answer:
            why = answer.get("error", {}).get("message", "`codex app-server` gave no answer")
            raise EnvoyError(f"Codex did not change {self._config}: {why}")

    def _converse(self, requests: list[Json]) -> Json:
        """The answer to the last request. The server ends with its input, so that stays open."""
        with subprocess.Popen(
            self.command("app-server"),
            env=self.env,
            cwd=files.home(self.env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        ) as server:
            assert server.stdin and server.stdout
            deadline = threading.Timer(COMMAND_SECONDS, server.terminate)
            deadline.start()
            try:
                server.stdin.write(b"".join(jsontext.encode(one) + b"\n" for one in requests))
                for line in server.stdout:
                    message = jsontext.parse_object(line) or {}
                    if message.get("id") == requests[-1]["id"] and "method" not in message:
                        return message
            finally:
                deadline.cancel()
                server.terminate()
        return {}
