"""Which session a server belongs to, as /clear, /resume and /rename change it.

The server's environment names the session only as it was at the spawn. The hooks know better, so
they write to a folder named after Claude Code's pid, and the server reads it.
"""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterable, Mapping

from envoy_channel.hosts import processes, titles
from envoy_channel.hosts.claude_code import gate, hook_folder, transcript
from envoy_channel.hosts.claude_code.arguments import ClaudeArguments
from envoy_channel.hosts.claude_code.hook_folder import HookFolder, HookInput
from envoy_channel.hosts.claude_code.status import Status, StatusFile
from envoy_channel.hosts.processes import Process
from envoy_channel.util import pids

_NAMES_KEPT = 30 * 86_400
_REOPENED = ("resume", "fork", "compact")
_LAUNCHERS = 8
"""How many programs may stand between Claude Code and its server."""


class Identity:
    """All that is known of one Claude Code: its process, its conversation and its name.

    Only `refresh` and `hear` change it. Creating one may block for a few seconds, on tmux.
    """

    def __init__(self, env: Mapping[str, str], project: str, data_dir: str) -> None:
        self.env = env
        self.project = project
        self._data_dir = data_dir
        self.claude = self._find_claude()
        self.launch = gate.describe_launch(env, self.claude)
        self.arguments = self.launch.arguments or ClaudeArguments()
        self.folder, self._status_file = self._files_of(
            self.claude or processes.describe(os.getppid()) or Process(os.getppid(), 0, 0.0, ())
        )
        self.pinned = self._pinned_id()
        self.conversation = env.get("CLAUDE_CODE_SESSION_ID", "").strip()
        """Claude Code's own id for the session."""
        self.cleared = False
        """Whether the conversation began with /clear."""
        self.transcript_path: str | None = None
        self.status = Status()
        self.started = False
        """The SessionStart hook has run, so Claude Code watches our bells."""
        self.has_hooks = False
        self.suspended = False
        self.cwd = project
        """The folder that the session is in now."""
        self.permission_mode: str | None = None
        """As the mod last told it, or else as of the latest prompt or tool call."""
        self.typed_ahead = False
        """The latest prompt was typed during a turn, whose id it then bears."""
        self._prompt_id = ""
        self.begun = False
        """The conversation has had a prompt."""
        self._place = titles.place_name(env, project)
        self._names = titles.GivenNames(data_dir)
        self._given = self._names.get(self.conversation)
        self.refresh()
        # This server may be a later one, in a conversation that is under way.
        self.begun |= bool(self.transcript_path and os.path.exists(self.transcript_path))

    @property
    def session_id(self) -> str:
        return self.pinned or self.conversation

    @property
    def title(self) -> str:
        return titles.choose(self.env, self._given, self._place, self.session_id)

    @property
    def named(self) -> bool:
        """Whether a person chose the title."""
        return bool(titles.clean(self.env.get("ENVOY_SESSION_TITLE")) or titles.clean(self._given))

    @property
    def certain(self) -> bool:
        """False while the id may be one that Claude Code made up before it reopened another."""
        if self.pinned or self.has_hooks or not (self.claude and self.launch.as_plugin):
            return True
        arguments = self.launch.arguments
        if arguments and not arguments.reopens:
            return True
        forks = arguments and arguments.has("--fork-session")
        return not forks and bool(transcript.find(self.env, self.conversation))

    def claude_lives(self) -> bool:
        """Behind a launcher that did not exec, the server's parent outlives Claude Code."""
        return self.claude is None or pids.is_alive(self.claude.pid)

    def resumable(self) -> bool:
        """Whether `claude --resume` would find the conversation, which its first prompt creates."""
        if self.arguments.has("--no-session-persistence"):
            return False
        # With no hooks to go by, the hint that usually works is the better one.
        return self.begun or not self.has_hooks or self.arguments.one_shot

    def refresh(self) -> list[HookInput]:
        """Take in what the hooks and Claude Code have written. Returns the hooks' part."""
        news = [heard for heard in self.folder.news() if self.hear(heard)]
        process = self.claude and processes.describe(self.claude.pid)
        self.suspended = bool(process and process.stopped)
        before = self.status
        self.status = self._status_file.read()
        if not self.has_hooks and self.status.session_id:
            self._enter(self.status.session_id, cleared=False)
        if self.status.name and self.status.name != before.name:
            self._name(self.status.name)
        return news

    def hear(self, heard: HookInput) -> bool:
        """Take in a hook's input. False if it is about a conversation that has been left."""
        if heard.event == "SessionStart" or not self.started:
            self._enter(heard.session_id, cleared=heard.source == "clear")
        if heard.session_id != self.conversation:
            return False
        self.started |= heard.event == "SessionStart"
        self.has_hooks = True
        self.begun |= heard.event == "UserPromptSubmit" or heard.source in _REOPENED
        self.transcript_path = heard.transcript_path or self.transcript_path
        if heard.event in ("SessionStart", "UserPromptSubmit"):
            renamed = self.status.name and heard.session_title == self.status.own_name
            self._name(self.status.name if renamed else heard.session_title)
        if heard.event == "UserPromptSubmit":
            self.typed_ahead = bool(heard.prompt_id) and heard.prompt_id == self._prompt_id
        self.cwd = heard.new_cwd or heard.cwd or self.cwd
        self.mode_is(heard.permission_mode)
        self._prompt_id = heard.prompt_id or self._prompt_id
        return True

    def mode_is(self, mode: str) -> None:
        self.permission_mode = mode or self.permission_mode

    def turn_started(self) -> None:
        self.begun = True

    def prune(self) -> None:
        hook_folder.prune(self._data_dir)
        with contextlib.suppress(OSError):
            self._names.prune(time.time() - _NAMES_KEPT)

    def _enter(self, conversation: str, *, cleared: bool) -> None:
        if conversation and conversation != self.conversation:
            self.conversation = conversation
            self.cleared = cleared
            self.transcript_path = None
            self.begun = False
            self._given = self._names.get(conversation)

    def _name(self, given: str | None) -> None:
        if given != self._given:
            self._given = given
            with contextlib.suppress(OSError):  # The name still holds for this run.
                self._names.put(self.conversation, given)

    def _files_of(self, process: Process) -> tuple[HookFolder, StatusFile]:
        # Pids are reused, in a container at every start.
        not_before = process.started - 0.05
        return (
            HookFolder(self._data_dir, process.pid, not_before),
            StatusFile(self.env, process.pid, not_before),
        )

    def _find_claude(self) -> Process | None:
        def has_session(process: Process) -> bool:
            folder, status = self._files_of(process)
            return bool(folder.news() or status.read().session_id)

        if gate.forced(self.env) and not self.env.get("CLAUDE_PLUGIN_ROOT"):
            return None  # Nothing needs it, and the client may be any program.
        return find_claude(processes.ancestors(), self.env.get("CLAUDE_PID"), has_session)

    def _pinned_id(self) -> str:
        """`ENVOY_SESSION_ID`, unless it was inherited from the session that started this one."""
        pinned = self.env.get("ENVOY_SESSION_ID", "").strip()
        outer = self.env.get("CLAUDE_PID", "")
        if not (pinned and self.claude):
            return pinned
        others = {p.pid: p for p in processes.ancestors()}
        if outer.isdecimal() and (detached := processes.describe(int(outer))):
            others[detached.pid] = detached
        others.pop(self.claude.pid, None)
        inherited = any(self._files_of(p)[0].pinned_id() == pinned for p in others.values())
        return "" if inherited else pinned


def _named_claude(process: Process) -> bool:
    """Whether the command line is one of those that Claude Code's installers produce."""
    program = process.argv[0]
    if os.path.basename(program).startswith("node") and process.argv[1:]:
        program = process.argv[1]
    return os.path.basename(program) == "claude" or any(
        part in program for part in ("/claude/versions/", "/@anthropic-ai/claude-code/")
    )


def find_claude(
    above: Iterable[Process], outer_pid: str | None, has_session: Callable[[Process], bool]
) -> Process | None:
    """The Claude Code that started this server, past any launcher that did not `exec`.

    Claude Code gives `CLAUDE_PID` to commands and not to servers. A server that has it, as
    `outer_pid`, belongs to a session started from inside another, and must stop short of that one.
    """
    for steps, process in enumerate(itertools.islice(above, _LAUNCHERS)):
        if steps and str(process.pid) == outer_pid:
            break
        if _named_claude(process) or has_session(process):
            return process
    return None
