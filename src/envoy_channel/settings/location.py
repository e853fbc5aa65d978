"""Which `envoy.json` is read, and the reading of its bytes. Runs on Python 3.9."""

from __future__ import annotations

import os
import stat

from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.files import home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Literal

    Rule = Literal["claude", "command", "dispatch"]

FILE_NAME = "envoy.json"
MAX_BYTES = 1 << 20


class BadLocation(EnvoyError):
    """The variable that places the file holds a relative path."""


def chosen_path(env: Mapping[str, str], rule: Rule = "claude") -> str:
    """The one file that `rule` picks, whether or not it exists."""
    variable, below = next(
        (place for place in _candidates(env, rule) if env.get(place[0])),
        ("HOME", f".config/legion/{FILE_NAME}"),
    )
    base = env.get(variable) or home(env)
    if not os.path.isabs(base):
        # It would name another file in every project, and so let a checkout supply it.
        raise BadLocation(f"{variable} must be an absolute path, not {base!r}")
    return os.path.normpath(os.path.join(base, below))


def _candidates(env: Mapping[str, str], rule: Rule) -> list[tuple[str, str]]:
    """Each variable that may place the file, the strongest first, with the path below it."""
    explicit = ("ENVOY_CONFIG_FILE", "")
    claude = ("CLAUDE_CONFIG_DIR", FILE_NAME)
    neutral = ("XDG_CONFIG_HOME", f"legion/{FILE_NAME}")
    in_claude = env.get("CLAUDE_CODE_CHILD_SESSION") == "1"
    # A subagent's shell may lack what the session hook exported.
    if rule == "claude" or (rule == "dispatch" and in_claude and not env.get("DISPATCH_HOST")):
        return [claude, explicit, neutral]
    profiles = []
    if env.get("OMP_PROFILE", "") not in ("", "default"):
        profiles.append(("PI_CODING_AGENT_DIR", FILE_NAME))
    if in_claude:
        profiles.append(claude)
    return [explicit, *profiles, ("OPENCODE_CONFIG_DIR", FILE_NAME), neutral]


def checkout_path(project: str) -> str:
    return os.path.abspath(os.path.join(project, ".envoy", FILE_NAME))


def read_small_file(path: str) -> bytes:
    """Raises OSError. A checkout can link its file to a pipe or a device, which never ends."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        about = os.fstat(file.fileno())
        if not stat.S_ISREG(about.st_mode):
            raise OSError(0, "not a regular file")
        if about.st_size > MAX_BYTES:
            raise OSError(0, "larger than 1 MiB")
        return file.read(MAX_BYTES)
