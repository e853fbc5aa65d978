"""A Unix socket that tells secrets to the person only, so that they need not be on disk.

The caller sends one word, with its terminal attached. The kernel says which process it is, and the
answer is one JSON object: `secret`, or `refused` or `error` with a reason.
"""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Callable, Mapping

from envoy_channel.person import presence
from envoy_channel.util import files, jsontext
from envoy_channel.util.errors import EnvoyError

_SECONDS = 10
_SOL_LOCAL = 0
_LOCAL_PEERPID = 2


class NobodyListens(EnvoyError):
    """No process holds the socket."""


def bind(path: str) -> socket.socket:
    """Listen at `path`. It changes the working folder for a moment, so no thread may be busy."""
    folder, name = os.path.split(path)
    files.remove_file(path)
    listening = socket.socket(socket.AF_UNIX)
    # A socket's address holds about a hundred bytes, which the full path may exceed.
    with contextlib.chdir(files.private_dir(folder)):
        listening.bind(name)
    os.chmod(path, 0o600)
    listening.listen()
    return listening


def connect(path: str) -> socket.socket:
    """Raises `NobodyListens`. It too changes the working folder for a moment."""
    folder, name = os.path.split(path)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_SECONDS)
    try:
        with contextlib.chdir(folder):
            connection.connect(name)
    except OSError as error:
        connection.close()
        raise NobodyListens(f"nothing answers at {path}: {error.strerror}") from error
    return connection


def answer(connection: socket.socket, secrets: Mapping[str, Callable[[], str]]) -> None:
    """Serve one caller, who may ask for any of `secrets` by its word."""
    with connection, contextlib.suppress(OSError):
        connection.settimeout(1)
        word, attached, _, _ = socket.recv_fds(connection, 64, 1)
        try:
            presence.require_person(_peer_pid(connection), next(iter(attached), None))
            tell = secrets.get(word.decode(errors="replace"))
            reply = {"secret": tell()} if tell else {"error": "this hub is too old for that"}
        except presence.NotThePerson as refusal:
            reply = {"refused": refusal.why}
        except (EnvoyError, OSError) as error:
            reply = {"error": str(error)}
        finally:
            for descriptor in attached:
                os.close(descriptor)
        connection.sendall(jsontext.encode(reply))


def ask(path: str, word: str) -> str:
    """The secret that `word` names. Raises `NotThePerson` or `NobodyListens`."""
    terminal = presence.own_terminal()
    with connect(path) as connection, connection.makefile("rb") as incoming:
        socket.send_fds(connection, [word.encode()], [terminal])
        reply = jsontext.parse_object(incoming.read()) or {"error": f"{path} gave no answer"}
    if "refused" in reply:
        raise presence.NotThePerson(reply["refused"])
    if "error" in reply:
        raise EnvoyError(reply["error"])
    return str(reply["secret"])


def _peer_pid(connection: socket.socket) -> int:
    """0 for a process that this one's container cannot see."""
    if sys.platform == "darwin":
        return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("iII", credentials)[0])
