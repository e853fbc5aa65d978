"""Help, refusals and the reference page, all from the commands' declarations."""

import textwrap
from collections.abc import Iterator

from envoy_channel.dispatch import catalog
from envoy_channel.dispatch.fields import Field
from envoy_channel.util.text import counted, one_line

_WIDTH = 100
_MOST_PROBLEMS = 50


def overview() -> str:
    lines = ["usage: dispatch <command> [flags]"]
    for title, names in _sections():
        lines += ["", f"{title}:", *(f"  {name:<18} {_described(name)[0]}" for name in names)]
    ending = "dispatch <command> --help lists its flags. --dry-run checks a call and sends nothing."
    return "\n".join([*lines, "", ending])


def command_help(name: str) -> str:
    summary, details = _described(name)
    lines = [f"usage: dispatch {name} [flags]", "", summary, *([details] if details else []), ""]
    for field in catalog.load(name).fields:
        lines.append("  " + " | ".join(_spellings(field)))
        lines += textwrap.wrap(
            _meaning(field), _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
    lines += ["  --dry-run", "      Check the call and print its arguments; send nothing.", ""]
    if any(flag.from_file for field in catalog.load(name).fields for flag in field.flags()):
        lines.append("A -file flag reads its value from that file, or from standard input for -.")
    return "\n".join([*lines, f"Example: {example(name)}"])


def refusal(name: str, problems: list[str]) -> str:
    """Programs that read transcripts match the first line."""
    flags = [flag.name for field in catalog.load(name).fields for flag in field.flags()]
    listed = [one_line(problem) for problem in problems[:_MOST_PROBLEMS]]
    if unlisted := len(problems) - len(listed):
        listed.append(f"and {unlisted} more")
    listed.append(f"Allowed flags: {', '.join([*flags, '--help', '--dry-run'])}")
    listed.append(f"Example: {example(name)}")
    heading = f"dispatch {name} was not called: {counted(len(problems), 'problem')}"
    return "\n- ".join([heading, *listed])


def example(name: str) -> str:
    return f"dispatch {name} {catalog.load(name).example}".rstrip()


def reference() -> str:
    """The text of docs/dispatch-reference.md."""
    lines = [
        "# `dispatch` reference",
        "",
        "`scripts/generate` writes this page from the commands' declarations. Every command also "
        "takes `--help`\nand `--dry-run`. [The guide](dispatch.md) explains flags, references, "
        "output and exit codes.",
    ]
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
