"""The one setting that the launcher needs before anything is installed. Runs on Python 3.9."""

from __future__ import annotations

from envoy_channel.settings.location import BadLocation, chosen_path, read_small_file
from envoy_channel.settings.variables import USE_LOCAL_HUB
from envoy_channel.util import jsontext

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def switched_off(env: Mapping[str, str]) -> bool:
    """Whether the user's file says `envoy.enabled: false`. A broken file does not."""
    if env.get(USE_LOCAL_HUB) == "1":
        return False
    try:
        return jsontext.parse(read_small_file(chosen_path(env)))["envoy"]["enabled"] is False
    except (BadLocation, OSError, ValueError, KeyError, TypeError):
        return False
