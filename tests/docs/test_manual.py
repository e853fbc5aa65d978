import ast
import re

import click
import pytest

from envoy_channel.cli.main import cli
from support.sandbox import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CHANGELOG = ROOT / "CHANGELOG.md"


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, CHANGELOG], ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not resolves(link)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_error_that_troubleshooting_quotes_is_in_the_source():
    said = "\n".join(
        node.value
        for path in (ROOT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    said += (ROOT / "hooks" / "envoy-hook.sh").read_text()
    cells = re.findall(r"(?m)^\| (`.*?`) \|", (ROOT / "docs" / "troubleshooting.md").read_text())
    quoted = [part for cell in cells for part in re.split(r"`, `| … ", cell.strip("`"))]
    assert quoted
    assert [text for text in quoted if text not in said] == []


def options_of(words):
    """Those of the command that `words` start with, or None if there is no such command."""
    command = cli
    while isinstance(command, click.Group) and words:
        command = command.get_command(click.Context(command), words.pop(0))
    return command and {name for parameter in command.params for name in parameter.opts}


def test_every_command_and_option_that_is_shown_exists():
    text = "\n".join(page.read_text() for page in [*PAGES, CHANGELOG]).replace("\\\n", "")
    shown = re.findall(r"(?m)(?:^ *|[`(]|\| |bin/)claude-envoy ([a-z][^`|#)\n]*)", text)
    assert len(shown) > 50
    for line in shown:
        words = line.split()
        # The launcher runs the first two, and the third is a stream's description.
        if words[0] not in ("server", "hook", "format"):
            options = options_of(words)
            assert options is not None, line
            assert {word for word in words if word.startswith("--")} <= {*options, "--help"}, line


def test_the_page_of_commands_names_every_one():
    page = (ROOT / "docs" / "commands.md").read_text()
    commands = cli.list_commands(click.Context(cli))
    assert [name for name in commands if not re.search(rf"(`|## |, |envoy ){name}\b", page)] == []
