"""What commands print. Whatever passes through here is text to a terminal, never a control."""

import json
import sys
from collections.abc import Iterable, Sequence

import click

from envoy_channel.protocol.text import one_line, printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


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
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, whole: Sequence[str] = ()
) -> None:
    """Columns fitted to the terminal; for a pipe, whole cells with tabs between them.

    The columns headed by one of `whole` are never folded.
    """
    cells = [[printable(one_line(str(cell))) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        click.echo("\n".join("\t".join(row) for row in [headings, *cells]))
        return

    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(heading, overflow="fold", no_wrap=heading in whole) for heading in headings)
    drawn = Table(*columns, box=None, pad_edge=False)
    for row in cells:
        drawn.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(drawn)
