"""Machines in network namespaces of their own, joined by a switch that leads nowhere else."""

import itertools
import os
import subprocess

from support.sandbox import Sandbox, eventually, program


class Namespace:
    """Lasts as long as the process that holds it, which ends with `sandbox`."""

    def __init__(self, sandbox):
        holder = Sandbox.start(sandbox, [program("unshare"), "--net", "sleep", "infinity"])
        self.pid = holder.pid
        ours = os.readlink("/proc/self/ns/net")
        eventually(lambda: holder.poll() is not None or os.readlink(self._file) != ours)
        assert holder.poll() is None, "this user cannot make a network namespace"
        self.enter = [program("nsenter"), f"--net={self._file}"]
        self.ip("link set lo up")

    @property
    def _file(self):
        return f"/proc/{self.pid}/ns/net"

    def ip(self, *commands):
        argv = [*self.enter, program("ip"), "-batch", "-"]
        subprocess.run(argv, input="\n".join(commands), text=True, check=True)


class Network:
    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._numbers = itertools.count(1)
        self.switch = Namespace(sandbox)
        self.switch.ip("link add switch type bridge", "link set switch up")

    def machine(self):
        return self._sandbox.keep(Machine(self.switch, next(self._numbers)))


class Machine(Sandbox):
    """A sandbox whose programs have an address of their own, and their own loopback."""

    def __init__(self, switch, number):
        super().__init__()
        self.address = f"10.77.0.{number}"
        self.namespace = Namespace(self)
        self._switch = switch
        self._port = f"port{number}"
        switch.ip(
            f"link add {self._port} type veth peer name wire netns {self.namespace.pid}",
            f"link set {self._port} master switch up",
        )
        self.namespace.ip(f"address add {self.address}/24 dev wire", "link set wire up")

    def run(self, argv, **options):
        return super().run([*self.namespace.enter, *argv], **options)

    def start(self, argv, **options):
        return super().start([*self.namespace.enter, *argv], **options)

    def cut(self):
        """Its packets vanish, and nobody is told."""
        self._switch.ip(f"link set {self._port} nomaster")

    def mend(self):
        self._switch.ip(f"link set {self._port} master switch")
