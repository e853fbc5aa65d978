"""The reminder's state on disk, in the format that Legion saves and restores with a session."""

import json
import uuid
from pathlib import Path

from envoy_channel.hosts.legion.log import log
from envoy_channel.hosts.legion.stall import LAST_MESSAGE_LENGTH, Stall, StallState
from envoy_channel.protocol.http import Json
from envoy_channel.util import files, jsontext
from envoy_channel.util.text import head

_LEGACY_STATES = ("quiet", "text-call")


class StallFile:
    def __init__(self, config_dir: Path, session_id: str) -> None:
        self.path = config_dir / f"legion-phase-stall-{files.file_name(session_id)}.json"

    def load(self) -> Stall:
        try:
            return _decode(jsontext.parse(self.path.read_bytes()))
        except FileNotFoundError:
            return Stall()
        except (OSError, ValueError) as error:
            log.warning("starting with no phase open, as %s is unreadable: %s", self.path, error)
            return Stall()

    def save(self, stall: Stall) -> None:
        """A failure only warns: the state in memory still serves until the server restarts."""
        scratch = str(self.path.with_name(f".legion-phase-stall-{uuid.uuid4()}"))
        try:
            files.replace_file(str(self.path), json.dumps(_encode(stall)).encode(), scratch=scratch)
        except OSError as error:
            log.warning("could not write %s: %s", self.path, error)


def _encode(stall: Stall) -> Json:
    # The update is over by the time anything reads the file.
    state = StallState.WAITING if stall.state is StallState.AWAITING_UPDATE else stall.state
    optional = {
        "reportKey": stall.report_key,
        "lastMessage": stall.last_message,
        "recreatedNoticeSent": stall.recreated_notice_sent,
    }
    given = {name: value for name, value in optional.items() if value}
    return {"state": state, "count": stall.count, "reported": stall.reported, **given}


def _decode(saved: object) -> Stall:
    if not isinstance(saved, dict):
        raise ValueError("it is not a JSON object")
    state = saved.get("state")
    count = saved.get("count")
    if state in _LEGACY_STATES:
        state = StallState.OPEN
        count = 0
    if state not in (StallState.CLOSED, StallState.OPEN, StallState.WAITING):
        raise ValueError(f"its state is {state!r:.80}")
    key = saved.get("reportKey")
    message = saved.get("lastMessage")
    return Stall(
        state=StallState(state),
        reported=saved.get("reported") is True,
        report_key=key if isinstance(key, str) else "",
        last_message=head(message, LAST_MESSAGE_LENGTH, "") if isinstance(message, str) else "",
        recreated_notice_sent=saved.get("recreatedNoticeSent") is True,
    ).counting(count if type(count) is int and count > 0 else 0)
