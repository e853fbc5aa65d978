"""What a session says about itself."""

import math
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import anyio.to_thread

from envoy_channel import __version__
from envoy_channel.protocol import projects, records
from envoy_channel.settings import dispatch
from envoy_channel.settings.outcomes import DispatchServer, Local, Off

PLUGIN = "claude-envoy-py"
HEARTBEAT_MS = 90_000


class Presence(NamedTuple):
    """How mail reaches the model just now."""

    route: str = "none"
    capabilities: tuple[str, ...] = ()
    """The delivery modes that the route can honour: `aside`, `steer`."""
    wakeable: bool = False
    activity: Literal["idle", "busy", "dialog", "suspended"] | None = None
    note: str | None = None
    """Why mail is not reaching the model, or what else status should say."""
    refused: bool = False
    """The person or their organisation turned inbound messages off, so `envoy_read` is off too."""
    resumable: bool = True
    """False while the host has stored nothing that it could open again."""
    peers: str | None = None
    """Whose `SendMessage` Claude Code would let in. Other hosts have no such rule."""
    tasks: tuple[str, ...] = ()
    """What a seat's workers are on."""

    def report(self, held: int) -> records.PresenceReport:
        report = records.PresenceReport(route=self.route, wakeable=self.wakeable, held=held)
        if not self.resumable:
            report["resumable"] = False
        if self.activity:
            report["activity"] = self.activity
        if self.note:
            report["note"] = self.note
        if self.peers:
            report["peers"] = self.peers
        if self.tasks:
            report["tasks"] = list(self.tasks)
        return report


@dataclass
class Profile:
    """Who and where the session is. Only `Session` changes it."""

    env: Mapping[str, str]
    title: str
    directory: str
    """Where it started, which decides its project and its settings."""
    data_dir: str
    name: str = ""
    """The one that a person gave it."""
    host_name: str = ""
    """The one that the host made up."""
    folder: str = ""
    """Where it is working now, if it has moved."""
    branch: str = ""
    program: str = "claude-code"
    """The agent program that it runs in."""
    presence: Presence = field(default_factory=Presence)
    instance_id: str = field(default_factory=lambda: os.urandom(16).hex())

    @property
    def machine(self) -> str:
        return self.env.get("ENVOY_MACHINE_ID") or socket.gethostname()

    @property
    def heartbeat_seconds(self) -> float:
        try:
            milliseconds = float(self.env.get("ENVOY_HEARTBEAT_MS", ""))
        except ValueError:
            milliseconds = math.nan
        if not 0 < milliseconds < math.inf:
            milliseconds = HEARTBEAT_MS
        return min(max(milliseconds, 25), 2**31 - 1) / 1000

    @property
    def has_changed_branch(self) -> bool:
        """Since it last registered."""
        return self._branch_now() != self.branch

    def _branch_now(self) -> str:
        return projects.checkout_of(self.folder or self.directory).branch

    async def dispatch_server(self) -> DispatchServer | Local | Off:
        """Read afresh, and in a thread, as it may run a `!command`."""
        return await anyio.to_thread.run_sync(
            dispatch.resolve, self.env, self.directory, abandon_on_cancel=True
        )

    def registration(self, session_id: str, topics: list[str]) -> records.RegisterRequest:
        self.branch = self._branch_now()
        return {
            "session_id": session_id,
            "dir": self.folder or self.directory,
            "topics": topics,
            "port": 0,
            "title": self.title,
            "capabilities": list(self.presence.capabilities),
            "driving": False,
            "self_subscribed": True,
            "client_instance_id": self.instance_id,
            "host": self.machine,
            "plugin": PLUGIN,
            "plugin_version": __version__,
            # Legion's listener ignores the rest.
            "name": self.name,
            "host_name": self.host_name,
            "project": projects.checkout_of(self.directory).project,
            "clone": projects.clone_mark(self.directory),
            "branch": self.branch,
            "program": self.program,
            "withdraws": True,
        }
