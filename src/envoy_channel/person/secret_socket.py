"""A Unix socket that tells secrets to the person only, so that they need not be on disk.

The caller sends one word, with its terminal attached. The kernel says which process it is, and the
answer is one JSON object: `secret`, or `refused` or `error` with a reason.
"""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator, Mapping

from envoy_channel.person import presence
from envoy_channel.util import files, jsontext
from envoy_channel.util.errors import EnvoyError

TYPED = "send-token"
"""The one word that comes with an agent program's connection in place of a terminal."""

_SECONDS = 10
_LONGEST_ADDRESS = 100
_SOL_LOCAL = 0
_LOCAL_PEERPID = 2


class NobodyListens(EnvoyError):
    """No process holds the socket."""


def bind(path: str) -> socket.socket:
    files.remove_file(path)
    files.private_dir(os.path.dirname(path))
    listening = socket.socket(socket.AF_UNIX)
    with _address(path) as address:
        listening.bind(address)
    os.chmod(path, 0o600)
    listening.listen()
    return listening


def connect(path: str) -> socket.socket:
    """Raises `NobodyListens`."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_SECONDS)
    try:
        with _address(path) as address:
            connection.connect(address)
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
            _check_caller(connection, word, next(iter(attached), None))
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


def ask(path: str, word: str, proof: int | None = None) -> str:
    """The secret that `word` names. Raises `NotThePerson` or `NobodyListens`."""
    attached = presence.own_terminal() if proof is None else proof
    with connect(path) as connection, connection.makefile("rb") as incoming:
        socket.send_fds(connection, [word.encode()], [attached])
        reply = jsontext.parse_object(incoming.read()) or {"error": f"{path} gave no answer"}
    if "refused" in reply:
        raise presence.NotThePerson(reply["refused"])
    if "error" in reply:
        raise EnvoyError(reply["error"])
    return str(reply["secret"])


def _check_caller(connection: socket.socket, word: bytes, attached: int | None) -> None:
    if word != TYPED.encode() or attached is None:
        presence.require_person(peer_pid(connection), attached)
        return
    with socket.socket(fileno=os.dup(attached)) as from_agent:
        # Any process can connect to the agent program, or inherit one of its pipes.
        accepted = from_agent.getsockname() and not from_agent.getpeername()
        if from_agent.family != socket.AF_UNIX or not accepted:
            raise presence.NotThePerson("the agent program did not make that connection")
        presence.require_agents_prompt(peer_pid(connection), peer_pid(from_agent))


@contextlib.contextmanager
def _address(path: str) -> Iterator[str]:
    """A socket's address is short. For a long path, the working folder changes for a moment."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield path
        return
    with contextlib.chdir(os.path.dirname(path)):
        yield os.path.basename(path)


def peer_pid(connection: socket.socket) -> int:
    """0 for a process that this one's container cannot see."""
    if sys.platform == "darwin":
        return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("iII", credentials)[0])
