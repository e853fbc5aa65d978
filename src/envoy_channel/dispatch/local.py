"""How the commands differ on the local hub, which has no documents, pictures or architecture."""

from envoy_channel.dispatch.command import EXAMPLE_ID
from envoy_channel.protocol.asks import DEFAULT_ISSUE, DEFAULT_PROJECT

MISSING_COMMANDS = frozenset(
    (
        *("artifact", "doc-edit", "doc-read", "suggest", "request-approval", "plan-approve"),
        *("handoff-write", "handoff-read", "result", "results", "architecture-sync"),
    )
)
FOR_A_PERSON = frozenset(("open-asks", "inbox", "issues", "search", "related", "projects", "read"))
"""These only read, and mean something without a session, so they run in any shell."""

HEADINGS = {"Documents and reading": "Reading"}
DESCRIPTIONS = {
    "comment": "Comment on an issue, or reply to a comment or an ask.",
    "search": "Search issues, comments, asks and messages.",
    "read": "Print an issue, an ask, a comment or a message.",
}
_MISSING_FIELDS = frozenset(
    ("artifact", "anchor", "quote", "occurrence", "images", "spec", "components")
)
_PROJECT_MEANS_DOCUMENT = frozenset(("ask", "comment", "read"))
_EXAMPLES = {"issue-update": f"--issue {DEFAULT_ISSUE} --label security"}


def has_field(command: str, field: str) -> bool:
    if field == "project":
        return command not in _PROJECT_MEANS_DOCUMENT
    return field not in _MISSING_FIELDS


def example(command: str, general: str) -> str:
    """A command's example, on the issue and the project that every local hub has."""
    flags = _EXAMPLES.get(command, general).replace(EXAMPLE_ID, "<id>")
    flags = flags.replace("OPS-7", DEFAULT_ISSUE)
    return flags.replace("--project OPS", f"--project {DEFAULT_PROJECT}")
