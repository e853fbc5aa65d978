"""Just enough of a document parser: blocks are what blank lines separate."""

import re

_KINDS = {"#": "heading", "|": "table", ">": "blockquote"}


def blocks_of(text):
    """Blocks in document order, parents first, with offsets in UTF-8 bytes."""
    blocks = []
    chunks = re.finditer(rb"(?ms)^:::ask\{.*?^:::$|^[^\n].*?(?=\n\n|\n?\Z)", text.encode())
    for number, chunk in enumerate(chunks, 1):
        source = chunk[0].decode()
        if not source.startswith(":::ask{"):
            kind = _KINDS.get(source[0], "paragraph")
            blocks.append(_block(f"{kind[0]}-{number}", kind, *chunk.span()))
            if kind == "table":
                blocks[-1]["table"] = {"rows": _rows(source)}
        for ask in re.finditer(rb"(?ms)^(?:> )?(:::ask\{#([^ }]+).*?^(?:> )?:::)$", chunk[0]):
            start, end = (chunk.start() + offset for offset in ask.span(1))
            blocks.append(_block(ask[2].decode(), "ask", start, end))
    return blocks


def _block(name, kind, start, end):
    block = {"id": name, "type": kind, "from": start, "to": end, "token": f"sha256:{name}"}
    return block | {"references": {"comments": 0, "asks": int(kind == "ask")}}


def _rows(source):
    lines = [line.strip("| ").split(" | ") for line in source.split("\n") if "---" not in line]
    return [
        {
            "id": f"r-{row}",
            "index": row,
            "cells": [
                {"id": f"c-{row}-{column}", "row": row, "column": column}
                | {"header": lines[0][column], "text": text}
                for column, text in enumerate(cells)
            ],
        }
        for row, cells in enumerate(lines)
    ]
