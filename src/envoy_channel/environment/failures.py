"""Turns an installer's pages of output into one sentence of cause and one of remedy."""

import os
import re
import sys

from envoy_channel import programs
from envoy_channel.util.text import head, one_line, printable

SETUP = os.path.join(os.path.dirname(os.path.dirname(programs.PACKAGE)), "bin", "claude-envoy")

# What the output holds, the cause, and the remedy. The first that matches wins.
_KNOWN = (
    (
        r"ensurepip is not|No module named '?(ensurepip|venv)",
        "this Python has no venv module",
        "Install uv, or the venv package (`sudo apt-get install python3-venv`)",
    ),
    (r"No space left|quota exceeded", "the disk is full", "Free some space"),
    (
        r"CERTIFICATE_VERIFY_FAILED|invalid peer certificate",
        "the package index's certificate is not trusted",
        "Set SSL_CERT_FILE (for uv) or PIP_CERT (for pip) to your network's certificates",
    ),
    (
        r"DO NOT MATCH THE HASHES|Hash mismatch",
        "a download does not match its pinned hash",
        "Check which package index or proxy is in use",
    ),
    (
        r"connection broken|NewConnectionError|ProxyError"
        r"|error sending request|dns error|timed out",
        "the package index cannot be reached",
        "Connect to the network",
    ),
)


def explain(tool: str, output: str) -> str:
    for pattern, cause, remedy in _KNOWN:
        if re.search(pattern, output):
            return f"cannot install the Python libraries: {cause}. {remedy}, then {_again()}"
    # An index's address may carry a password or a token.
    said = re.sub(r"(?<=://)[^/\s]*@", "", one_line(" ".join(output.splitlines()[-6:])))
    said = printable(head(said, 600))
    return (
        f"cannot install the Python libraries: {tool} said: {said} Put that right, then {_again()}"
    )


def old_python() -> str:
    return (
        f"Python 3.11 or later is needed, and the newest found is {sys.version.split()[0]}. "
        f"Install a newer Python, or uv, which fetches one, then {_again()}"
    )


def _again() -> str:
    return f"run `{SETUP} setup`."
