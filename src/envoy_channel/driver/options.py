"""How a Claude Code is started: the host's choices, as a command line and an environment."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from envoy_channel.driver import guard
from envoy_channel.driver.records import DEFAULT_WINDOW, Approver, HostTool
from envoy_channel.driver.sandbox import Sandbox

Effort: TypeAlias = Literal["low", "medium", "high", "xhigh", "max"]

MODELS = dict.fromkeys(("opus", "sonnet", "haiku"), DEFAULT_WINDOW)
"""The families that Claude Code offers, with the window to assume until a turn reports one."""

TOOL_SERVER = "host"
SHELL_TOOLS = ("Bash", "PowerShell", "Monitor")

# A second way to do what Claude Code does itself would only confuse the model.
_BUILT_IN = frozenset(
    ("bash", "read", "write", "edit", "grep", "find", "ls", "glob", "web_fetch", "web_search")
) | {"view_image"}

# These need Claude Code's own dialogs. Without them the model asks and plans in plain words.
_INTERACTIVE = ("AskUserQuestion", "EnterPlanMode", "ExitPlanMode")
# Work done in another worktree would miss the task's commit.
_LEAVES_WORKTREE = ("EnterWorktree", "ExitWorktree")

# These describe the session or the git command that started us, and would mislead the child.
_NOT_INHERITED = re.compile(
    r"CLAUDECODE|SANDBOX_RUNTIME|CLAUDE_(PID|ENV_FILE|PROJECT_DIR|PLUGIN_(ROOT|DATA))"
    r"|CLAUDE_CODE_(SESSION_ID|SESSION_ATTENDED|CHILD_SESSION|MESSAGING_.*)"
    r"|ENVOY_SESSION_ID|LEGION_(BOOT_TOKEN.*|CLAUDE_INBOX)"
    r"|GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|PREFIX)"
)


@dataclass(frozen=True, kw_only=True)
class Options:
    folder: str = field(default_factory=os.getcwd)
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    """The whole environment: where `claude` and our state are found, and what the child gets."""
    host: str = "claude-envoy"
    """The embedding program's name. Its skills are in `.<host>/skills` and show as `<host>:…`."""
    model: str | None = None
    effort: Effort | None = None
    instructions: str = ""
    """Added to Claude Code's system prompt."""
    tools: Sequence[HostTool] = ()
    approve: Approver | None = None
    """Answers the permission questions that `allow` does not. Without one the answer is no."""
    approval_seconds: float = 600.0
    allow: Sequence[str] = ()
    """Rules for what needs no approval, such as `Bash(pytest:*)` or `WebFetch`."""
    ask_for_shell: bool = False
    """Every shell command is a question, even one that Claude Code or its settings would allow."""
    ask_for_edits: bool = False
    trust: bool = False
    """Run the project's hooks and MCP servers, though Claude Code was never told to trust it."""
    checkout: str | None = None
    """The person's own copy, when `folder` is in a worktree. The editing tools keep out of it."""
    max_cost_usd: float | None = None

    @property
    def offered_tools(self) -> list[HostTool]:
        return [tool for tool in self.tools if tool.name not in _BUILT_IN]


def model_argument(model: str | None) -> str | None:
    """What `--model` gets for a host's name of a model. None leaves Claude Code's default."""
    catalogue, _, name = (model or "").rpartition("/")
    if catalogue in ("", "claude-code"):
        return name or None
    family = next((word for word in MODELS if word in name.lower()), None)
    return family if "claude" in f"{catalogue}/{name}".lower() else None


WIRE = ("--output-format=stream-json", "--input-format=stream-json", "--verbose")


def model_arguments(options: Options) -> list[str]:
    values = {
        "model": model_argument(options.model),
        "effort": options.effort,
        "max-budget-usd": options.max_cost_usd,
    }
    return [f"--{flag}={value}" for flag, value in values.items() if value is not None]


def session_arguments(
    options: Options, session_id: str, *, resume: bool, plugin: str | None, sandbox: Sandbox | None
) -> list[str]:
    permissions = {
        "ask": SHELL_TOOLS if options.ask_for_shell else (),
        "deny": [*guard.DENY_RULES, *_INTERACTIVE, *(_LEAVES_WORKTREE if options.checkout else ())],
    }
    settings: dict[str, object] = {"permissions": permissions}
    if sandbox:
        settings["sandbox"] = sandbox.settings()
    elif options.ask_for_shell:
        # In a sandbox that the person has turned on, a command would get past the ask rule.
        settings["sandbox"] = {"autoAllowBashIfSandboxed": False}
    arguments = [
        *WIRE,
        *model_arguments(options),
        "--replay-user-messages",
        "--permission-prompt-tool=stdio",
        f"--permission-mode={'default' if options.ask_for_edits else 'acceptEdits'}",
        # Deny and ask rules hold even when one of the person's hooks allows the call.
        f"--settings={json.dumps(settings)}",
        f"--{'resume' if resume else 'session-id'}={session_id}",
        f"--append-system-prompt={options.instructions}",
    ]
    if options.offered_tools:
        servers = {TOOL_SERVER: {"type": "sdk", "name": TOOL_SERVER}}
        arguments.append(f"--mcp-config={json.dumps({'mcpServers': servers})}")
    if plugin:
        arguments.append(f"--plugin-dir={plugin}")
    return arguments


def own_environment(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not _NOT_INHERITED.fullmatch(name)}


def child_environment(options: Options, identity: str) -> dict[str, str]:
    env = own_environment(options.env)
    return {
        "MCP_TOOL_TIMEOUT": "3600000",
        **env,
        **guard.push_blockers(env),
        "PWD": options.folder,
        "CLAUDE_CODE_ENTRYPOINT": options.host,
        # What its commands send or ask belongs to this conversation.
        "ENVOY_SESSION_ID": identity,
        # We are the Envoy session, so the plugin stands down if it is installed in there.
        "ENVOY_DRIVEN": "1",
    }
