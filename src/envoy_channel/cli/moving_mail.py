"""Takes closed sessions' pending mail from one hub to another, when a machine joins or leaves.

Each message is sent again as its first sender, so its reader can answer it and trusts it no more
than before. Only then is the original cancelled: a crash can repeat a message, but not lose one.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import click

from envoy_channel.cli import connect, output
from envoy_channel.hub.directory.names import NAME
from envoy_channel.net import local_hub
from envoy_channel.net.blocking import run
from envoy_channel.person import presence
from envoy_channel.protocol.envelope import Envelope, other_member
from envoy_channel.protocol.hub_api import HubApi, HubError, message_body
from envoy_channel.protocol.records import Origin, PendingMail, RegisterRequest, SessionRow
from envoy_channel.session.mailbox.spool import Spool
from envoy_channel.session.mailbox.spool_file import SpoolError
from envoy_channel.session.mailbox.states import MessageState
from envoy_channel.settings.variables import USE_LOCAL_HUB
from envoy_channel.util.text import counted

_COPIED = ("payload", "in_reply_to", "supersedes", "urgency", "expects_reply", "expires_at")


class Destination(NamedTuple):
    agents: HubApi
    person: HubApi | None
    """Without it, what the person wrote stays where it is."""
    only_known: bool = False
    """Whether to move only the mail of sessions that have been on that hub."""


def bring_to_team(env: Mapping[str, str], team_hub: Destination, *, ask: bool) -> None:
    """Move what can be moved, and say what stays. With `ask`, the person decides."""
    local = _local_hub(env)
    count = sum(1 for _ in _pending(local)) if local else 0
    question = f"Move the local hub's {counted(count, 'pending message')} to the team's hub?"
    if not count:
        output.say("No mail is pending on the local hub.")
    elif local and (not ask or click.confirm(question, default=True, err=True)):
        moved = _Mover(env, local, team_hub).move_all()
        output.say(f"Moved {counted(moved, 'pending message')} from the local hub to the team's.")
        count -= moved
    asks = run(local.call("GET", "/api/v1/inbox", answer=list)) if local else []
    left = [counted(n, noun) for n, noun in ((count, "message"), (len(asks), "open ask")) if n]
    if left:
        output.say(
            f"The local hub keeps {' and '.join(left)}. A session or a command that is started "
            f"with {USE_LOCAL_HUB}=1 reaches it."
        )


def return_from_team(env: Mapping[str, str], team_hub: HubApi) -> None:
    """Only for sessions that the local hub knows: a job's container may be about to go."""
    local = _local_hub(env)
    if not local:
        return
    person = None
    with contextlib.suppress(presence.NotThePerson):
        person = HubApi(local.url, connect.person_token(env, local=True))
    if moved := _Mover(env, team_hub, Destination(local, person, only_known=True)).move_all():
        output.say(f"Moved {counted(moved, 'pending message')} back to the local hub.")


def _local_hub(env: Mapping[str, str]) -> HubApi | None:
    """None on a machine that never had one."""
    if not os.path.isdir(local_hub.path(env, "jetstream")):
        return None
    hub = local_hub.ensure(env)
    return HubApi(hub.url, hub.token)


def _pending(hub: HubApi) -> Iterator[PendingMail]:
    after = 0
    while page := run(hub.pending(after)):
        yield from page
        after = page[-1]["seq"]


class _Mover:
    """Owns what it has learnt about the sessions of both hubs."""

    def __init__(self, env: Mapping[str, str], source: HubApi, target: Destination) -> None:
        self._env = env
        self._source = source
        self._target = target
        self._known = {row["session_id"] for row in run(target.agents.sessions(include="stopped"))}
        self._introduced: set[str] = set()
        self._readers: dict[str, SessionRow | None] = {}

    def move_all(self) -> int:
        """Returns how many were moved. One that either hub refuses stays."""
        moved = 0
        for mail in _pending(self._source):
            try:
                moved += self._move(mail)
            except HubError as error:
                if not error.refused:
                    raise
        return moved

    def _move(self, mail: PendingMail) -> bool:
        envelope = mail["envelope"]
        reader = self._reader(mail["inbox"])
        if not reader or reader.get("activity") != "stopped":
            return False
        if self._target.only_known and reader["session_id"] not in self._known:
            return False
        if run(self._source.receipt(envelope["event_id"]))["state"] == "cut":
            return False  # Its session has read a part, and holds the rest.
        speaker = self._speaker(envelope)
        if not speaker:
            return False
        hub, origin = speaker
        address = self._address(mail["inbox"], reader)
        fields = {name: envelope.get(name) for name in _COPIED}
        body = message_body(origin, envelope["payload_summary"], target_session=address, **fields)
        copy = run(hub.send(body))
        if run(self._source.cancel(envelope["event_id"], {}))["result"] == "too_late":
            run(hub.cancel(copy["event_id"], {}))
            return False
        self._drop_from_spool(reader["session_id"], envelope["event_id"])
        return True

    def _reader(self, inbox: str) -> SessionRow | None:
        if inbox not in self._readers:
            self._readers[inbox] = run(self._source.resolve({"address": inbox})).get("session")
        return self._readers[inbox]

    def _speaker(self, envelope: Envelope) -> tuple[HubApi, Origin] | None:
        """How to send as its sender. None for one that this machine cannot speak for."""
        if other_member(envelope) or "reply_to" not in envelope:
            return None
        if envelope.get("source") == "human" and self._target.person:
            return self._target.person, {"source": "human"}
        if envelope.get("source") != "agent":
            return None
        if "source_session" not in envelope:
            return self._target.agents, {}
        sender = self._reader(envelope["reply_to"])
        if not sender:
            return None
        self._introduce(sender)
        return self._target.agents, {"source_session": sender["session_id"]}

    def _address(self, inbox: str, reader: SessionRow) -> str:
        """What `inbox` is on the other hub. Mail for a name stays the name's."""
        self._introduce(reader)
        if inbox.startswith(NAME):
            return _inbox_of_name(self._target.agents, reader)
        return reader["session_id"]

    def _introduce(self, row: SessionRow) -> None:
        """Make a session known to the other hub, as one that is closed."""
        session_id = row["session_id"]
        if session_id in self._known or session_id in self._introduced:
            return
        entry: RegisterRequest = {
            "session_id": session_id,
            "dir": row["dir"],
            "title": row["title"],
            "host": row["host"],
            "program": row.get("program", ""),
            "project": {"id": row.get("project_id", ""), "name": row.get("project", "")},
            "delivery": {"consumer": True},
            "withdraws": True,
        }
        if _inbox_of_name(self._source, row).startswith(NAME):
            entry["name"] = row["name"]
        else:
            entry["host_name"] = row["name"]
        run(self._target.agents.register(entry))
        run(self._target.agents.deregister(session_id, ""))
        self._introduced.add(session_id)

    def _drop_from_spool(self, session_id: str, event_id: str) -> None:
        """Only the first hub would tell the session that the original was cancelled."""
        with (
            contextlib.suppress(SpoolError),
            contextlib.closing(Spool.of(self._env, session_id)) as spool,
        ):
            if held := spool.find(event_id):
                held.state = MessageState.WITHDRAWN
                spool.save_states([held])


def _inbox_of_name(hub: HubApi, row: SessionRow) -> str:
    """Where the session's name leads, as written in its own project."""
    return run(hub.resolve({"address": row["name"], "source_session": row["session_id"]}))["inbox"]
