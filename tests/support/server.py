"""The channel server as a real process, driven over stdio the way Claude Code drives it."""

import itertools
import json
import subprocess
import threading

from support import tool_results
from support.sandbox import PATIENCE

CLIENT = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "claude-code", "version": "0"},
}


class ToolFailed(Exception):
    pass


class Server:
    """By default a session that trusts the channel, on the sandbox's settings."""

    def __init__(self, sandbox, session_id, *, env=None, argv=None, stderr=None, client=None):
        self.id = session_id
        self.log = sandbox.tmp / f"server-{next(_numbers)}.log"
        defaults = {
            "CLAUDE_CODE_SESSION_ID": session_id,
            "CLAUDE_PLUGIN_DATA": sandbox.data,
            "CLAUDE_PROJECT_DIR": sandbox.project,
            "ENVOY_CHANNEL_LOADED": "1",
        }
        with self.log.open("wb") as log:
            self.process = sandbox.start(
                argv or sandbox.command("server"),
                env={**defaults, **(env or {})},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr or log,
            )
        self.shown = []
        """The params of each channel notification, in order."""
        self.reading = threading.Event()
        """Clear it to stop reading stdout, as a busy client would."""
        self.reading.set()
        self._replies = {}
        self._changed = threading.Condition()
        self._hanging_up = False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        hello = CLIENT | ({"clientInfo": {"name": client, "version": "0"}} if client else {})
        self.hello = self.request("initialize", hello)["result"]
        self.write({"method": "notifications/initialized"})

    def _read(self):
        with self.process.stdout as stdout:
            for line in stdout:
                self.reading.wait()
                if not line.endswith(b"\n"):  # Killed in mid-write.
                    break
                message = json.loads(line)
                with self._changed:
                    if message.get("method") == "notifications/claude/channel":
                        self.shown.append(message["params"])
                    elif "id" in message:
                        self._replies[message["id"]] = message
                    self._changed.notify_all()
                if self._hanging_up:
                    break

    def write(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def wait(self, check, timeout=PATIENCE):
        with self._changed:
            found = self._changed.wait_for(check, timeout)
        assert found, f"nothing after {timeout} s; the server said:\n{self.log.read_text()}"
        return found

    def request(self, method, params=None, timeout=PATIENCE):
        number = next(_numbers)
        self.write({"id": number, "method": method, "params": params or {}})
        return self.wait(lambda: self._replies.pop(number, None), timeout)

    def call(self, tool, /, **arguments):
        """A tool's result as data. An `isError` result raises `ToolFailed`."""
        result = self.request("tools/call", {"name": tool, "arguments": arguments})["result"]
        text = result["content"][0]["text"]
        if result.get("isError"):
            raise ToolFailed(text)
        return tool_results.parse(tool, text)

    def ready(self):
        """Wait until the session has registered."""
        self.call("envoy_list")
        return self

    def cards(self, text=""):
        return [card for card in list(self.shown) if text in card["content"]]

    def wait_for(self, text, timeout=PATIENCE):
        """The first notification that holds `text`."""
        return self.wait(lambda: self.cards(text), timeout)[0]

    def close_stdout(self):
        """Hang up on the server's output, as a client that has crashed would."""
        self._hanging_up = True
        self.request("ping")
        self._reader.join(10)

    def stop(self):
        self.process.stdin.close()
        return self.process.wait(10)

    def kill(self):
        """What it had already written is still read."""
        self.process.kill()
        self.process.wait()
        self.reading.set()


_numbers = itertools.count(1)
