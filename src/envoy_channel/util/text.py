"""Measuring, cutting and disarming text that others wrote.

Lengths on the wire are JavaScript's: UTF-16 code units, so a character above U+FFFF counts twice.
"""

import re

# C0 and C1 controls but tab and newline, the bidirectional overrides and isolates, and halves of
# surrogate pairs, which no encoder accepts. `re` compiles it on first use.
_UNPRINTABLE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """`text` with whatever could steer a terminal spelled out, as `\\x1b`. CRLF becomes LF."""
    if text.replace("\n", " ").replace("\t", " ").isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """`text` with `?` for each half of a surrogate pair, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()


def one_line(text: str) -> str:
    """`text` with each run of white space, line breaks included, as one space."""
    return " ".join(text.split())


def utf16_length(text: str) -> int:
    if text.isascii():
        return len(text)
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def head(text: str, limit: int, mark: str = "…") -> str:
    """`text` in at most `limit` UTF-16 units, ending in `mark` if cut. No character is split."""
    if len(text) <= limit and utf16_length(text) <= limit:
        return text
    room = limit - utf16_length(mark)
    if room < 0:
        return ""
    kept = text[:room]
    while (excess := utf16_length(kept) - room) > 0:
        kept = kept[: -((excess + 1) // 2)]
    return kept + mark


def age(seconds: float) -> str:
    """A duration in at most two neighbouring units: `45s`, `3m 10s`, `2h`, `1d 4h`."""
    whole = max(0, int(seconds))
    for size, unit, small_size, small_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            rest = whole % size // small_size
            return f"{whole // size}{unit}" + (f" {rest}{small_unit}" if rest else "")
    return f"{whole}s"


def counted(number: int, noun: str, plural: str = "") -> str:
    """`1 ask`, `2 asks`."""
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
