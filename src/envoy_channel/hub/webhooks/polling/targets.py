"""What a followed GitHub topic asks the hub to poll, and whether any event can match it."""

import functools
from typing import NamedTuple

from envoy_channel.hub.limits import TOPICS
from envoy_channel.protocol import subjects
from envoy_channel.protocol.sources import GITHUB_TOPICS

# Every topic that `translate` and `checks` make, after the owner and the repository.
_SHAPES = (
    *("pr.*", "pr.*.comment", "pr.*.review", "pr.*.checks", "pr.*.mention"),
    *("issue.*", "issue.*.comment", "issue.*.mention", "issue.*.sub_issue"),
    *("push.branch.*", "push.tag.*", "branch.*.workflow", "mention", "comment"),
    *("workflow.*.requested", "workflow.*.in_progress", "workflow.*.completed"),
)
_WILDCARDS = ("*", ">")


class Target(NamedTuple):
    """One pull request, one issue, or the workflow runs of a branch or of a whole repository."""

    repo: str
    """`owner.name` as a topic has it, in lower case."""
    kind: str
    """`pr`, `issue`, `branch` or `workflow`."""
    name: str = ""
    """The number, or the branch as a topic has it."""

    def __str__(self) -> str:
        return ".".join(filter(None, self))


@functools.lru_cache(TOPICS)  # Asked of every followed topic each second.
def target_of(topic: str) -> Target | None:
    """None for a topic that only a webhook can feed, or nothing."""
    owner, repo, kind, name, *rest = [*topic.removeprefix(GITHUB_TOPICS).split("."), "", "", ""]
    if owner in _WILDCARDS or repo in _WILDCARDS or "sub_issue" in rest or is_malformed(topic):
        return None
    words = f"{owner}.{repo}".lower()
    if kind == "workflow":
        return Target(words, kind)
    if kind in ("pr", "issue", "branch") and name not in _WILDCARDS:
        return Target(words, kind, name)
    return None


def is_malformed(topic: str) -> bool:
    """Whether no event of any repository can match `topic`."""
    owner, _, kind, name, *_ = [*topic.removeprefix(GITHUB_TOPICS).split("."), "", "", ""]
    is_number = name.isascii() and name.isdecimal() and not name.startswith("0")
    if "/" in owner or (kind in ("pr", "issue") and not (is_number or name in _WILDCARDS)):
        return True
    return not any(subjects.overlap(topic, f"{GITHUB_TOPICS}*.*.{shape}") for shape in _SHAPES)
