"""Help, refusals and the reference page, all from the commands' declarations."""

import textwrap
from collections.abc import Iterator

from envoy_channel.dispatch import catalog, local
from envoy_channel.dispatch.fields import Field
from envoy_channel.util.text import counted, one_line

_WIDTH = 100
_MOST_PROBLEMS = 50
_ENDING = "dispatch <command> --help lists its flags. --dry-run checks a call and sends nothing."
_FILE_FLAGS = "A -file flag reads its value from that file, or from standard input for -."


class Manual:
    """The help for a Dispatch server, or `on_local_hub` for only what works there."""

    def __init__(self, *, on_local_hub: bool) -> None:
        self._on_local_hub = on_local_hub

    def overview(self) -> str:
        lines = ["usage: dispatch <command> [flags]"]
        missing = local.MISSING_COMMANDS if self._on_local_hub else frozenset()
        for title, names in _sections():
            heading = local.HEADINGS.get(title, title) if self._on_local_hub else title
            lines += ["", f"{heading}:"]
            lines += [f"  {n:<18} {self._described(n)[0]}" for n in names if n not in missing]
        return "\n".join([*lines, "", _ENDING])

    def command_help(self, name: str) -> str:
        summary, details = self._described(name)
        fields = self._fields(name)
        lines = [f"usage: dispatch {name} [flags]", "", summary]
        if self._on_local_hub and name in local.MISSING_COMMANDS:
            return "\n".join([*lines, "It needs a Dispatch server; this is the local hub."])
        lines += [details, ""] if details else [""]
        for field in fields:
            lines.append("  " + " | ".join(_spellings(field)))
            lines += textwrap.wrap(
                _meaning(field), _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6
            )
        lines += ["  --dry-run", "      Check the call and print its arguments; send nothing.", ""]
        if any(flag.from_file for field in fields for flag in field.flags()):
            lines.append(_FILE_FLAGS)
        return "\n".join([*lines, f"Example: {self.example(name)}"])

    def refusal(self, name: str, problems: list[str]) -> str:
        """Programs that read transcripts match the first line."""
        flags = [flag.name for field in self._fields(name) for flag in field.flags()]
        listed = [one_line(problem) for problem in problems[:_MOST_PROBLEMS]]
        if len(problems) > len(listed):
            listed.append(f"and {len(problems) - len(listed)} more")
        listed.append(f"Allowed flags: {', '.join([*flags, '--help', '--dry-run'])}")
        listed.append(f"Example: {self.example(name)}")
        heading = f"dispatch {name} was not called: {counted(len(problems), 'problem')}"
        return "\n- ".join([heading, *listed])

    def example(self, name: str) -> str:
        flags = catalog.load(name).example
        if self._on_local_hub:
            flags = local.example(name, flags)
        return f"dispatch {name} {flags}".rstrip()

    def _fields(self, name: str) -> list[Field]:
        fields = catalog.load(name).fields
        if self._on_local_hub and name not in local.MISSING_COMMANDS:
            return [field for field in fields if local.has_field(name, field.name)]
        return list(fields)

    def _described(self, name: str) -> tuple[str, str]:
        if self._on_local_hub and name in local.DESCRIPTIONS:
            return local.DESCRIPTIONS[name], ""
        return _described(name)


def reference() -> str:
    """The text of docs/dispatch-reference.md."""
    lines = [
        "# `dispatch` reference",
        "",
        "`scripts/generate` writes this page from the commands' declarations. Every command also "
        "takes `--help`\nand `--dry-run`. [The guide](dispatch.md) explains flags, references, "
        "output and exit codes.",
    ]
    example = Manual(on_local_hub=False).example
    for title, names in _sections():
        lines += ["", f"## {title}"]
        for name in names:
            lines += ["", f"### {name}", "", _markdown("\n".join(_described(name)).strip())]
            if fields := catalog.load(name).fields:
                lines += ["", "| Flags | Meaning |", "|---|---|", *map(_table_row, fields)]
            lines += ["", "```sh", example(name), "```"]
    return "\n".join(lines) + "\n"


def _sections() -> Iterator[tuple[str, list[str]]]:
    for title, modules in catalog.SECTIONS.items():
        yield title, " ".join(modules.values()).split()


def _described(name: str) -> tuple[str, str]:
    summary, _, details = (catalog.load(name).__doc__ or "").partition("\n")
    return summary, textwrap.dedent(details).strip()


def _spellings(field: Field) -> list[str]:
    return [f"{flag.name} {flag.takes}".rstrip() for flag in field.flags()]


def _meaning(field: Field) -> str:
    limits = f" ({field.limits()})" if field.limits() else ""
    return f"{'Required. ' * field.required}{field.about}{limits}."


def _table_row(field: Field) -> str:
    spellings = "<br>".join(f"`{spelling}`" for spelling in _spellings(field))
    return f"| {spellings} | {_markdown(_meaning(field))} |"


def _markdown(text: str) -> str:
    """Outside code spans, `<name>` would be taken for a tag."""
    pieces = text.split("`")
    pieces[::2] = [piece.replace("<", "&lt;") for piece in pieces[::2]]
    return "`".join(pieces)
