"""Which commands there are. Each is declared in its class; only the one that runs is imported."""

import sys

from envoy_channel.dispatch.command import Command

SECTIONS = {
    "Asks and conversation": {
        "asks": "ask edit-ask resolve-ask follow",
        "waiting": "open-asks answers inbox whoami",
        "comments": "comment suggest resolve-comment",
        "messages": "message",
    },
    "Issues and projects": {
        "issues": "issue issue-update claim",
        "finding": "issues search related",
        "projects": "project projects architecture-sync",
        "evidence": "handoff-write handoff-read result results",
    },
    "Documents and reading": {
        "documents": "artifact doc-edit",
        "approvals": "request-approval plan-approve",
        "doc_read": "doc-read",
        "read": "read",
    },
}
MODULES = {
    name: module
    for section in SECTIONS.values()
    for module, names in section.items()
    for name in names.split()
}


def load(name: str) -> type[Command]:
    """The class of the command `name`: `EditAsk` for `edit-ask`."""
    __import__(module := f"envoy_channel.dispatch.commands.{MODULES[name]}")
    found: type[Command] = getattr(sys.modules[module], name.title().replace("-", ""))
    return found
