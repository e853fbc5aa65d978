"""Passes a hook's input to the session's server, and prints its answer: `deliver <folder>`.

`hooks/envoy-hook.sh` runs this only while mail waits. It never fails, since mail that is not
delivered now stays pending.
"""

import os
import socket
import sys

from envoy_channel.util import files

_SECONDS = 3  # Less than the hook's timeout, which Claude Code would show as an error.


def main(argv: list[str]) -> int:
    request = sys.stdin.buffer.read().replace(b"\n", b" ")
    try:
        os.chdir(argv[0])  # The full path may be too long for a socket's address.
        with socket.socket(socket.AF_UNIX) as server:
            server.settimeout(_SECONDS)
            server.connect("v1.socket")
            server.sendall(request + b"\n")
            answer = server.makefile("rb").readline()
            if answer.endswith(b"\n"):
                sys.stdout.buffer.write(answer)
                sys.stdout.flush()
                server.sendall(b"{}\n")  # Without this the server takes the mail back.
    except ConnectionRefusedError:  # The server was killed. Spare later hooks the call.
        files.remove_file("v1.mail")
    except OSError:
        pass
    return 0
