"""Who follows a subject, found in time that does not grow with the patterns that miss it."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class _Node:
    children: dict[str, "_Node"] = field(default_factory=dict)
    since: dict[str, int] = field(default_factory=dict)


class Followers:
    """A tree of the followed patterns, one word a level."""

    def __init__(self) -> None:
        self._root = _Node()

    def add(self, pattern: str, session_id: str, since: int) -> None:
        node = self._root
        for token in pattern.split("."):
            node = node.children.setdefault(token, _Node())
        node.since[session_id] = since

    def remove(self, pattern: str, session_id: str) -> None:
        tokens = pattern.split(".")
        path = [self._root]
        for token in tokens:
            path.append(path[-1].children[token])
        del path[-1].since[session_id]
        while tokens and not path[-1].since and not path[-1].children:
            path.pop()
            del path[-1].children[tokens.pop()]

    def of(self, subject: str) -> dict[str, int]:
        """Each follower, with the sequence after which it has followed the subject."""
        found: dict[str, int] = {}
        for node in self._matching(subject):
            for session_id, since in node.since.items():
                found[session_id] = min(since, found.get(session_id, since))
        return found

    def since(self, subject: str, session_id: str) -> int | None:
        """As `of`, for one session. None if it does not follow the subject."""
        matching = self._matching(subject)
        return min((n.since[session_id] for n in matching if session_id in n.since), default=None)

    def _matching(self, subject: str) -> list[_Node]:
        wildcards: list[_Node] = []
        level = [self._root]
        for token in subject.split("."):
            wildcards += [node.children[">"] for node in level if ">" in node.children]
            level = [n.children[key] for n in level for key in (token, "*") if key in n.children]
        return wildcards + level
