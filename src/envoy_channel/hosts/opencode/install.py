"""Connects OpenCode, with its own `plugin` command. It has none that removes a plugin."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable

from envoy_channel.hosts.installer import STARTER, Installer, read_text, starter_script
from envoy_channel.util import files, jsontext

_PLUGIN = os.path.join(os.path.dirname(__file__), "plugin")


class OpenCodeInstaller(Installer):
    name = "opencode"
    title = "OpenCode"
    changes = "adds a plugin to opencode.json and tui.json"

    @property
    def folder(self) -> str:
        base = self.env.get("XDG_CONFIG_HOME") or os.path.join(files.home(self.env), ".config")
        return os.path.join(base, "opencode", "envoy")

    def files(self) -> dict[str, str]:
        names = ("package.json", "link.js", "server.js", "tui.js")
        plugin = {name: read_text(os.path.join(_PLUGIN, name)) for name in names}
        return {**plugin, STARTER: starter_script()}

    def connect(self) -> None:
        self.command()
        self.write_files(self.folder)
        if self.settings_fault():
            for path in self._settings_files("tui"):  # The command fails on a byte order mark.
                _edit(path, lambda text: text.removeprefix("\ufeff"))
            # The command leaves a lock in its state folder, which holds up the next start for a
            # minute.
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                self.run("plugin", "--global", self.folder, XDG_STATE_HOME=scratch)

    def disconnect(self) -> None:
        for path in (*self._settings_files("opencode"), *self._settings_files("tui")):
            _edit(path, lambda text: without_entry(text, self._entry))
        shutil.rmtree(self.folder, ignore_errors=True)

    def settings_fault(self) -> str | None:
        for stem in ("opencode", "tui"):
            paths = self._settings_files(stem)
            if not any(self._entry in read_text(path) for path in paths):
                return f"{paths[0]} does not list the plugin"
        return None

    @property
    def _entry(self) -> str:
        return json.dumps(self.folder, ensure_ascii=False)

    def _settings_files(self, stem: str) -> list[str]:
        base = os.path.join(os.path.dirname(self.folder), stem)
        return [f"{base}.json", f"{base}.jsonc"]


def _edit(path: str, change: Callable[[str], str]) -> None:
    text = read_text(path)
    edited = change(text)
    if edited != text:
        files.rewrite(path, edited.encode(errors="surrogateescape"))


def without_entry(text: str, entry: str) -> str:
    """`text`, which is JSON or JSON with comments, less one string of a list."""
    entry = re.escape(entry)
    if jsontext.parse_object(text.removeprefix("\ufeff")) is not None:
        return re.sub(rf"{entry}\s*,\s*|,?\s*{entry}(?=\s*\])", "", text)
    # A comma before it may end a comment. OpenCode takes a list that ends in a comma.
    space = r"(?:\s|//[^\n]*\n|/\*(?:(?!\*/).)*\*/)*+"
    return re.sub(rf"{entry}(?:({space}),)?", r"\1", text, flags=re.DOTALL)
