"""Claude Code's tool calls, as records that any other model can read."""

from collections.abc import Mapping
from typing import Any

from envoy_channel.driver.records import OWN, Step
from envoy_channel.util.text import head, one_line

HEAD_BYTES = 12 * 1024
TAIL_BYTES = 4 * 1024

# Claude Code's tool: our name for it, and the arguments that are kept.
_UNIFORM = {
    "Bash": ("bash", ("command",)),
    "Read": ("read", ("path", "offset", "limit")),
    "Write": ("write", ("path", "content")),
    "Edit": ("edit", ("path", "edits")),
    "MultiEdit": ("edit", ("path", "edits")),
    "Grep": ("grep", ("pattern", "path", "glob")),
    "Glob": ("find", ("pattern", "path")),
    "LS": ("ls", ("path",)),
    "WebFetch": ("web_fetch", ("url",)),
    "WebSearch": ("web_search", ("query",)),
}
UNIFORM_NAMES = frozenset(name for name, _ in _UNIFORM.values())
_MAIN_ARGUMENTS = (
    "command",
    "file_path",
    "notebook_path",
    "pattern",
    "path",
    "url",
    "query",
    "host",
)


def main_argument(arguments: Mapping[str, Any]) -> str:
    found = next((arguments[key] for key in _MAIN_ARGUMENTS if arguments.get(key)), "")
    return head(one_line(str(found)[:1000]), 120)


def record(
    call_id: str, tool: str, given: Mapping[str, Any], output: str, took_ms: int, is_error: bool
) -> Step:
    """A tool with no uniform name keeps its own name and arguments."""
    name = tool
    arguments = dict(given)
    if tool in _UNIFORM:
        name, kept = _UNIFORM[tool]
        arguments.setdefault("path", given.get("file_path"))
        if name == "edit":
            edits = given.get("edits")
            arguments["edits"] = [
                {"oldText": edit.get("old_string", ""), "newText": edit.get("new_string", "")}
                for edit in (edits if isinstance(edits, list) else [given])
                if isinstance(edit, Mapping)
            ]
        arguments = {key: arguments[key] for key in kept if arguments.get(key) is not None}
    return Step(OWN + call_id, name, arguments, shorten(output), took_ms, is_error)


def shorten(output: str) -> str:
    """Both ends of a long output: a command's verdict is usually at its end."""
    data = output.encode(errors="replace")
    if len(data) <= HEAD_BYTES + TAIL_BYTES:
        return output
    start = data[:HEAD_BYTES].decode(errors="ignore")
    end = data[-TAIL_BYTES:].decode(errors="ignore")
    dropped = len(data) - len(start.encode()) - len(end.encode())
    return f"{start}\n[{dropped} bytes left out]\n{end}"
