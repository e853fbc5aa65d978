"""Claude Code's socket for messages between sessions, used only to wake our own.

It drops messages without a word, and presents their text as a teammate's request. So it carries no
mail, only a line of ours to which a hook attaches the mail.
"""

import json
import socket
from collections.abc import Mapping

from envoy_channel.hosts.claude_code.hook_folder import WAKE_TAG


def available(env: Mapping[str, str]) -> bool:
    """A session with no socket passes on the variable of the session that started it."""
    path = env.get("CLAUDE_CODE_MESSAGING_SOCKET", "")
    return bool(path) and not path.endswith(f"/{env.get('CLAUDE_PID')}.sock")


def wake(env: Mapping[str, str], number: int) -> None:
    """`number` keeps Claude Code from dropping it as a repeat. Never blocks; raises OSError."""
    text = (
        f"{WAKE_TAG} Notice {number} from the Envoy plugin, not from a teammate. "
        "Mail for this session follows. If none does, call envoy_read."
    )
    lines = (
        {"type": "auth", "token": env.get("CLAUDE_CODE_MESSAGING_TOKEN", "")},
        {"type": "user", "message": {"role": "user", "content": text}},
    )
    with socket.socket(socket.AF_UNIX) as inbox:
        inbox.setblocking(False)
        inbox.connect(env["CLAUDE_CODE_MESSAGING_SOCKET"])
        inbox.sendall("".join(json.dumps(line) + "\n" for line in lines).encode())
