"""The real nats-server on a loopback port."""

import signal
import socket
import subprocess

from support.sandbox import eventually, free_port, program


class Broker:
    def __init__(self, sandbox, config="", *, port=None):
        """`config` is added to the server's configuration file."""
        self.port = port or free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self._sandbox = sandbox
        self._file = sandbox.tmp / f"nats-{self.port}.conf"
        self._file.write_text(f"listen: 127.0.0.1:{self.port}\n{config}\n")
        self.start()

    def start(self):
        argv = [program("nats-server"), "-c", str(self._file)]
        self.process = self._sandbox.start(argv, stderr=subprocess.DEVNULL)
        eventually(self._listening)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def reload(self, *, without):
        """Go on running, without the lines of its configuration that start so."""
        lines = self._file.read_text().splitlines()
        self._file.write_text("\n".join(line for line in lines if not line.startswith(without)))
        self.process.send_signal(signal.SIGHUP)

    def _listening(self):
        assert self.process.poll() is None, "nats-server refused its configuration"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
