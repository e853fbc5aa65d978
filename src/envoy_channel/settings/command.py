"""Runs a `!command` once."""

import os
from collections.abc import Mapping
from typing import NamedTuple

SECONDS = 10.0
TIMED_OUT = "did not finish within 10 s"
MAX_OUTPUT = 1 << 16


class Outcome(NamedTuple):
    output: str = ""
    failure: str | None = None
    """Completes "the command ..."."""

    def __repr__(self) -> str:
        return f"Outcome(failure={self.failure!r})"


def run(env: Mapping[str, str], text: str, directory: str) -> Outcome:
    import tempfile

    try:
        # A pipe would be held open by any child that the command leaves in the background.
        # This file is private and has no name.
        with tempfile.TemporaryFile() as stdout:
            status = _shell(env, text, directory, stdout.fileno())
            stdout.seek(0)
            output = stdout.read(MAX_OUTPUT + 1)
    except OSError as error:
        return Outcome(failure=f"could not start ({error.strerror})")
    except ValueError:
        return Outcome(failure="could not start (it holds a character that no command can)")
    if status is None:
        return Outcome(failure=TIMED_OUT)
    if status:
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        return Outcome(failure=how)
    if len(output) > MAX_OUTPUT:
        return Outcome(failure="printed more than 64 KiB")
    value = output.decode("utf-8-sig", errors="replace").strip()
    return Outcome(value) if value else Outcome(failure="printed nothing")


def _shell(env: Mapping[str, str], text: str, directory: str, stdout: int) -> int | None:
    """The shell's status, or None if it ran out of time. Nothing it started survives."""
    import signal
    import subprocess

    with subprocess.Popen(
        ["/bin/sh", "-c", text],
        cwd=directory,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        try:
            return shell.wait(SECONDS)
        except subprocess.TimeoutExpired:
            return None
        finally:
            try:
                os.killpg(shell.pid, signal.SIGKILL)
            except (ProcessLookupError, PermissionError):
                pass
