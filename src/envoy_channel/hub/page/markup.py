"""Turns a message's Markdown into a tree of elements for the page to draw. No I/O.

It is a tree and not HTML, so the browser never parses what others wrote. Raw HTML stays text, an
image becomes a link, and only http and https links are kept.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NotRequired, TypeAlias, TypedDict

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token
from pygments import lexers, token
from pygments.lexer import Lexer
from pygments.util import ClassNotFound

from envoy_channel.util.text import printable

LONGEST_MARKDOWN = 100_000
"""Characters. A longer text is shown as it was written, since parsing it would take seconds."""
LONGEST_COLOURED = 30_000

Element = TypedDict(
    "Element",
    {
        "tag": str,
        "children": list["Node"],
        "class": NotRequired[str],
        "href": NotRequired[str],
        "start": NotRequired[int],
    },
)
Node: TypeAlias = "str | Element"

_COLOURS = {
    token.Generic.Inserted: "added",
    token.Generic.Deleted: "removed",
    token.Generic.Subheading: "place",
    token.Generic.Heading: "heading",
    token.Generic.Error: "failure",
    token.Generic.Traceback: "failure",
    token.Comment: "comment",
    token.Keyword: "keyword",
    token.Name.Tag: "keyword",
    token.String: "string",
    token.Number: "number",
}
# Output that people and models paste with no fence. Each pattern matches the whole of it.
_PASTED = {
    "diff": re.compile(
        r"(?:diff --git .*|--- \S.*\n\+\+\+ \S.*|@@ -\d.* @@.*)"
        r"(?:\n+(?:[-+ @\\]|diff |index |(?:new|old|deleted) (?:file|mode)|rename |similarity"
        r"|Binary files).*)*"
    ),
    "pytb": re.compile(r"Traceback \(most recent call last\):(?:\n[ \t].*)*(?:\n\S.*)?"),
}


def render(text: str) -> list[Node]:
    text = printable(text)
    if len(text) > LONGEST_MARKDOWN:
        return [code(text, "")]
    return _tree(_parser().parse(text))


def code(text: str, language: str) -> Element:
    text = printable(text).removesuffix("\n")
    lexer = _lexer(language.lower()) if len(text) <= LONGEST_COLOURED else None
    return {"tag": "pre", "children": list(_coloured(text, lexer)) if lexer else [text]}


@functools.cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    # A definition that nothing refers to would vanish, and the person must see all that was sent.
    parser.disable("reference")
    parser.block.ruler.before("table", "pasted", _read_pasted, {"alt": ["paragraph", "list"]})
    return parser


def _read_pasted(state: StateBlock, start: int, end: int, only_asking: bool) -> bool:
    """A rule for the parser: a diff or a traceback at the start of a line is a block of code."""
    offset = state.bMarks[start]
    if state.blkIndent or (offset and state.src[offset - 1] != "\n"):
        return False
    for language, pattern in _PASTED.items():
        if found := pattern.match(state.src, offset, state.eMarks[end - 1]):
            if not only_asking:
                block = state.push("fence", "code", 0)
                block.info = language
                block.content = found[0]
                state.line = start + found[0].count("\n") + 1
            return True
    return False


def _tree(tokens: Sequence[Token]) -> list[Node]:
    open_lists: list[list[Node]] = [[]]
    for each in tokens:
        if each.hidden:  # The paragraph inside an item of a tight list.
            continue
        if each.nesting > 0:
            element = _element(each)
            open_lists[-1].append(element)
            open_lists.append(element["children"])
        elif each.nesting < 0:
            open_lists.pop()
        else:
            open_lists[-1] += _leaves(each)
    return open_lists[0]


def _element(opening: Token) -> Element:
    if opening.type == "heading_open":  # A real heading would join the page's own outline.
        return {"tag": "p", "class": "heading", "children": []}
    if opening.type == "link_open":
        return _link(str(opening.attrs["href"]))
    if "start" in opening.attrs:
        return {"tag": "ol", "start": int(opening.attrs["start"]), "children": []}
    return {"tag": opening.tag, "children": []}


def _link(address: str) -> Element:
    if address.lower().startswith(("http://", "https://")):
        return {"tag": "a", "href": address, "children": []}
    return {"tag": "span", "children": [f"({address}) "]}


def _leaves(leaf: Token) -> list[Node]:
    match leaf.type:
        case "inline":
            return _tree(leaf.children or [])
        case "fence" | "code_block":
            return [code(leaf.content, leaf.info.strip().partition(" ")[0])]
        case "code_inline":
            return [{"tag": "code", "children": [leaf.content]}]
        case "softbreak" | "hardbreak" | "hr":
            return [{"tag": leaf.tag, "children": []}]
        case "image":
            link = _link(str(leaf.attrs["src"]))
            link["children"].append(f"image: {printable(leaf.content)}")
            return [link]
    return [printable(leaf.content)]  # Again, for what an entity such as `&#x202e;` became.


@functools.lru_cache(64)
def _lexer(language: str) -> Lexer | None:
    try:
        return lexers.get_lexer_by_name(language, stripnl=False, ensurenl=True)
    except ClassNotFound:
        return None


def _coloured(text: str, lexer: Lexer) -> Iterator[Node]:
    for kind, part in lexer.get_tokens(text):
        fitting = (name for family, name in _COLOURS.items() if kind[: len(family)] == family)
        colour = next(fitting, None)
        yield {"tag": "span", "class": colour, "children": [part]} if colour else part
