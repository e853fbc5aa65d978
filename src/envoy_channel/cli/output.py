"""What commands print. Whatever passes through here is text to a terminal, never a control."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import click

from envoy_channel.util.text import one_line, printable

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
WIDEST = 40


def options(*each: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for options that several commands share. `--help` lists them in this order."""

    def add(command: F) -> F:
        for option in reversed(each):
            command = option(command)
        return command

    return add


def say(text: str = "", *, colour: str | None = None, bold: bool = False) -> None:
    """A line of the result, on stdout. The style applies only at a terminal."""
    safe = printable(text)
    click.echo(click.style(safe, fg=colour, bold=bold) if colour or bold else safe)


def note(text: str) -> None:
    """A line of progress or a complaint, on stderr."""
    click.echo(printable(text), err=True)


def show_json(data: object, *, indent: bool = True) -> None:
    """One line of ASCII, or with `indent` several at a terminal."""
    click.echo(json.dumps(data, indent=2 if indent and sys.stdout.isatty() else None))


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, cut: Sequence[str] = ()
) -> None:
    """Aligned columns at a terminal; for a pipe, whole cells with tabs between them.

    At a terminal, a long cell is shortened if its column is headed by one of `cut`.
    """
    lines = [headings, *([printable(one_line(str(cell))) for cell in row] for row in rows)]
    if not sys.stdout.isatty():
        click.echo("\n".join(map("\t".join, lines)))
        return

    # Rich's own table takes over a second for a month's stopped sessions.
    from rich.cells import cell_len, set_cell_size

    def align(column: Sequence[str]) -> list[str]:
        width = max(map(cell_len, column))
        width = min(width, WIDEST) if column[0] in cut else width
        return [
            set_cell_size(cell, width - 1) + "…"
            if cell_len(cell) > width
            else set_cell_size(cell, width)
            for cell in column
        ]

    *columns, last = zip(*lines, strict=True)
    top, *rest = map("  ".join, zip(*map(align, columns), last, strict=True))
    click.echo("\n".join([click.style(top, bold=True), *rest]))
