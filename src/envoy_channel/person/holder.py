"""Keeps a member's person key in memory, and tells it to their own commands only.

A team's hub is on another machine and cannot see who calls, so this small process does the
checking that the local hub does for itself. A session's server is told only the send token, for
what the person typed. The process lasts until the machine restarts or leaves the team.
"""

import contextlib
import os
import sys
from collections.abc import Mapping

from envoy_channel import programs
from envoy_channel.person import secret_socket
from envoy_channel.protocol import team
from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError

_WORD = "person-key"
_LOOK_SECONDS = 30


def key(env: Mapping[str, str]) -> str | None:
    """None if no process holds one. Raises `NotThePerson`."""
    try:
        return secret_socket.ask(socket_path(env), _WORD)
    except secret_socket.NobodyListens:
        return None


def keep(env: Mapping[str, str], person_key: str) -> None:
    """Start a holder. An earlier one ends when it finds its socket gone."""
    import subprocess  # Every command that sends loads this module.

    started = subprocess.run(
        programs.command("person-key", socket_path(env)),
        input=person_key.encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
        check=False,
    )
    if started.returncode:
        raise EnvoyError(f"cannot listen at {socket_path(env)}")


def forget(env: Mapping[str, str]) -> None:
    """End the holder, which a caller wakes to find its socket gone."""
    with contextlib.suppress(secret_socket.NobodyListens), secret_socket.connect(socket_path(env)):
        files.remove_file(socket_path(env))
    files.remove_file(socket_path(env))


def main(argv: list[str]) -> int:
    (path,) = argv
    person_key = sys.stdin.read()
    secrets = {_WORD: lambda: person_key, secret_socket.TYPED: lambda: team.send_token(person_key)}
    listener = secret_socket.bind(path)
    bound = os.stat(path)
    if os.fork():
        os._exit(0)
    listener.settimeout(_LOOK_SECONDS)
    with contextlib.suppress(FileNotFoundError):
        while os.path.samestat(bound, os.stat(path)):
            with contextlib.suppress(TimeoutError):
                secret_socket.answer(listener.accept()[0], secrets)
    return 0


def socket_path(env: Mapping[str, str]) -> str:
    return os.path.join(files.state_home(env), "person-key.sock")
