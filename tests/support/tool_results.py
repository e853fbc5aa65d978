"""A tool's result as data."""

import json
import re

_READ = re.compile(
    r"(?P<mail>.*?)"
    r"(?:\n?\[(?:(?P<more>\d+) more: call envoy_read again|Go on with offset=(?P<offset>\d+))\])?"
    r"(?:\nreceipt: (?P<receipt>\w+))?",
    re.DOTALL,
)


def parse(tool, text):
    """`envoy_read` answers in text, which becomes `mail`, `more`, `next_offset`, `receipt`."""
    if tool != "envoy_read":
        return json.loads(text)
    parts = _READ.fullmatch("" if text == "No mail is waiting." else text)
    result = {"mail": parts["mail"], "more": int(parts["more"] or 0)}
    if parts["offset"]:
        result["next_offset"] = int(parts["offset"])
    if parts["receipt"]:
        result["receipt"] = parts["receipt"]
    return result
