"""A real channel server in a process of its own, with this process in Claude Code's place."""

import itertools
import json
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from typing import IO, Any, Self

from envoy_channel import __version__, programs
from envoy_channel.protocol.handshake import REVISIONS
from envoy_channel.protocol.http import Json
from envoy_channel.util.errors import EnvoyError

# From a shell inside a session these would lend it that session's identity.
_NOT_INHERITED = ("CLAUDE", "LEGION_", "ENVOY_SESSION_", "ENVOY_DRIVEN")
_SETTINGS = "CLAUDE_CONFIG_DIR"


class StdioSession:
    """`folder` holds its state. Every wait fails after `patience` seconds."""

    def __init__(
        self, env: Mapping[str, str], session_id: str, title: str, folder: str, *, patience: float
    ) -> None:
        self.id = session_id
        self._patience = patience
        self._numbers = itertools.count()
        self._incoming: queue.Queue[Json | None] = queue.Queue()
        self._unclaimed: list[Json] = []
        self._last_words = ""
        own = {
            "ENVOY_SESSION_ID": session_id,
            "ENVOY_SESSION_TITLE": title,
            "ENVOY_CHANNEL_LOADED": "1",
            "CLAUDE_PLUGIN_DATA": folder,
            "CLAUDE_PROJECT_DIR": folder,
        }
        self._process = subprocess.Popen(
            programs.command("launch"),
            env={k: v for k, v in env.items() if k == _SETTINGS or not k.startswith(_NOT_INHERITED)}
            | own,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        threading.Thread(target=self._read, args=[self._process.stdout], daemon=True).start()
        threading.Thread(target=self._read_log, args=[self._process.stderr], daemon=True).start()

    def __enter__(self) -> Self:
        client = {"name": "claude-envoy", "version": __version__}
        hello = {"protocolVersion": REVISIONS[0], "capabilities": {}, "clientInfo": client}
        try:
            self._request("initialize", hello)
            self._write({"method": "notifications/initialized"})
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def call(self, tool: str, **arguments: Any) -> Any:
        result = self._request("tools/call", {"name": tool, "arguments": arguments})
        text = result["content"][0]["text"]
        if result.get("isError"):
            raise EnvoyError(f"{tool} failed: {text}")
        return json.loads(text)

    def wait_connected(self) -> None:
        deadline = time.monotonic() + self._patience
        while not (status := self.call("envoy_status"))["connected"]:
            if status.get("problem") or time.monotonic() > deadline:
                raise EnvoyError(status.get("problem") or "the session did not connect")
            time.sleep(0.02)

    def card(self, event_id: str) -> str:
        """The text that the model would be shown for a message."""

        def is_it(message: Json) -> bool:
            return bool(message.get("params", {}).get("meta", {}).get("event_id") == event_id)

        return str(self._wait(is_it, "message")["params"]["content"])

    def _request(self, method: str, params: Json) -> Json:
        number = next(self._numbers)
        self._write({"id": number, "method": method, "params": params})
        reply = self._wait(lambda message: message.get("id") == number, f"answer to {method}")
        if "error" in reply:
            raise EnvoyError(f"the server refused {method}: {reply['error'].get('message')}")
        return dict(reply["result"])

    def _wait(self, wanted: Callable[[Json], bool], what: str) -> Json:
        deadline = time.monotonic() + self._patience
        while not (found := next(filter(wanted, self._unclaimed), None)):
            try:
                message = self._incoming.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                raise self._failure(f"gave no {what} in {self._patience:g} s") from None
            if message is None:
                raise self._failure("ended early")
            self._unclaimed.append(message)
        self._unclaimed.remove(found)
        return found

    def _failure(self, what: str) -> EnvoyError:
        said = f"; it last said: {self._last_words}" if self._last_words else ""
        return EnvoyError(f"the session's server {what}{said}")

    def _write(self, message: Json) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self._process.stdin.flush()
        except BrokenPipeError:
            raise self._failure("ended early") from None

    def _read(self, stdout: IO[bytes]) -> None:
        for line in stdout:
            if line.endswith(b"\n"):  # A kill can cut the last line.
                self._incoming.put(json.loads(line))
        self._incoming.put(None)

    def _read_log(self, stderr: IO[bytes]) -> None:
        for line in stderr:
            self._last_words = line.decode(errors="replace").strip()
