"""Rewrites the front matter of one of Legion's agents for Claude Code.

It works on lines, so every key it does not know keeps its exact spelling. Legion's files are not
all strict YAML: a description may hold a bare colon.
"""

import re

import yaml

from envoy_channel.util.errors import EnvoyError

_TOOLS = {
    "read": "Read",
    "bash": "Bash",
    "edit": "Edit",
    "write": "Write",
    "web_search": "WebSearch",
    "glob": None,
    "grep": None,
    "todo": None,
}
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# An entry starts at the margin. Indented lines, list items and blank lines continue it.
_ENTRY_START = re.compile(r"^(?=[^\s-])", re.MULTILINE)
_COMMENT = re.compile(r"^#.*\n", re.MULTILINE)


def convert(text: str) -> str:
    found = _FRONT_MATTER.match(text)
    if not found:
        raise EnvoyError("it does not start with front matter between two --- lines")
    entries = _ENTRY_START.split(_COMMENT.sub("", found[1]))
    return f"---\n{''.join(map(_converted, entries))}---{text[found.end() :]}"


def _converted(entry: str) -> str:
    key = entry.partition(":")[0].strip()
    if key == "model":  # It names one of Legion's model roles, which Claude Code does not know.
        return ""
    if key == "autoloadSkills":
        return f"skills: [{', '.join(f'legion:{name}' for name in _names(entry, key))}]\n"
    if key == "tools":
        return f"tools: {', '.join(_tools(_names(entry, key)))}\n"
    return entry


def _names(entry: str, key: str) -> list[str]:
    try:
        value = yaml.load(entry, yaml.BaseLoader)[key]
    except (yaml.YAMLError, LookupError, TypeError, RecursionError):
        value = None
    items = value.split(",") if isinstance(value, str) else value
    if isinstance(items, list) and all(isinstance(item, str) for item in items):
        names = [item.strip() for item in items if item.strip()]
        if all(re.fullmatch(r"[\w.-]+", name) for name in names):
            return names
    raise EnvoyError(f"its {key} is not a list of names")


def _tools(names: list[str]) -> list[str]:
    if unknown := [name for name in names if name not in _TOOLS]:
        raise EnvoyError(f"it names the tool {unknown[0]}, which is none of {', '.join(_TOOLS)}")
    # An agent with no tools line gets every tool, so an empty list cannot just be dropped.
    if not (kept := [tool for name in names if (tool := _TOOLS[name])]):
        raise EnvoyError("Claude Code has none of its tools")
    return kept
