"""Gemini CLI's hook: passes its input to the session's server, and prints the answer.

The hook and the server are children of one process, and meet in the folder named after it. The
hook never fails, since mail that is not delivered now stays pending.
"""

import os
import socket
import sys
import time

from envoy_channel.util import files, jsontext

START = "v1.gemini-start"
"""The input of the latest SessionStart, which may come before the server runs."""
ADDRESS = "v1.gemini-socket"
"""Holds the path of the server's socket. This folder's own may be too long for one."""
SUBAGENT_TOOL = "invoke_agent"
SECONDS = 4.0
_STARTING_SECONDS = 30.0


def folder() -> str:
    return files.hook_folder(files.data_dir(os.environ), os.getppid())


def main(argv: list[str]) -> int:
    event = jsontext.parse_object(sys.stdin.buffer.read()) or {}
    for large in ("prompt", "tool_input", "tool_response"):
        event.pop(large, None)
    request = jsontext.encode(event) + b"\n"
    try:
        if event.get("hook_event_name") == "SessionStart":
            files.replace_file(os.path.join(folder(), START), request)
        elif event.get("hook_event_name") == "BeforeAgent":
            _wait_for_server()
        _ask(request)
    except OSError:
        pass
    return 0


def _wait_for_server() -> None:
    """The first prompt of `gemini -p` comes before the server has loaded."""
    start = os.path.join(folder(), START)
    if os.path.exists(start) and time.time() - os.path.getmtime(start) < _STARTING_SECONDS:
        deadline = time.monotonic() + SECONDS
        while not os.path.exists(os.path.join(folder(), ADDRESS)) and time.monotonic() < deadline:
            time.sleep(0.05)


def _ask(request: bytes) -> None:
    with open(os.path.join(folder(), ADDRESS), "rb") as file:
        path = file.read()
    with socket.socket(socket.AF_UNIX) as server:
        server.settimeout(SECONDS)
        server.connect(path)
        server.sendall(request)
        answer = server.makefile("rb").readline()
    if answer.endswith(b"\n"):
        sys.stdout.buffer.write(answer)
