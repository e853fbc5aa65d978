"""`legion_phase_hook`: how Claude Code's hooks tell the reminder about turns."""

from envoy_channel.hosts.legion.log import log
from envoy_channel.hosts.legion.reminder import Reminder
from envoy_channel.hosts.legion.stall import Input
from envoy_channel.protocol.http import Json

EVENTS = ("Stop", "StopFailure", "PostToolUse", "PostToolUseFailure", "UserPromptSubmit")
_TEXTS = ("lastAssistantMessage", "stopHookActive", "toolName", "agentId", "prompt")

DESCRIPTION = (
    "This tool is for Claude Code's hooks, which call it on their own. Do not call it. To finish "
    "a phase, use the legion tool."
)
SCHEMA: Json = {
    "type": "object",
    "properties": {
        "event": {"type": "string", "enum": list(EVENTS)},
        **{name: {"type": "string"} for name in _TEXTS},
    },
    "required": ["event"],
    "additionalProperties": False,
}


async def answer(given: Json, reminder: Reminder | None) -> Json:
    """The hook's output. By then the state file holds whatever the event changed."""
    event = given.get("event")
    texts = {name: value for name, value in given.items() if name != "event"}
    if event not in EVENTS or not all(k in _TEXTS and isinstance(v, str) for k, v in texts.items()):
        return {"error": DESCRIPTION}
    if reminder is None:
        return {}
    if event == "UserPromptSubmit":
        reminder.prompt_submitted(texts.get("prompt", ""))
    elif event in ("Stop", "StopFailure"):
        log.debug("%s with stop_hook_active %r", event, texts.get("stopHookActive"))
        message = texts.get("lastAssistantMessage", "")
        if reason := await reminder.turn_ended(message, failed=event == "StopFailure"):
            return {"decision": "block", "reason": reason}
    elif not texts.get("agentId"):  # A subagent's calls are no sign that the worker is at work.
        reminder.apply(Input.TOOL_CALL)
    return {}
