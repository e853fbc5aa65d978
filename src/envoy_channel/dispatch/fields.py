"""The kinds of argument that a command declares. Each knows its flags, its checks and its help."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from envoy_channel.util.text import counted, head, utf16_length

_MAX_DEPTH = 32


class Flag(NamedTuple):
    name: str
    takes: str = ""
    """What its value is, for the help. Empty if it has none."""
    read: Callable[[str], object] = str
    """Turns the value into the argument, or raises ValueError saying what it should be."""
    from_file: bool = False
    repeats: bool = False


class Field:
    """An argument `a_b`, given as `--a-b`. Inside a JSON value, a key."""

    def __init__(self, name: str, about: str = "", *, required: bool = False) -> None:
        self.name = name
        self.about = about
        self.required = required
        self.flag = "--" + name.replace("_", "-")

    def flags(self) -> list[Flag]:
        """The usual flag first."""
        raise NotImplementedError

    def problems(self, value: Any, label: str) -> Iterator[str]:
        raise NotImplementedError

    def limits(self) -> str:
        """What is accepted, in a few words for the help."""
        return ""


class Text(Field):
    """`form` is a regular expression, and the words for what it matches."""

    def __init__(
        self,
        name: str,
        about: str = "",
        *,
        required: bool = False,
        least: int = 1,
        most: int | None = None,
        form: tuple[str, str] | None = None,
    ) -> None:
        super().__init__(name, about, required=required)
        self.least = least
        self.most = most
        self.form = form

    def flags(self) -> list[Flag]:
        return [Flag(self.flag, "<text>"), Flag(f"{self.flag}-file", "<path>", from_file=True)]

    def problems(self, value: Any, label: str) -> Iterator[str]:
        if not isinstance(value, str):
            yield f"{label} must be a string"
        elif flaw := unsendable(value):
            yield f"{label} {flaw}"
        elif self.form and (value or self.least) and not re.fullmatch(self.form[0], value):
            yield f"{label} must be {self.form[1]}, not {shown(value)}"
        elif self.least and not value.strip():
            yield f"{label} must not be empty"
        elif (length := utf16_length(value)) < self.least:
            yield f"{label} needs at least {self.least} characters"
        elif self.most and length > self.most:
            yield too_long(label, length, self.most)

    def limits(self) -> str:
        if self.form:
            return self.form[1]
        return f"at most {self.most} characters" if self.most else ""


class Choice(Text):
    def __init__(self, name: str, about: str, choices: str, *, required: bool = False) -> None:
        words = choices.split()
        *others, last = words
        form = "|".join(words), f"{', '.join(others)} or {last}"
        super().__init__(name, about, required=required, form=form)


class Number(Field):
    """An integer. `nullable` adds `--clear-<name>`, and `word` is a value taken beside numbers."""

    def __init__(
        self,
        name: str,
        about: str = "",
        *,
        required: bool = False,
        least: int = 0,
        most: int | None = None,
        nullable: bool = False,
        word: str | None = None,
    ) -> None:
        super().__init__(name, about, required=required)
        self.least = least
        self.most = most
        self.nullable = nullable
        self.word = word

    def flags(self) -> list[Flag]:
        clear = Flag(f"--clear-{self.flag[2:]}", read=lambda _: None)
        return [Flag(self.flag, "<n>", self._read), *([clear] if self.nullable else [])]

    def _read(self, text: str) -> int | str:
        if text == self.word:
            return text
        if not re.fullmatch("-?[0-9]{1,15}", text):
            also = f" or {self.word}" if self.word else ""
            raise ValueError(f"must be a whole number{also}, not {shown(text)}")
        return int(text)

    def problems(self, value: Any, label: str) -> Iterator[str]:
        if (value is None and self.nullable) or (self.word and value == self.word):
            return
        if type(value) is not int:
            yield f"{label} must be a whole number"
        elif value < self.least or (self.most is not None and value > self.most):
            yield f"{label} must be {self.limits()}, not {value}"

    def limits(self) -> str:
        span = f"{self.least} or more" if self.most is None else f"{self.least} to {self.most}"
        return f"{span}, or {self.word}" if self.word else span


class Switch(Field):
    def flags(self) -> list[Flag]:
        off = Flag(f"--no-{self.flag[2:]}", read=lambda _: False)
        return [Flag(self.flag, read=lambda _: True), off]

    def problems(self, value: Any, label: str) -> Iterator[str]:
        return iter(())


class Many(Field):
    """A list, given by repeating the singular flag."""

    def __init__(
        self, item: Field, *, required: bool = False, least: int = 0, most: int | None = None
    ) -> None:
        super().__init__(item.name, item.about, required=required)
        self.item = item
        self.least = least
        self.most = most
        self._clear = Flag(f"--clear-{self.flag[2:]}", read=lambda _: [])
        self.flag = self.flag.removesuffix("s")

    def flags(self) -> list[Flag]:
        return [self.item.flags()[0]._replace(name=self.flag, repeats=True), self._clear]

    def problems(self, value: Any, label: str) -> Iterator[str]:
        if not isinstance(value, list):
            yield f"{label} must be a list"
        elif len(value) < self.least:
            yield f"{label} needs at least {counted(self.least, 'value')}"
        elif self.most and len(value) > self.most:
            yield f"{label} takes at most {self.most} values, not {len(value)}"
        else:
            for index, item in enumerate(value):
                yield from self.item.problems(item, f"{label}[{index}]")

    def limits(self) -> str:
        repeat = f"repeat for up to {self.most}" if self.most else "repeat for more"
        return "; ".join(filter(None, [self.item.limits(), repeat]))


class Record(Field):
    """A JSON object with these keys and no others. With no keys declared, any object."""

    def __init__(self, name: str, about: str, *keys: Field, required: bool = False) -> None:
        super().__init__(name, about, required=required)
        self.keys = {key.name: key for key in keys}
        self.flag += "-json"

    def flags(self) -> list[Flag]:
        from_file = Flag(f"{self.flag}-file", "<path>", read_json, from_file=True)
        return [Flag(self.flag, "<json>", read_json), from_file]

    def problems(self, value: Any, label: str) -> Iterator[str]:
        if not isinstance(value, dict):
            yield f"{label} must be a JSON object"
        elif not self.keys:
            if flaw := unsendable(value):
                yield f"{label} {flaw}"
        else:
            for name in value:
                if name not in self.keys:
                    yield f"{label} has an unknown key {shown(name)}; it takes {self.limits()}"
            for name, key in self.keys.items():
                if name in value:
                    yield from key.problems(value[name], f"{label}.{name}")
                elif key.required:
                    yield f"{label}.{name} is required"

    def limits(self) -> str:
        return "the keys " + ", ".join(self.keys)


class Records(Many):
    """A JSON list of objects, given whole."""

    def __init__(self, item: Record, *, required: bool = False) -> None:
        super().__init__(item, required=required, least=1)
        self.flag = item.flag

    def flags(self) -> list[Flag]:
        return self.item.flags()

    def limits(self) -> str:
        return f"a list of objects with {self.item.limits()}"


class Options(Many):
    """An ask's options: each as `Label: description`, or all as JSON."""

    def __init__(self, about: str) -> None:
        keys = Text("label", required=True), Text("description", least=0)
        super().__init__(Record("options", about, *keys), most=8)

    def flags(self) -> list[Flag]:
        one = Flag(self.flag, "<text>", read_option, repeats=True)
        return [one, self.item.flags()[0], self._clear]

    def limits(self) -> str:
        return f"repeat for up to {self.most}"


def read_option(text: str) -> dict[str, str]:
    label, _, description = text.partition(": ")
    return {"label": label, **({"description": description} if description else {})}


def read_json(text: str) -> object:
    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not a JSON value")

    try:
        return json.loads(text, parse_constant=refuse)
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"is not valid JSON: {error}") from None


def unsendable(value: object, depth: int = 0) -> str | None:
    """What about a JSON value would keep it from reaching Dispatch as it is."""
    if isinstance(value, str):
        try:
            return "holds a NUL character" if b"\0" in value.encode() else None
        except UnicodeEncodeError:
            return "is not valid UTF-8 text"
    if depth > _MAX_DEPTH:
        return f"is nested more than {_MAX_DEPTH} deep"
    inner = [*value, *value.values()] if isinstance(value, dict) else value
    flaws = (unsendable(one, depth + 1) for one in inner) if isinstance(inner, list) else ()
    return next(filter(None, flaws), None)


def too_long(label: str, length: int, most: int, unit: str = "character") -> str:
    return f"{label} is {counted(length - most, unit)} over its limit ({length}/{most})"


def shown(value: str) -> str:
    """A value that was typed, as a refusal quotes it."""
    return json.dumps(head(value, 120), ensure_ascii=False)
