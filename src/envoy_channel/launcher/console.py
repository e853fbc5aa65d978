"""The console scripts of an install by pip, which has the libraries already. They mirror `bin/`."""

import sys

from envoy_channel import programs


def claude_envoy() -> int:
    arguments = sys.argv[1:]
    if program := arguments and {"server": "launch", "hook": "hook"}.get(arguments[0]):
        return programs.run(program, arguments[1:])
    return programs.run("cli", arguments)


def dispatch() -> int:
    return programs.run("dispatch", sys.argv[1:])


def envoy_send() -> int:
    return programs.run("send", sys.argv[1:])
