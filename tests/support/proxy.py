"""A loopback network path that a test can freeze or cut."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, target_port):
        self.accepted = 0
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._frozen = [], set()
        self._closed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._sockets.append(self._listener)
        self.cut()

    def freeze(self):
        """Open connections carry nothing more, and say nothing of it. New ones work."""
        self._frozen.update(self._sockets)

    def cut(self):
        while self._sockets:
            with self._sockets.pop() as end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def inject(self, data):
        """Send `data` to the newest client, as if from the server."""
        self._sockets[-1].sendall(data)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                self._sockets += [far, near]
                self.accepted += 1
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and source not in self._frozen:
                sink.sendall(data)
        if source in self._frozen:
            self._closed.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
