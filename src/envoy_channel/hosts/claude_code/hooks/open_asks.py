"""At a session's start: prepares its shell for `dispatch`, and lists the asks it has open."""

import os
import sys
from collections.abc import Mapping

from envoy_channel.hosts.claude_code.hooks import dispatch_access
from envoy_channel.hosts.claude_code.hooks.event import HookEvent, defused, log
from envoy_channel.settings import dispatch, old_places
from envoy_channel.settings.location import BadLocation, chosen_path
from envoy_channel.settings.outcomes import DispatchServer, Local
from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError

SECONDS = 3.0
LOCAL_SECONDS = 0.8
LIMIT = 9900
"""Past 10,000 characters Claude Code shows the model a preview only."""
ROW_LIMIT = 600
HEADING = "Dispatch authored-ask summary:"
UNAVAILABLE = "Dispatch authored-ask summary unavailable: "
CUT = "Not all are shown; `dispatch open-asks` prints them all."
LOCAL_HINT = os.path.join(os.path.dirname(__file__), "local_hint.txt")
"""How to ask, for a session on the local hub. `launcher/idle_hook.sh` prints it too."""


def main(argv: list[str]) -> int:
    event = HookEvent.read()
    env = event.env
    session_id = event.require("session_id")
    try:
        _export(env)
    except OSError as error:
        log(f"cannot write CLAUDE_ENV_FILE: {error}")
    warnings = (old_places.checkout_warning(event.project), old_places.user_warning(env))
    lines = [f"envoy: {warning}" for warning in warnings if warning]
    lines += _summary(env, event.project, session_id)
    if lines:
        sys.stdout.buffer.write(_fitted(lines).encode())
    return 0


def _export(env: Mapping[str, str]) -> None:
    """Make `dispatch` read the file that this session's hooks and server read."""
    if not (path := env.get("CLAUDE_ENV_FILE")):
        return
    exports = ["export DISPATCH_HOST=claude"]
    try:
        # Always in single quotes: Claude Code's bridge to PowerShell reads only that form.
        quoted = chosen_path(env).replace("'", "'\\''")
        exports.append(f"export ENVOY_CONFIG_FILE='{quoted}'")
    except BadLocation:
        pass
    with open(path, "a+b", opener=files.open_private) as file:
        file.seek(0)
        present = b"\n" + file.read()
        ending = b"" if present.endswith(b"\n") else b"\n"
        lines = [os.fsencode(line) + b"\n" for line in exports]
        if missing := [line for line in lines if b"\n" + line not in present + ending]:
            file.write(ending + b"".join(missing))


def _summary(env: Mapping[str, str], project: str, session_id: str) -> list[str]:
    found = dispatch.resolve(env, project)
    if isinstance(found, Local):
        return _local_asks(env, session_id) or _local_hint()
    if not isinstance(found, DispatchServer):
        return [UNAVAILABLE + found.why] if found.error else []
    try:
        return _listed(env, found, session_id, local=False)
    except EnvoyError as error:
        return [UNAVAILABLE + " ".join(str(error).split())]


def _local_hint() -> list[str]:
    with open(LOCAL_HINT, encoding="utf-8") as file:
        return file.read().splitlines()


def _local_asks(env: Mapping[str, str], session_id: str) -> list[str]:
    try:
        hub = dispatch_access.running_hub(env)
        return _listed(env, hub, session_id, local=True) if hub else []
    except EnvoyError as error:
        log(error)
        return []


def _listed(
    env: Mapping[str, str], server: DispatchServer, session_id: str, *, local: bool
) -> list[str]:
    seconds = LOCAL_SECONDS if local else SECONDS
    listing = dispatch_access.read(env, server, seconds, lambda api: api.open_asks(session_id))
    if local and not listing["asks"]:
        return []
    from envoy_channel.dispatch.summaries import open_asks_summary

    try:
        lines = open_asks_summary(listing, server.public_url or server.url).split("\n")
    except dispatch_access.MALFORMED as error:
        raise EnvoyError(dispatch_access.UNREADABLE) from error
    if local and len(listing["asks"]) > dispatch_access.LOCAL_ROWS:
        return [HEADING, f"{lines[0]} `dispatch open-asks` lists them."]
    return [HEADING, *lines]


def _fitted(lines: list[str]) -> str:
    from envoy_channel.util.text import head, printable, utf16_length

    kept = []
    room = LIMIT - len(CUT)
    for line in lines:
        shown = defused(printable(line))
        if shown.startswith("- ") and utf16_length(shown) > ROW_LIMIT:
            # One long question must not crowd out the other asks. A row ends in its link.
            row, _, link = shown.rpartition(" · ")
            shown = f"{head(row, ROW_LIMIT)} · {link}"
        room -= utf16_length(shown) + 1
        if room < 0:
            kept.append(CUT)
            break
        kept.append(shown)
    return "\n".join(kept) + "\n"
