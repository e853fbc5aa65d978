"""What every fault run needs: a sender's persistence, and a disk that fills."""

import contextlib
import http.client
import json
import resource
import time
import uuid
from urllib.parse import urlsplit

import psutil


class InsistentClient:
    """Repeats a send under one key until the hub says that it is stored."""

    PATIENCE = 90

    def __init__(self, hub):
        self._headers = {"Authorization": f"Bearer {hub.token}", "Content-Type": "application/json"}
        self._http = http.client.HTTPConnection(urlsplit(hub.url).netloc, timeout=10)
        self._closed = False

    def post(self, route, fields):
        """The hub's answer. Raises TimeoutError if none says that the message is stored."""
        body = json.dumps({**fields, "idempotency_key": str(uuid.uuid4())})
        deadline = time.monotonic() + self.PATIENCE
        last = None
        while time.monotonic() < deadline and not self._closed:
            with contextlib.suppress(OSError, http.client.HTTPException):
                self._http.request("POST", f"/v1/messages/{route}", body, self._headers)
                response = self._http.getresponse()
                last = response.read()
                if response.status in (200, 202):
                    return json.loads(last)
                if response.status < 500:  # A restarted hub may not know a session for a moment.
                    deadline = min(deadline, time.monotonic() + 10)
            self._http.close()
            time.sleep(0.05)
        raise TimeoutError(f"never stored; the last answer was {last}")

    def close(self):
        self._closed = True


def fill_disk(pid, seconds):
    """Every write of that process to a file fails, as on a full disk, with no need to mount one."""
    unlimited = resource.RLIM_INFINITY
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        process.rlimit(resource.RLIMIT_FSIZE, (0, unlimited))
        time.sleep(seconds)
        process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
