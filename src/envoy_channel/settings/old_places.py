"""Files where earlier versions of the original looked. They are pointed out and never read."""

import os
from collections.abc import Mapping

from envoy_channel.settings.location import FILE_NAME, BadLocation, checkout_path, chosen_path
from envoy_channel.util.files import home

_PROFILE_VARIABLES = ("CLAUDE_CONFIG_DIR", "PI_CODING_AGENT_DIR", "OPENCODE_CONFIG_DIR")


def checkout_warning(project: str) -> str | None:
    """Advice for a project whose only settings are in the old place."""
    old = os.path.join(project, ".opencode", FILE_NAME)
    new = checkout_path(project)
    if not os.path.exists(old) or os.path.lexists(new):
        return None
    return f"{old} is not read: {_how_to_move(old, new)}"


def user_warning(env: Mapping[str, str]) -> str | None:
    """Advice for someone whose only settings are in the old place."""
    config = os.path.join(home(env), ".config")
    old = os.path.join(config, "opencode", FILE_NAME)
    try:
        new = chosen_path(env)
    except BadLocation:
        return None
    if not os.path.exists(old) or os.path.exists(new):
        return None

    def is_in(folder: str | None, *below: str) -> bool:
        return new == os.path.normpath(os.path.join(folder or "", *below, FILE_NAME))

    if is_in(config, "legion"):
        return f"{old} is not read: {_how_to_move(old, new)}"
    if any(is_in(env.get(variable)) for variable in _PROFILE_VARIABLES):
        return f"{old} is not read: copy or link it to {new}"
    return f"{old} is not read" if is_in(env.get("XDG_CONFIG_HOME"), "legion") else None


def _how_to_move(old: str, new: str) -> str:
    from shlex import quote

    folder = os.path.dirname(new)
    nearest = folder
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    # The old file is then likely a mount, which `mv` would copy and fail to remove.
    if os.lstat(old).st_dev != os.stat(nearest).st_dev:
        return f"create {new} with its content"
    return f"run mkdir -p {quote(folder)} && mv {quote(old)} {quote(new)}"
