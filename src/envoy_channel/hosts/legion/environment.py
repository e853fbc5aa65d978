"""What Legion's daemon tells a pane through its environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envoy_channel.hosts.legion.log import log
from envoy_channel.settings import addresses, credentials
from envoy_channel.util.errors import EnvoyError

CONTRACT = 50
"""The version of the daemon's API that we claim to speak, unless a setting names another."""

ISSUE_KEY = r"[A-Z][A-Z0-9]*-[0-9]+"
_WHOLE_NUMBER = r"[0-9]{1,15}"


@dataclass(frozen=True, kw_only=True)
class PaneLimits:
    """How long a worker may stall, in seconds, and how many reminders its architect hears of."""

    reminder: float = 300
    waiting: float = 900
    resume: float = 120
    architect_after: int = 3


@dataclass(frozen=True, kw_only=True)
class PaneLaunch:
    boot_token: str = field(repr=False)
    daemon_url: str
    config_dir: Path
    contract: int
    launcher_saves: bool
    """In a pod, Legion's launcher copies the transcript to where the next pod can find it."""


def is_worker(env: Mapping[str, str]) -> bool:
    return bool(env.get("LEGION_BOOT_TOKEN_FILE") or env.get("LEGION_BOOT_TOKEN"))


def read_launch(env: Mapping[str, str]) -> PaneLaunch:
    contract = env.get("ENVOY_LEGION_CONTRACT", "").strip() or str(CONTRACT)
    if not re.fullmatch(_WHOLE_NUMBER, contract):
        raise EnvoyError(f"ENVOY_LEGION_CONTRACT must be a whole number, not {contract!r}")
    return PaneLaunch(
        boot_token=credentials.from_variables(env, "LEGION_BOOT_TOKEN") or "",
        daemon_url=addresses.http_url(required(env, "LEGION_DAEMON_URL"), "LEGION_DAEMON_URL"),
        config_dir=Path(required(env, "CLAUDE_CONFIG_DIR")).absolute(),
        contract=int(contract),
        launcher_saves=bool(env.get("LEGION_CLAUDE_SESSION_ID", "").strip()),
    )


def read_limits(env: Mapping[str, str]) -> PaneLimits:
    def number(suffix: str, default: float, least: int = 0) -> int:
        name = f"LEGION_STALL_{suffix}"
        if (text := env.get(name)) is not None:
            if re.fullmatch(_WHOLE_NUMBER, text.strip()) and int(text) >= least:
                return int(text)
            log.warning(
                "%s is %r, not a whole number from %d up; using %d", name, text, least, default
            )
        return int(default)

    return PaneLimits(
        reminder=number("REMINDER_MS", PaneLimits.reminder * 1000) / 1000,
        waiting=number("WAITING_MS", PaneLimits.waiting * 1000) / 1000,
        resume=number("RESUME_MS", PaneLimits.resume * 1000) / 1000,
        architect_after=number("ARCHITECT_AFTER", PaneLimits.architect_after, least=2),
    )


def required(env: Mapping[str, str], name: str, shape: str = "") -> str:
    value = env.get(name, "")
    if not value.strip():
        raise EnvoyError(f"{name} is not set, and a Legion worker needs it")
    if shape and not re.fullmatch(shape, value):
        raise EnvoyError(f"{name} is {value!r}, which does not match {shape}")
    return value
