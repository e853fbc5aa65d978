"""Runs a program when the environment may not exist yet: `bootstrap <program> [arguments]`."""

from __future__ import annotations

import os
import sys

from envoy_channel import programs
from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError

BUILD_ONLY = "--build"


def main(argv: list[str]) -> int:
    program, *arguments = argv
    new_enough = sys.version_info[:2] >= (3, 11)
    if new_enough:
        _remember_python()
    if program == "launch":
        from envoy_channel.launcher import server

        return server.launch(libraries=False)
    if program in programs.STANDARD_LIBRARY_ONLY and new_enough:
        programs.python_with_libraries = _environment
        return programs.run(program, arguments)
    if program == "hook":  # The server says what is missing.
        return 0
    try:
        python = _environment(check=True)
    except EnvoyError as error:
        _say(str(error) if program == BUILD_ONLY else f"claude-envoy: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    if program != BUILD_ONLY:
        os.execv(python, programs.command_on(python, program, *arguments))
    return 0


def _environment(*, check: bool = False) -> str:
    from envoy_channel.environment import build

    return build.ensure(os.environ, _say, check=check)


def _say(text: str) -> None:
    try:
        os.write(2, f"{text}\n".encode(errors="replace"))
    except BrokenPipeError:  # The session that asked for the build has ended. The next one gains.
        pass


def _remember_python() -> None:
    link = os.path.join(files.cache_home(os.environ), "python")
    if os.path.exists(link):
        return
    try:
        files.private_dir(os.path.dirname(link))
        files.remove_file(link)  # It may dangle.
        os.symlink(os.path.realpath(sys.executable), link)
    except OSError:  # It only saves the search.
        pass
