"""The two tools that only a phase worker has."""

from collections.abc import Awaitable, Callable

from envoy_channel.hosts.legion import arguments, phase_hook
from envoy_channel.mcp_server.tools.tool import RawArguments, Tool
from envoy_channel.protocol.http import Json

Handler = Callable[[Json], Awaitable[Json]]

_DESCRIPTION = """\
Read and finish your phase of a Legion issue. Choose an `op` and give only its fields.
- read_record (issue?): the daemon's record of an issue, with its phase.
- handoff_complete (summary, verdict?, ready?): finish your phase. To finish planning, \
implementing, testing or reviewing, first write the handoff with `dispatch handoff-write`; an \
implementer must also have pushed the `head` that it names. The call waits out a restart of the \
daemon.
- request_backward_move (to, reason, issue?): send the issue back to an earlier phase, which ends \
yours. An architect must name the issue.
- ready_for_update (round): answer the daemon's notice of an update, after pushing your work. Your \
pod may then be replaced.
The daemon advances the phases; this tool starts no workers. To ask another role something, use \
mcp__legion__envoy_publish."""


def definitions(call_op: Handler, answer_hook: Handler) -> list[Tool[RawArguments]]:
    return [
        _tool("legion", _DESCRIPTION, arguments.SCHEMA, call_op),
        _tool("legion_phase_hook", phase_hook.DESCRIPTION, phase_hook.SCHEMA, answer_hook),
    ]


def _tool(name: str, description: str, schema: Json, handler: Handler) -> Tool[RawArguments]:
    return Tool(
        name,
        description,
        RawArguments,
        lambda _, given: handler(given.model_extra or {}),
        schema=schema,
    )
