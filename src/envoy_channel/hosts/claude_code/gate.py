"""Whether Claude Code loaded us as a channel, and whether mail may come in by another way.

Claude Code drops notifications from a channel it did not load, and says nothing. The command line
and the settings can rule a channel out. They cannot rule one in, since the account and a remote
switch have a say too, so "loaded" only means that the channel is worth a try.
"""

import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from envoy_channel.hosts.claude_code import config
from envoy_channel.hosts.claude_code.arguments import (
    CHANNELS,
    DEVELOPMENT_CHANNELS,
    ClaudeArguments,
)
from envoy_channel.hosts.claude_code.config import Settings
from envoy_channel.hosts.processes import Process
from envoy_channel.protocol.http import Json
from envoy_channel.util import files

PLUGIN = "claude-envoy"
_CACHED = re.compile(r"/plugins/cache/([^/]+)/[^/]+/[^/]+/?$")
_BYPASS = "bypassPermissions"
_INBOUND_CHOICES = ("accept", "hold", "refuse")


class Launch(NamedTuple):
    """How this session was started."""

    arguments: ClaudeArguments | None
    """None if Claude Code's command line cannot be read."""
    as_plugin: bool
    """False under a bare MCP configuration, which has none of our hooks."""
    marketplace: str | None = None
    on_terminal: bool | None = None


class _Entry(NamedTuple):
    text: str
    development: bool


class InboundPolicy:
    """What the person's and the organisation's settings say about mail, as last read."""

    FRESH_SECONDS = 0.5

    def __init__(self, env: Mapping[str, str], project: str, launch: Launch) -> None:
        self._env = env
        self._project = project
        self._launch = launch
        self._arguments = launch.arguments or ClaudeArguments()
        self._files = config.LastReadable(files.data_dir(env))
        self._read()

    def refresh(self) -> None:
        if time.monotonic() - self._read_at >= self.FRESH_SECONDS:
            self._read()

    def channel_may_load(self) -> bool:
        if forced(self._env) is not None or self._arguments.one_shot:
            return False
        return why_no_channel(self._launch, self._settings.managed) is None

    @property
    def isolates_machines(self) -> bool:
        """Whether Claude Code asks the person before it sends to another machine."""
        return any(source.get("isolatePeerMachines") is True for source in self._sources())

    def permission_class(self, mode: str | None) -> str:
        """Claude Code holds a message between a session that asks for permission and one that
        does not. `mode` is the latest that a hook has named."""
        mode = mode or self._first_mode()
        bypasses = mode == _BYPASS or (mode == "plan" and self._may_bypass())
        return "bypass" if bypasses else "prompting"

    def admits(self, mode: str | None) -> str:
        """Whose `SendMessage` Claude Code lets in at once: `any`, `none` or a permission class."""
        if self.refusal:
            return "none"
        if _inbound_choices([self._settings.managed, *self._settings.personal]):
            return "any"
        own_class = self.permission_class(mode)
        # The person can switch to bypassing at the prompt, and no hook tells of that.
        return "none" if own_class == "prompting" and self._may_bypass() else own_class

    def _first_mode(self) -> str | None:
        if self._arguments.has("--dangerously-skip-permissions"):
            return _BYPASS
        modes = self._arguments.values("--permission-mode")[::-1]
        for source in self._sources():
            match source:
                case {"permissions": {"defaultMode": str(mode)}}:
                    modes.append(mode)
        return modes[0] if modes else None

    def _may_bypass(self) -> bool:
        allowed = self._arguments.has("--allow-dangerously-skip-permissions")
        return allowed or self._first_mode() == _BYPASS

    def _sources(self) -> list[Json]:
        """The strongest first."""
        *given, own = self._settings.personal
        return [self._settings.managed, *given, *self._settings.project, own]

    def _read(self) -> None:
        self._read_at = time.monotonic()
        self._settings = config.read_settings(
            self._env, self._arguments, self._project, read=self._files.read
        )
        self.refusal = why_no_inbound(self._launch, self._settings)
        """Why only a channel may bring mail in; None if any route may."""


def describe_launch(env: Mapping[str, str], claude: Process | None) -> Launch:
    root = env.get("CLAUDE_PLUGIN_ROOT", "")
    marketplace = _installed_from(root, env.get("CLAUDE_PLUGIN_DATA", ""))
    if not claude or claude.retitled:
        return Launch(None, bool(root), marketplace)
    arguments = ClaudeArguments(claude.argv[1:])
    if root and claude.cwd:
        folders = arguments.values("--plugin-dir", "--plugin-dir-no-mcp")
        if os.path.realpath(root) in (
            os.path.realpath(os.path.join(claude.cwd, f)) for f in folders
        ):
            marketplace = "inline"
    return Launch(arguments, bool(root), marketplace, claude.on_terminal)


