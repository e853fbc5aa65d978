"""What each op of the `legion` tool takes. A call is checked here before any request is made."""

from typing import NamedTuple

from envoy_channel.hosts.legion.claim import PHASES, Claim
from envoy_channel.protocol.http import Json
from envoy_channel.util.errors import EnvoyError


class Takes(NamedTuple):
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()


OPS = {
    "read_record": Takes((), ("issue",)),
    "handoff_complete": Takes(("summary",), ("verdict", "ready")),
    "request_backward_move": Takes(("to", "reason"), ("issue",)),
    "ready_for_update": Takes(("round",)),
}
FIELDS: dict[str, Json] = {
    "issue": {
        "type": "string",
        "description": "read_record, request_backward_move: an issue's key. Default: your own.",
    },
    "summary": {"type": "string", "description": "handoff_complete: what this phase produced."},
    "verdict": {
        "type": "string",
        "enum": ["pass", "pending", "fail"],
        "description": "handoff_complete: your verdict, where the phase has one. "
        "Only a production check can be pending.",
    },
    "ready": {"type": "boolean", "description": "handoff_complete: the work is ready to merge."},
    "to": {
        "type": "string",
        "enum": list(PHASES),
        "description": "request_backward_move: the phase to go back to.",
    },
    "reason": {"type": "string", "description": "request_backward_move: why."},
    "round": {
        "type": "string",
        "description": "ready_for_update: the round that the daemon's notice named.",
    },
}
# Flat, because the model's API takes no alternatives at the top of a schema.
SCHEMA: Json = {
    "type": "object",
    "properties": {"op": {"type": "string", "enum": list(OPS)}, **FIELDS},
    "required": ["op"],
    "additionalProperties": False,
}


def check(arguments: Json, claim: Claim) -> None:
    """Raise one error that lists all that is wrong with the call."""
    op = arguments.get("op")
    if not isinstance(op, str) or op not in OPS:
        raise EnvoyError(f"op is one of {', '.join(OPS)}")
    takes = OPS[op]
    known = (*takes.required, *takes.optional)
    problems = [
        f'{op} does not accept field "{name}"' for name in arguments if name not in ("op", *known)
    ]
    for name in known:
        if name in takes.required and _blank(arguments.get(name)):
            problems.append(f"{op} requires {name}")
        elif name in arguments and (problem := _misfit(op, name, arguments[name])):
            problems.append(problem)
    if refusal := "; ".join(problems) or _overreach(op, arguments, claim):
        raise EnvoyError(refusal)


def _blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _misfit(op: str, name: str, value: object) -> str | None:
    field = FIELDS[name]
    if "enum" in field:
        return None if value in field["enum"] else f"{name} is one of {', '.join(field['enum'])}"
    if field["type"] == "boolean":
        return None if isinstance(value, bool) else f"{name} is true or false"
    if not isinstance(value, str):
        return f"{name} is a string"
    return f"{op} requires {name} to be left out or not blank" if _blank(value) else None


def _overreach(op: str, arguments: Json, claim: Claim) -> str | None:
    if op == "handoff_complete" and claim.is_architect and claim.issue == claim.tree:
        return "a root architect has no phase to finish with handoff_complete"
    if op != "request_backward_move":
        return None
    if claim.is_architect:
        return None if "issue" in arguments else f"{op} requires issue from an architect"
    if arguments.get("issue", claim.issue) != claim.issue:
        return f"the {claim.role} can move only its own issue, {claim.issue}"
    return None
