"""Tells a session, and each of its subagents, how work goes through Dispatch."""

import os

from envoy_channel.hosts.claude_code.hooks.event import HookEvent, print_context
from envoy_channel.settings import dispatch
from envoy_channel.settings.outcomes import DispatchServer, Off
from envoy_channel.util.errors import EnvoyError

# On resume Claude Code skips context that it has seen, so the text may not vary.
INTRODUCTION = "This session uses Dispatch. Follow the skill below; it is already loaded."


def main(argv: list[str]) -> int:
    event = HookEvent.read()
    name = event.require("hook_event_name")
    found = dispatch.resolve(event.env, event.project, run_commands=False)
    # It makes no request, so no subagent waits for the token's command on its account.
    if isinstance(found, DispatchServer) or (isinstance(found, Off) and found.awaiting_token):
        skill = f"<dispatch-first-skill>\n{INTRODUCTION}\n\n{_skill()}\n</dispatch-first-skill>"
        print_context(name, skill)
    return 0


def _skill() -> str:
    root = os.environ.get("CLAUDE_PLUGIN_ROOT", "")
    if not root.strip():
        raise EnvoyError("CLAUDE_PLUGIN_ROOT is not set, so the dispatch-first skill is not found")
    path = os.path.join(root, "skills", "dispatch-first", "SKILL.md")
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read()
    except OSError as error:
        raise EnvoyError(f"cannot read {path}: {error.strerror}") from error
    return (text.split("\n---\n", 1)[-1] if text.startswith("---\n") else text).strip()
