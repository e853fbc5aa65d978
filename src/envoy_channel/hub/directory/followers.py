"""Who follows a subject, found in time that does not grow with the patterns that miss it."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class _Node:
    children: dict[str, "_Node"] = field(default_factory=dict)
    since: dict[str, int] = field(default_factory=dict)


class Followers:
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
        matches: list[_Node] = []
        level = [self._root]
        for token in subject.split("."):
            matches += [node.children[">"] for node in level if ">" in node.children]
            level = [n.children[key] for n in level for key in (token, "*") if key in n.children]
        found: dict[str, int] = {}
        for node in matches + level:
            for session_id, since in node.since.items():
                found[session_id] = min(since, found.get(session_id, since))
        return found
