"""How the model of a fault run reads its mail. Standard library only: the scripted host uses it."""

import re

READ_TOOL = "mcp__plugin_claude-envoy_envoy__envoy_read"

_MARK = re.compile(r"#m(\d+)#")


def body(number, size):
    """A message that is marked at its very end, so that a summary or a cut copy does not count.

    The mark is there twice, in case a page ends in the middle of one.
    """
    return f"Report {number}\n{'filler ' * (size // 7)}\n#m{number}# #m{number}#"


def marks(text):
    """The numbers of the messages whose end is in `text`."""
    return {int(number) for number in _MARK.findall(text)}


def wants_to_read(new_text, *, just_read):
    """Whether to call `envoy_read` now. The model does as it is told, and never polls."""
    if just_read and marks(new_text):
        return True
    asking = [line for line in new_text.splitlines() if "envoy_read" in line]
    asking = [line for line in asking if "No such tool" not in line]
    if marks(new_text):  # A wake-up asks for the call only if no mail came with it.
        asking = [line for line in asking if "envoy-wake" not in line]
    return bool(asking)
