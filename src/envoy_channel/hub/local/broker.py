"""The nats-server that a hub runs for itself, in its folder.

It inherits a lock on a file that names its process id. A broker that outlived its keeper is
ended by that id, once the process has shown that it holds the file.
"""

import glob
import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress

from envoy_channel.hub.local.setup import BROKER_CONFIG
from envoy_channel.util import files, locks, pids
from envoy_channel.util.errors import EnvoyError

LOCK = "broker.lock"
STOP_SIGNAL = signal.SIGINT
"""The one on which every release of nats-server closes its files and exits."""


def start(env: Mapping[str, str], folder: str, program: str) -> "subprocess.Popen[bytes]":
    end(folder)
    drop_old_logs(folder)
    with open(os.path.join(folder, LOCK), "r+b", buffering=0) as lock:
        locks.lock_within(lock, 3)
        os.pwrite(lock.fileno(), b"%10d" % 0, 0)
        process = subprocess.Popen(
            [program, "-c", BROKER_CONFIG],
            env=dict(env),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock.fileno()],
        )
        lock.write(b"%10d" % process.pid)
    return process


def end(folder: str) -> None:
    """Return once no broker runs on this folder."""
    for number in (STOP_SIGNAL, signal.SIGKILL):
        send_signal(folder, number)
        with open(os.path.join(folder, LOCK), "rb") as lock:
            if locks.lock_within(lock, 3):
                return
    raise EnvoyError(f"an earlier nats-server still uses {folder}")


def send_signal(folder: str, number: int) -> None:
    path = os.path.join(folder, LOCK)
    with open(path, "a+b", opener=files.open_private) as lock:
        if locks.try_lock(lock):
            return
        lock.seek(0)
        pid = int(lock.read() or 0)
    if pid and pids.holds(pid, path):
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def last_words(folder: str) -> str:
    try:
        with open(os.path.join(folder, "nats.log"), errors="replace") as log:
            faults = [line for line in log if "[FTL]" in line]
    except OSError:
        faults = []
    return faults[-1].partition("[FTL]")[2].strip() if faults else "it logged no cause"


def drop_old_logs(folder: str) -> None:
    """The broker rotates its log and deletes none."""
    for name in sorted(glob.glob("nats.log.*", root_dir=folder))[:-1]:
        files.remove_file(os.path.join(folder, name))