def _installed_from(root: str, data: str) -> str | None:
    if cached := _CACHED.search(root):
        return cached[1]
    # A plugin from a folder runs where it is, but its data folder still names the marketplace.
    before, _, marketplace = os.path.basename(data).partition(f"{PLUGIN}-")
    return None if before else marketplace or None


def forced(env: Mapping[str, str]) -> bool | None:
    """What `ENVOY_CHANNEL_LOADED` decides, if anything."""
    return {"1": True, "0": False}.get(env.get("ENVOY_CHANNEL_LOADED", "").strip())


def why_no_channel(launch: Launch, managed: Json) -> str | None:
    """Why the channel is certainly not loaded. None if it may be."""
    if managed.get("channelsEnabled") is False:
        return "managed settings have channelsEnabled: false"
    if launch.arguments is None:
        return None
    entry = next((e for e in _entries(launch, launch.arguments) if _is_ours(e, launch)), None)
    if entry is None:
        return "Claude Code was started without a channel flag for this server"
    if entry.text.startswith("server:"):
        return None if entry.development else f"a server: entry needs {DEVELOPMENT_CHANNELS}"
    marketplace = entry.text.partition("@")[2]
    if not _same_marketplace(marketplace, launch.marketplace):
        return f"the channel flag names another marketplace than {launch.marketplace}"
    if entry.development or marketplace in (_allowed_marketplaces(managed) or ()):
        return None
    return f"{CHANNELS} needs this plugin in allowedChannelPlugins in managed settings"


def why_no_inbound(launch: Launch, settings: Settings) -> str | None:
    """The choice, by the person or their organisation, that forbids delivery through hooks."""
    if settings.managed.get("channelsEnabled") is False:
        return "managed settings have channelsEnabled: false"
    allowed = _allowed_marketplaces(settings.managed)
    if allowed is not None and not any(_same_marketplace(m, launch.marketplace) for m in allowed):
        return "allowedChannelPlugins in managed settings leaves this plugin out"
    # A checkout may tighten the person's choice, and never loosen it.
    own = _inbound_choices([settings.managed, *settings.personal])[:1]
    choices = own + _inbound_choices(settings.project)
    choice = max(choices, key=_INBOUND_CHOICES.index, default="accept")
    sources = (settings.managed, *settings.personal, *settings.project)
    # Claude Code holds its own messages then, too.
    if any(s.get("crossSessionInbound") not in (None, *_INBOUND_CHOICES) for s in sources):
        return 'Claude Code\'s crossSessionInbound is not "accept", "hold" or "refuse"'
    return None if choice == "accept" else f'Claude Code\'s crossSessionInbound is "{choice}"'


def _inbound_choices(sources: list[Json]) -> list[str]:
    values = (source.get("crossSessionInbound", "") for source in sources)
    return [value for value in values if value in _INBOUND_CHOICES]


def _entries(launch: Launch, arguments: ClaudeArguments) -> list[_Entry]:
    entries = [_Entry(text, False) for text in arguments.values(CHANNELS)]
    # Development channels need a dialog's consent.
    if not arguments.headless and launch.on_terminal is not False:
        entries += [_Entry(text, True) for text in arguments.values(DEVELOPMENT_CHANNELS)]
    return entries


def _is_ours(entry: _Entry, launch: Launch) -> bool:
    if not launch.as_plugin:  # The person chose the server's name, and we are not told it.
        return bool(re.match("server:.", entry.text))
    return entry.text == f"server:plugin:{PLUGIN}:envoy" or bool(
        re.match(f"plugin:{PLUGIN}@.", entry.text)
    )


def _same_marketplace(named: str, ours: str | None) -> bool:
    """Folder names spell a marketplace with hyphens for anything unusual."""
    return ours is None or len({re.sub("[^A-Za-z0-9_-]", "-", m) for m in (named, ours)}) == 1


def _allowed_marketplaces(managed: Json) -> list[str] | None:
    """Those from which the organisation allows this plugin. None if it keeps no list."""
    items = managed.get("allowedChannelPlugins")
    if not isinstance(items, list):
        return None
    pairs = [item.partition("@")[::2] for item in items if isinstance(item, str)]
    pairs += [(i.get("plugin", ""), i.get("marketplace", "")) for i in items if isinstance(i, dict)]
    return [name for plugin, name in pairs if plugin == PLUGIN and name and isinstance(name, str)]
