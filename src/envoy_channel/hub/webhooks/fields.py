"""Reads a webhook's JSON, in which any field may be absent, null or of another type."""

from typing import Any


class Fields:
    """A path is keys joined by dots. What is not there reads as empty."""

    def __init__(self, value: object) -> None:
        self._value: dict[str, Any] = value if isinstance(value, dict) else {}

    def __bool__(self) -> bool:
        return bool(self._value)

    def at(self, path: str) -> "Fields":
        return Fields(self._find(path))

    def text(self, path: str) -> str:
        """A string, or a whole number in digits."""
        value = self._find(path)
        return str(value) if type(value) in (str, int) else ""

    def number(self, path: str) -> int:
        value = self._find(path)
        return value if type(value) is int and value > 0 else 0

    def flag(self, path: str) -> bool:
        return self._find(path) is True

    def rows(self, path: str) -> list["Fields"]:
        return [Fields(item) for item in self._list(path)]

    def texts(self, path: str) -> list[str]:
        return [item for item in self._list(path) if isinstance(item, str)]

    def pick(self, **paths: str) -> dict[str, str]:
        return {name: self.text(path) for name, path in paths.items()}

    def _list(self, path: str) -> list[object]:
        value = self._find(path)
        return value if isinstance(value, list) else []

    def _find(self, path: str) -> object:
        value: object = self._value
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value
