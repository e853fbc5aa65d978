"""Claude Code's own `SendMessage` and `ListAgents`, carried by Envoy wherever it knows the name.

Whenever there is doubt, the call is left to Claude Code, which then delivers, holds or refuses it
as it always has. That is also why the look-up is a call of its own: one that a frozen hub never
answers can be given up, while a send may have been stored.
"""

import anyio

from envoy_channel.cards import notices
from envoy_channel.cards.framing import defuse
from envoy_channel.hosts import titles
from envoy_channel.hosts.claude_code.gate import InboundPolicy
from envoy_channel.hosts.claude_code.mod.wire import ModEvent, Orders
from envoy_channel.hosts.claude_code.watcher import SessionWatcher
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.protocol.records import ResolveRequest, SessionRow
from envoy_channel.util.errors import EnvoyError

HUB_SECONDS = 5.0
"""How long a look-up may hold up the tool. A local hub that has died restarts within it."""
MOST_LISTED = 20
NOT_DURABLE = (
    "Envoy could not store this message, so it is not durable: it has no receipt, and only a "
    "running Claude Code session can get it."
)
_RESERVED = ("main", "team-lead", "*")
"""Names that mean something within a session or its team."""


class NativeMessaging:
    """Answers the mod's questions about those two tools. It keeps no state."""

    def __init__(self, watcher: SessionWatcher, policy: InboundPolicy) -> None:
        self._identity = watcher.identity
        self._session = watcher.session
        self._policy = policy

    async def send(self, event: ModEvent) -> Orders:
        """With a `result`, Envoy has taken the message, and Claude Code must not send it too."""
        in_team = self._identity.arguments.has("--team-name", "--agent-id")
        if in_team or event.to in _RESERVED or event.to in event.agents:
            return {}
        try:
            with anyio.fail_after(HUB_SECONDS):
                ours = await self._is_ours(event.to, event.peers)
        except (EnvoyError, TimeoutError):
            return {} if self._session.off else {"remark": NOT_DURABLE}
        if ours is None:
            return {"peers": True}
        return await self._store(event.to, event.text) if ours else {}

    async def list_others(self, event: ModEvent) -> Orders:
        try:
            with anyio.fail_after(HUB_SECONDS):
                rows = await self._rows()
        except (EnvoyError, TimeoutError):
            return {}
        listed = event.peers or []
        others = [
            row
            for row in rows
            if row.get("name") and row["session_id"] != self._session.id
            if not (self._runs_here(row) and row["name"] in listed)
        ]
        others = one_for_each_name(others)
        if not others:
            return {}
        lines = [f"  {describe_row(row)}" for row in others[:MOST_LISTED]]
        if len(others) > MOST_LISTED:
            lines.append(f"  and {len(others) - MOST_LISTED} more, which envoy_sessions lists")
        heading = (
            "Envoy also reaches these, by SendMessage or envoy_send. Mail to a closed one waits."
        )
        return {"remark": defuse("\n".join([heading, *lines]))}

    async def _is_ours(self, address: str, peers: list[str] | None) -> bool | None:
        """None if that depends on `peers`, the names that Claude Code itself can reach."""
        row = await self._recipient(address)
        if row is None:
            return False
        if self._runs_here(row) and _is_named(row, address):
            return True
        return None if peers is None else not await self._is_outsider(address, peers)

    async def _store(self, address: str, text: str) -> Orders:
        try:
            sent = await self._session.send(address, text)
        except EnvoyError as error:
            if isinstance(error, HubError) and error.uncertain:  # A second way could repeat it.
                return {"result": defuse(f"Sent through Envoy, but {error}")}
            return {"remark": NOT_DURABLE}
        stored = f"Stored by Envoy as {sent.get('event_id')} for {notices.outcome(sent)}"
        return {"result": defuse(stored)}

    async def _recipient(self, address: str) -> SessionRow | None:
        """The session that `address` leads to, if Claude Code would let this one write to it."""
        question = ResolveRequest(address=address, source="agent", source_session=self._session.id)
        try:
            found = await self._session.link.call(lambda hub: hub.resolve(question))
        except HubError as error:
            if error.refused:  # The name is unknown or ambiguous, or this listener has no names.
                return None
            raise
        row = found.get("session")
        if row is None or row["session_id"] == self._session.id:
            return None
        self._policy.refresh()
        if self._policy.isolates_machines and row.get("host") != self._session.profile.machine:
            return None
        if "peers" not in row and row.get("route") in ("hooks", "channel", "off"):
            return None  # A Claude Code that does not say whom it admits, as with release 1.0.0.
        # No other host holds a message back.
        own_class = self._policy.permission_class(self._identity.permission_mode)
        return row if row.get("peers", "any") in ("any", own_class) else None

    async def _is_outsider(self, name: str, peers: list[str]) -> bool:
        """Whether Claude Code reaches a session of that name which Envoy does not know."""
        if name.casefold() not in map(str.casefold, peers):
            return False
        return not any(self._runs_here(row) and _is_named(row, name) for row in await self._rows())

    async def _rows(self) -> list[SessionRow]:
        return await self._session.link.call(lambda hub: hub.sessions(include="stopped"))

    def _runs_here(self, row: SessionRow) -> bool:
        """Whether it is a Claude Code that is running on this machine."""
        here = row.get("host") == self._session.profile.machine
        return here and "peers" in row and row.get("activity") != "stopped"


def one_for_each_name(rows: list[SessionRow]) -> list[SessionRow]:
    """Running sessions first. A closed one is left out if a later session has its name."""
    kept: dict[str, SessionRow] = {}
    for row in sorted(rows, key=lambda row: row.get("activity") == "stopped"):
        kept.setdefault(address_of(row).casefold(), row)
    return list(kept.values())


def address_of(row: SessionRow) -> str:
    if "name" not in row:
        return row["session_id"]
    member = f"{row['member']}:" if row.get("member") else ""
    project = f"@{row['project']}" if row.get("project") else ""
    return member + row["name"] + project


def describe_row(row: SessionRow) -> str:
    activity = row.get("activity", "running")
    parts = [address_of(row), "closed" if activity == "stopped" else activity]
    if pending := row.get("pending"):
        parts.append(f"{pending} pending")
    return titles.excerpt(" · ".join(parts), 200)


def _is_named(row: SessionRow, name: str) -> bool:
    return row.get("name", "").casefold() == name.casefold()
