"""Reads a command line against a command's fields, collecting every problem."""

from collections.abc import Callable, Iterable
from typing import Any

from envoy_channel.dispatch.fields import Field, Flag, shown

MAX_TEXT_BYTES = 4 << 20

ReadFile = Callable[[str, int], bytes]
"""Reads at most so many bytes of a path, where `-` is standard input. Raises OSError."""


class CommandLine:
    def __init__(self, fields: Iterable[Field], words: list[str], read_file: ReadFile) -> None:
        self.args: dict[str, Any] = {}
        self.problems: list[str] = []
        self.dry_run = False
        self._flags = {flag.name: (field, flag) for field in fields for flag in field.flags()}
        self._read_file = read_file
        self._given_by: dict[str, str] = {}
        self._stdin_reader: str | None = None
        self._words = words[::-1]
        while self._words:
            try:
                self._take(self._words.pop())
            except ValueError as problem:
                self.problems.append(str(problem))

    def _take(self, word: str) -> None:
        if not word.startswith("--"):
            raise ValueError(
                f"unexpected argument {shown(word)}: each value follows its flag, "
                "in quotes if it has spaces"
            )
        name, equals, attached = word.partition("=")
        field, flag = self._flags.get(name, (None, Flag(name)))
        if name == "--dry-run":
            self.dry_run = True
        elif field is None:
            if not equals:
                self._next_value()
            raise ValueError(f"unknown flag {shown(name)}{closest(name, self._flags)}")
        if equals and not flag.takes:
            raise ValueError(f"{name} takes no value")
        text = attached if equals or not flag.takes else self._next_value()
        if text is None:
            raise ValueError(f"{name} needs a value; write {name}=<value> if it starts with --")
        if field:
            self._set(field, flag, text)

    def _next_value(self) -> str | None:
        return self._words.pop() if self._words and not self._words[-1].startswith("--") else None

    def _set(self, field: Field, flag: Flag, text: str) -> None:
        earlier = self._given_by.get(field.name)
        if earlier == flag.name and not flag.repeats:
            raise ValueError(f"{flag.name} is given more than once")
        if earlier not in (None, flag.name):
            raise ValueError(f"{earlier} and {flag.name} both set {field.name}; give one")
        self._given_by[field.name] = flag.name
        try:
            value = flag.read(self._file_text(flag, text) if flag.from_file else text)
        except ValueError as error:
            raise ValueError(f"{flag.name} {error}") from None
        if flag.repeats:
            self.args.setdefault(field.name, []).append(value)
        else:
            self.args[field.name] = value

    def _file_text(self, flag: Flag, path: str) -> str:
        if path == "-":
            if self._stdin_reader:
                raise ValueError(f"cannot read standard input, as {self._stdin_reader} does")
            self._stdin_reader = flag.name
        data = read_whole(self._read_file, path, MAX_TEXT_BYTES)
        # A file can be saved again as UTF-8. What came down a pipe would be lost by a refusal.
        return text_of(data, path, errors="replace" if path == "-" else "strict")


def text_of(data: bytes, path: str, errors: str = "strict") -> str:
    """A file's text, the same whether or not it was saved on Windows. Nothing else is changed."""
    try:
        return data.decode("utf-8-sig", errors).replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ValueError(f"cannot read {path}: it is not UTF-8 text") from None


def read_whole(read_file: ReadFile, path: str, most: int) -> bytes:
    """Raises ValueError with words to follow the name of a flag."""
    try:
        data = read_file(path, most + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > most:
        raise ValueError(f"cannot take {path}: it is larger than {most >> 20} MiB")
    return data


def closest(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return "".join(f"; did you mean {one}?" for one in get_close_matches(word[:40], known, 1, 0.75))
