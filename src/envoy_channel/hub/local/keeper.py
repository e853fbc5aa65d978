"""Keeps the local hub's listener and broker running, until the listener ends of its own accord.

The keeper owns the HTTP socket, so requests wait rather than fail while a listener restarts.
"""

import json
import logging
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import IO

from envoy_channel import __version__, programs
from envoy_channel.hub.local import broker, setup
from envoy_channel.hub.local.setup import READY
from envoy_channel.net import local_hub
from envoy_channel.util import files, locks
from envoy_channel.util.errors import EnvoyError

LOOK_SECONDS = 1.0
FAILURES = 3
"""How many starts in a row may fail. The next session then starts a hub afresh, and is told why."""

log = logging.getLogger(__name__)


def main(env: Mapping[str, str]) -> int:
    if os.fork():  # The starter must not be left with a child to wait for.
        os._exit(0)
    os.umask(0o077)
    try:
        with ExitStack() as stack:
            lock = stack.enter_context(open(local_hub.path(env, local_hub.RUN_LOCK), "ab"))
            if not locks.lock_within(lock, local_hub.STOP_SECONDS):
                raise EnvoyError("an earlier hub has not finished stopping")
            setup.open_log(env, "keeper.log")
            files.remove_file(local_hub.path(env, local_hub.STOP_REQUEST))
            Keeper(env, lock).run()
    except (EnvoyError, OSError) as error:
        if logging.root.handlers:
            log.error("%s", error)
        print(error)
        return 1
    return 0


class Keeper:
    """The parent of the hub's two processes. It owns them, the HTTP socket and `hub.json`."""

    def __init__(self, env: Mapping[str, str], lock: IO[bytes]) -> None:
        self._env = env
        self._folder = local_hub.path(env)
        self._lock = lock
        self._http, self._nats_port = setup.open_ports(env)
        self._nats_url = f"nats://{setup.HOST}:{self._nats_port}"
        self._notice_path = local_hub.path(env, local_hub.NOTICE)
        self._notice: IO[bytes] | None = None
        self._stopping = False
        self._failures = {"broker": 0, "listener": 0}
        self._signals, self._signalled = socket.socketpair()
        self._signalled.setblocking(False)
        signal.set_wakeup_fd(self._signalled.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._ask_to_stop)

    def run(self) -> None:
        """Returns once the hub has stopped."""
        with ExitStack() as stack:
            self._start_listener()  # First, since its imports take longer than all the rest.
            try:
                self._setup = setup.prepare_broker(self._env, self._nats_port)
                self._start_broker()
            except BaseException:
                self._listener.kill()
                raise
            stack.callback(self._stop_broker)
            stack.callback(self._stop_listener)
            self._let_listener_connect()
            while not self._stopping and not self._is_disowned():
                self._attend()

    def _attend(self) -> None:
        """Wait for one event, such as a death or a signal, and deal with it."""
        if self._broker.poll() is not None:
            lasted = time.monotonic() - self._broker_started > 5
            killed = self._broker.returncode < 0
            self._count("broker", broker.last_words(self._folder), failed=not (lasted or killed))
            self._start_broker()
            self._announce()
            return
        readable, _, _ = select.select([self._signals, self._link], [], [], LOOK_SECONDS)
        if self._is_disowned():
            return
        if self._link in readable:
            self._hear_listener()
        elif readable:
            self._signals.recv(4096)
        elif os.path.exists(local_hub.path(self._env, local_hub.STOP_REQUEST)):
            self._stopping = True

    def _is_disowned(self) -> bool:
        """Whether our files were deleted. The folder may by now be another hub's."""
        if self._notice and not locks.is_at(self._notice, self._notice_path):
            return True
        return not locks.is_at(self._lock, local_hub.path(self._env, local_hub.RUN_LOCK))

    def _stop_listener(self) -> None:
        if self._is_disowned():  # A clean stop would write in the folder.
            self._broker.kill()
            self._listener.kill()
        else:
            files.remove_file(self._notice_path)
        _end(self._listener, signal.SIGTERM, 6)

    def _stop_broker(self) -> None:
        _end(self._broker, broker.STOP_SIGNAL, 3)

    def _ask_to_stop(self, *_: object) -> None:
        self._stopping = True

    def _hear_listener(self) -> None:
        """The listener says that it is ready, or why it failed, or has closed the link."""
        with suppress(ConnectionError):
            if words := self._link.recv(4096):
                self._said += words
                if self._said == READY:
                    self._announce()
                return
        self._link.close()
        status = self._listener.wait()
        if status == 0:
            self._stopping = True
            return
        lines = self._said.removeprefix(READY).decode(errors="replace").splitlines()
        cause = lines[-1] if lines else f"status {status}"
        if status > 0 and not self._notice:
            raise EnvoyError(cause)
        self._count("listener", cause, failed=status > 0 and not self._said.startswith(READY))
        self._start_listener()
        self._let_listener_connect()

    def _count(self, name: str, cause: str, *, failed: bool) -> None:
        self._failures[name] = self._failures[name] + 1 if failed else 0
        if self._failures[name] >= FAILURES:
            raise EnvoyError(f"the {name} keeps failing: {cause}")
        log.warning("the %s ended (%s); starting it again", name, cause)

    def _start_broker(self) -> None:
        self._broker = broker.start(self._setup.env, self._folder, self._setup.program)
        self._broker_started = time.monotonic()

    def _start_listener(self) -> None:
        """Either end of the link learns of the other's death when it closes."""
        self._said = b""
        self._link, theirs = socket.socketpair()
        with theirs:
            self._listener = subprocess.Popen(
                programs.command("hub", "listen", str(self._http.fileno()), self._nats_url),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[self._http.fileno(), self._lock.fileno()],
            )

    def _let_listener_connect(self) -> None:
        with suppress(ConnectionError):  # It has failed already, and the link has the cause.
            self._link.sendall(self._setup.hub_seed.encode())

    def _announce(self) -> None:
        """Write `hub.json`, once the listener has been ready."""
        if not self._notice and self._said != READY:
            return
        notice: local_hub.Notice = {
            "format": local_hub.FORMAT,
            "release": __version__,
            "url": f"http://{setup.HOST}:{self._http.getsockname()[1]}",
            "nats_url": self._nats_url,
            "pid": self._listener.pid,
            "broker_pid": self._broker.pid,
            "keeper_pid": os.getpid(),
        }
        path = self._notice_path
        try:
            file = open(path + ".new", "wb", buffering=0)  # noqa: SIM115 - held as a lock
            locks.try_lock(file)
            file.write(json.dumps(notice).encode())
            os.replace(file.name, path)
        except OSError:
            if self._notice:  # On a full disk the old notice still has the right addresses.
                return
            raise
        if self._notice:
            self._notice.close()
        else:
            with open(os.devnull, "wb") as nowhere:  # Lets the starter go.
                os.dup2(nowhere.fileno(), 1)
                os.dup2(nowhere.fileno(), 2)
        self._notice = file


def _end(child: "subprocess.Popen[bytes]", number: int, seconds: float) -> None:
    child.send_signal(number)
    child.send_signal(signal.SIGCONT)
    try:
        child.wait(seconds)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
