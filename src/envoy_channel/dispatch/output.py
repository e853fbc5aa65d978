"""Makes a result safe to print, and fits it into what Claude Code shows of a command's output."""

import re
from collections.abc import Callable

from envoy_channel.util.text import counted, head, printable, utf16_length

CLAUDE_LIMIT = 25_000


def harmless(text: str) -> str:
    """`text` with nothing that could steer a terminal or pass as Claude Code's own framing.

    A card that was cut sends the model here, for the same words from the same stranger.
    """
    text = printable(text)
    if "<" not in text:
        return text
    from envoy_channel.cards.framing import defuse

    return defuse(text)


def fitted(
    text: str, pictures: list[str], notices: list[str], limit: int, save: Callable[[str], str]
) -> str:
    """All three, in at most `limit` units. `save` keeps a long result and gives its path."""
    whole = lines(text, *pictures, *notices)
    if len(whole) <= limit and utf16_length(whole) <= limit:
        return whole
    result = lines(text, *pictures)
    pointer = f"(the full result, {utf16_length(result)} characters: {save(result)})"
    for kept in range(len(pictures), -1, -1):
        dropped = len(pictures) - kept
        count = f"({counted(dropped, 'more picture line')} in the full result)" if dropped else ""
        ending = lines(pointer, *pictures[:kept], count, *notices)
        room = limit - utf16_length(ending) - 1
        if room >= 0:
            break
    return lines(head(text, room, "")) + ending


def lines(*texts: str) -> str:
    """The texts that are not empty, each ending its line."""
    return "".join(text if text.endswith("\n") else text + "\n" for text in texts if text)


def exact_json(text: str) -> str:
    """JSON text that is `harmless` and still has the same value.

    A carriage return can only be white space there, and what else `harmless` changes can only be
    in a string, where it has a JSON spelling.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text == harmless(text):
        return text
    return re.sub("[<\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", _escaped, text)


def _escaped(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"
