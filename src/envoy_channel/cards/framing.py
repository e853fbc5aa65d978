"""Keeps other people's text from passing as a host's framing or as a line of a card."""

import re

_INVISIBLE = r"\u00ad\u200b-\u200f\u2060-\u2064\ufeff"

# The hosts' own tags change between releases, but nearly all have a compound name, such as
# `system-reminder` or `hook_context`. So any tag of that shape is caught, with the few plain ones
# and a model's own `<|start|>`. Markup and generics in ordinary text, such as `<div>` and
# `List<String>`, stay as they were written.
_TAG = re.compile(
    rf"<(?=[\s/{_INVISIBLE}]{{0,16}}(?:"
    r"(?:channel|system|human|user|assistant|envoy|event|message|result|output|error|invoke"
    r"|parameter|thinking|developer|instructions|permissions|skill)\b"
    r"|task\s+id=|\|\w{1,40}\|>"
    rf"|[a-z][a-z0-9]{{0,40}}[-_:{_INVISIBLE}][-\w:{_INVISIBLE}]{{1,80}}(?:[\s>\\]|/>|$)"
    r"))",
    re.IGNORECASE,
)
# Line breaks that TOON does not escape, terminal and direction controls, and the halves of a cut
# surrogate pair, which the model's API refuses.
_UNSAFE = re.compile(r"[\x80-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# In text that keeps its lines: controls but tabs and line ends, and a data card's first line.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\r(?!\n)")
_CARD_START = re.compile(rf"^([{_INVISIBLE}]*envoy):(?=[ \t{_INVISIBLE}]*\r?$)", re.MULTILINE)
_NOT_IN_ATTRIBUTE = re.compile(r"""[<>"'&\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]""")
_ATTRIBUTE_LENGTH = 512


def defuse(text: str) -> str:
    if "<" in text:
        text = _TAG.sub("&lt;", text)
    if not text.isascii():
        text = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text


def defuse_lines(text: str) -> str:
    """`defuse`, for text that is shown line for line and not as a quoted string."""
    text = _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    if "envoy:" in text:
        text = _CARD_START.sub(r"\1\\:", text)
    return defuse(text)


def attributes(values: dict[str, str]) -> dict[str, str]:
    """`values`, fit to stand between quotes in a tag."""
    together = "".join(values.values())
    if len(together) <= _ATTRIBUTE_LENGTH and not _NOT_IN_ATTRIBUTE.search(together):
        return values
    return {k: _NOT_IN_ATTRIBUTE.sub("_", v[:_ATTRIBUTE_LENGTH]) for k, v in values.items()}
