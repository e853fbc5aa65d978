"""Fits a result into what Claude Code shows of a command's output."""

from collections.abc import Callable

from envoy_channel.protocol.text import counted, head, printable, utf16_length

CLAUDE_LIMIT = 25_000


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
        if (room := limit - utf16_length(ending) - 1) >= 0:
            break
    return lines(head(text, room, "")) + ending


def lines(*texts: str) -> str:
    """The texts that are not empty, each ending its line."""
    return "".join(text if text.endswith("\n") else text + "\n" for text in texts if text)


def exact_json(text: str) -> str:
    """JSON text that is safe for a terminal and still has the same value.

    A carriage return can only be white space there, and what else `printable` changes can only be
    in a string, where it has a JSON spelling.
    """
    if (text := text.replace("\r\n", "\n").replace("\r", "\n")) == printable(text):
        return text
    return "".join(one if one == printable(one) else f"\\u{ord(one):04x}" for one in text)
