"""Every `dispatch` example in the skills and the docs is a call that would be accepted."""

import re
import shlex
from itertools import pairwise

import pytest

from envoy_channel.dispatch import catalog, manual
from support.sandbox import ROOT

PAGES = [
    ROOT / "README.md",
    *sorted(page for top in ("skills", "docs") for page in (ROOT / top).rglob("*.md")),
]
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")
# A quoted value may span lines, and so may a command whose lines end in a backslash.
EXAMPLE = re.compile(
    r"""(?m)^ *(?:\$ )?dispatch ([a-z-]+(?=\s)(?:'[^']*'|"(?:\\.|[^"\\])*"|\\\n|[^\n'"])*)"""
)
SAMPLES = {"--ops-json-file": '[{"op": "delete", "find": "a"}]', "--image": "GIF89a"}


def examples():
    for page in PAGES:
        for _, block in FENCE.findall(page.read_text()):
            for found in EXAMPLE.finditer(block):
                if " was not called: " not in found[0]:
                    yield page, found[1].replace("\\\n", " "), block[found.end() :]


def is_sketch(line):
    return bool(re.search(r"<[a-z][\w -]*>|\.\.\.|…|\[--", re.sub(r"'[^']*'", "", line)))


def test_the_reference_is_current():
    page = (ROOT / "docs/dispatch-reference.md").read_text()
    assert page == manual.reference(), "run scripts/generate"


def test_the_examples_cover_every_command_and_the_skills_have_some():
    assert {line.split()[0] for _, line, _ in examples()} >= set(catalog.MODULES)
    assert any("skills" in page.parts for page, _, _ in examples())


@pytest.mark.parametrize(
    "page", sorted({page for page, _, _ in examples()}), ids=lambda page: "/".join(page.parts[-2:])
)
def test_every_example_passes_a_dry_run(page, shell, sandbox):
    for source, line, after in examples():
        if source != page or is_sketch(line):
            continue
        words, stdin = shlex.split(line, comments=True), "{}"
        for index, word in enumerate(words):
            if word.startswith(("<", ">", "|")):
                mark = "".join(words[index:]).lstrip("<-")
                stdin = after.partition(f"\n{mark}")[0] if word.startswith("<<") else stdin
                del words[index:]
                break
        for flag, path in pairwise(words):
            if path != "-" and (flag.endswith("-file") or flag in ("--image", "--path")):
                (sandbox.project / path).write_text(SAMPLES.get(flag, "{}"))
        shell("", *words, "--dry-run", input=stdin)


def test_every_mention_names_a_real_command_and_its_flags():
    mentions = [(page, line) for page, line, _ in examples() if is_sketch(line)]
    for page in PAGES:
        prose = FENCE.sub("", page.read_text())
        mentions += [
            (page, span) for span in re.findall(r"`dispatch ([a-z-]+(?:\s[^`]*)?)`", prose)
        ]
    assert mentions
    for page, line in mentions:
        name = line.split()[0]
        if name != "--help":
            assert name in catalog.MODULES, f"{page}: {line}"
            flags = {flag.name for field in catalog.load(name).fields for flag in field.flags()}
            used = set(re.findall(r"(?<!\S)--[a-z-]+", line))
            assert used <= flags | {"--help", "--dry-run"}, f"{page}: {line}"
