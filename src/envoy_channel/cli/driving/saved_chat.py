"""A chat's settings and what was said in it, kept so that a later process can go on."""

import json
import os
from pathlib import Path
from typing import Any

from envoy_channel.driver import stored
from envoy_channel.driver.errors import DriverError
from envoy_channel.driver.options import Options
from envoy_channel.driver.records import Message
from envoy_channel.util import files

_SETTINGS = "chat.json"
_HISTORY = "history.jsonl"


def find(options: Options, chat_id: str | None) -> tuple[str, dict[str, Any]]:
    """The id and settings of that chat, or of the latest in this folder."""
    if chat_id is None:
        root = Path(stored.folder(options.env, "conversations"))
        for path in sorted(root.glob(f"*/{_HISTORY}"), key=os.path.getmtime, reverse=True):
            settings = stored.load(str(path.with_name(_SETTINGS)))
            if settings and settings["folder"] == options.folder:
                return path.parent.name, settings
        raise DriverError(f"there is no chat to continue in {options.folder}")
    folder = stored.folder(options.env, "conversations", chat_id)
    if not (settings := stored.load(os.path.join(folder, _SETTINGS))):
        raise DriverError(f"there is no chat {chat_id}; --continue takes this folder's latest")
    if settings["folder"] != options.folder:
        raise DriverError(f"that chat belongs to {settings['folder']}: resume it there")
    return chat_id, settings


class SavedChat:
    """Pictures are not kept: Claude Code's own transcript has them."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self.history: list[Message] = []
        path = self._folder / _HISTORY
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                self.history.append(Message(*json.loads(line)))
            except ValueError:  # Cut off by a crash.
                continue

    def add(self, message: Message) -> None:
        self.history.append(message)
        with open(self._folder / _HISTORY, "a", opener=files.open_private) as file:
            file.write("\n" + json.dumps([message.role, message.text]))

    def keep(self, options: Options) -> None:
        """The version in this file is the history's too."""
        settings = {"folder": options.folder, "model": options.model, "effort": options.effort}
        stored.save(str(self._folder / _SETTINGS), settings)
