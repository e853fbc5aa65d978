"""Keeps an Envoy session in step with the Claude Code that it belongs to."""

import contextlib
import logging
import signal
import time
from collections.abc import Sequence

import anyio
import anyio.to_thread
from anyio.abc import TaskStatus

from envoy_channel.cards.framing import defuse
from envoy_channel.dispatch.state import SessionFolder
from envoy_channel.hosts.claude_code.hook_folder import HookInput
from envoy_channel.hosts.claude_code.identity import Identity
from envoy_channel.hosts.claude_code.routes.handovers import PendingHandovers
from envoy_channel.hosts.claude_code.warning import Outage, SessionWarning
from envoy_channel.session.profile import Presence
from envoy_channel.session.session import Session
from envoy_channel.settings import dispatch as dispatch_settings
from envoy_channel.settings.outcomes import Off
from envoy_channel.util import files, jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag, background

log = logging.getLogger(__name__)

RESTING_SECONDS = 1.0
"""Hooks signal the server, but the transcript and Claude Code's status must be polled."""


class SessionWatcher:
    """Tells the session of each change of id, name, folder and presence, and the person of outages.

    It paces a route's loop too: `follow`, do what is due, `report`, `wait`.
    """

    def __init__(self, identity: Identity, session: Session) -> None:
        self.identity = identity
        self.session = session
        self.handovers = PendingHandovers(identity, session.mailbox)
        self.outage: str | None = None
        """Why no mail has been coming in for some seconds, unless by the person's choice."""
        self._changed = Flag()
        self._outage_timer = Outage()
        self._warning = SessionWarning(identity.folder.path)
        self._tells_dispatch = False
        self._told_dispatch = ("", "")
        self._introduced = ("", "")
        """The conversation and the name that its model was last told."""

    async def run(self, task_status: TaskStatus[None]) -> None:
        """Listen for what ends a `wait` early."""
        # Ctrl-Z stops Claude Code's whole process group. The server runs on, to tell senders.
        with anyio.open_signal_receiver(signal.SIGURG, signal.SIGTSTP, signal.SIGCONT) as signals:
            with contextlib.suppress(OSError):  # The poll finds the same, a little later.
                self.identity.folder.ask_for_signals()
            async with background() as tasks:
                tasks.start_soon(self._tidy)
                tasks.start_soon(self._look_once_named)
                task_status.started()
                async for _ in signals:
                    self.look_again()

    def look_again(self) -> None:
        self._changed.set()

    async def _look_once_named(self) -> None:
        """The first prompt can come before the next poll, and should bring the session's name."""
        await self.session.wait_registered()
        self.look_again()

    async def wait(self, seconds: float = RESTING_SECONDS) -> None:
        with anyio.move_on_after(seconds):
            await self._changed.wait()
        self._changed.clear()

    async def follow(self) -> None:
        """Take in what the hooks and Claude Code have written."""
        await self._apply(self.identity.refresh())

    async def hear(self, heard: HookInput) -> bool:
        """Take in a hook's input. False unless it is about the present, main conversation."""
        news = self.identity.refresh()
        # A subagent's hooks carry its parent's session id.
        ours = not heard.agent_id and self.identity.hear(heard)
        await self._apply([*news, heard] if ours else news)
        self.look_again()
        return ours

    def mend_folder(self) -> bool:
        """Make the hook folder again if somebody has deleted it, and say whether that was done."""
        if self.identity.folder.is_intact():
            return False
        try:
            self.identity.folder.restore()
        except OSError:  # The next poll tries again.
            return False
        return True

    def introduction(self) -> str:
        """The line that tells the model its name, if it is due. The caller must pass it on."""
        due = self.identity.folder.lower_flag("name")
        return f"{_own_name(self._introduced[1])}\n" if due and self._introduced[1] else ""

    def report(self, presence: Presence) -> None:
        """Pass on a route's presence, with what holds on every route."""
        if self.identity.suspended:
            note = "Claude Code is suspended, as by Ctrl-Z, until `fg` in its terminal"
            presence = presence._replace(activity="suspended", wakeable=False, note=note)
        session = self.session
        session.set_presence(presence._replace(resumable=self.identity.resumable()))
        chosen = presence.refused or (session.off and not session.off_by_mistake)
        problem = None if chosen else session.problem
        self.outage = self._outage_timer.lasting(problem, time.monotonic())
        self._warning.show(self.outage)

    async def _apply(self, news: Sequence[HookInput]) -> None:
        identity = self.identity
        session = self.session
        if any(heard.from_person for heard in news):
            session.mailbox.person_spoke()
        if identity.session_id != session.id:
            await self.handovers.settle()  # After /resume the mailbox forgets what is out.
            await session.switch(identity.session_id, cleared=identity.cleared)
        session.set_title(identity.title, given=identity.named, host_name=identity.status.own_name)
        session.set_folder(identity.cwd)
        self._tell_dispatch(session.id, identity.title)
        if any(heard.source == "compact" for heard in news):
            self._introduced = ("", "")
        if session.name and self._introduced != (identity.conversation, session.name):
            self._introduce(session.name)

    def _introduce(self, name: str) -> None:
        """Leave the line for the next prompt's hook, which then needs no Python."""
        line = jsontext.compact_ascii(_own_name(name))
        with contextlib.suppress(OSError):  # The next poll tries again.
            files.replace_file(self.identity.folder.file("name"), line.encode())
            self._introduced = (self.identity.conversation, name)

    def _tell_dispatch(self, session_id: str, title: str) -> None:
        """The `dispatch` command reads the session's title from a file."""
        if not self._tells_dispatch or self._told_dispatch == (session_id, title):
            return
        self._told_dispatch = (session_id, title)
        try:
            SessionFolder(self.identity.env, session_id).set_title(title)
        except (EnvoyError, OSError) as error:
            log.warning("could not give the session's title to dispatch: %s", error)

    async def _tidy(self) -> None:
        identity = self.identity
        if not identity.pinned:
            found = dispatch_settings.resolve(identity.env, identity.project, run_commands=False)
            self._tells_dispatch = not isinstance(found, Off) or bool(found.awaiting_token)
            self.look_again()
        await anyio.to_thread.run_sync(identity.prune, abandon_on_cancel=True)


def _own_name(name: str) -> str:
    return defuse(f"Your Envoy name is {name}.")
