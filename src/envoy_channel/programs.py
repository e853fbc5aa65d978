"""How one of our processes starts another."""

import os
import sys

ENTRY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "__main__.py")


def command(program: str, *arguments: str) -> list[str]:
    """The argv that runs `program` from the same source as this process."""
    return [sys.executable, "-I", ENTRY, program, *arguments]
