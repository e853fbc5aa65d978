"""The one way in which a test acts as the person: a command in a terminal window of its own."""

import contextlib
import os
import pty
import select
import subprocess
import termios
from pathlib import Path

from envoy_channel.net import local_hub
from support.installed import SHIM
from support.sandbox import eventually

# A window's shell is no child of whatever runs the tests, which may be an agent. So the shell that
# is started here leaves a second one behind, which waits for a line that says the first has gone.
_WINDOW = r'exec 3<&0; (read _; "$@"; printf "\nstatus %s" "$?" >&2) <&3 3<&- &'
_FILES_OF_1_0 = {"person-token": "person-token", "broker-seed": "hub.nk"}


def at_terminal(sandbox, *arguments, typed="", password=None, env=None, cwd=None, under=()):
    """`claude-envoy` as a person runs it. `under` is a command that starts it in their place.

    The result's `screen` is what was written to the terminal itself.
    """
    argv = [*under, SHIM, *map(str, arguments)]
    with contextlib.ExitStack() as stack:
        keyboard, terminal = pty.openpty()
        stack.callback(os.close, keyboard)
        stack.callback(os.close, terminal)
        window = sandbox.start(
            ["sh", "-c", _WINDOW, "window", *argv],
            env=env,
            cwd=cwd or sandbox.project,
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        window.wait()
        os.write(keyboard, f"\n{typed}".encode())
        if password:  # A prompt for one drops what was typed ahead.
            eventually(lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO)
            os.write(keyboard, f"{password}\n".encode())
        out, errors = window.communicate(timeout=60)
        screen = b""
        while select.select([keyboard], [], [], 0)[0]:
            screen += os.read(keyboard, 4096)
    errors, _, status = errors.rpartition("\nstatus ")
    done = subprocess.CompletedProcess(argv, int(status), out, errors)
    done.screen = screen.decode(errors="replace")
    return done


def hub_secret(sandbox, env, name):
    """What `claude-envoy hub NAME` prints. Release 1.0.0, which some tests run, had files."""
    file = Path(local_hub.path(env, _FILES_OF_1_0[name]))
    if file.exists():
        return file.read_text().strip()
    done = at_terminal(sandbox, "hub", name, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
