"""Release 1.0.0, taken from git history, to write old state and to talk to."""

import json
import subprocess
from pathlib import Path

from support.hub import Client
from support.sandbox import ROOT, program

COMMIT = "6be6b3f47b9f441a6288b3b2ae24de728ee6dddb"


class Release:
    """A checkout of the plugin, used through its commands only."""

    def __init__(self, sandbox, root=ROOT):
        self._sandbox = sandbox
        self.root = root
        self.command = str(root / "bin" / "claude-envoy")

    @classmethod
    def first(cls, sandbox):
        """1.0.0. It runs on the libraries of the tests."""
        root = sandbox.folder("release-1.0.0")
        argv = [program("git"), "-C", ROOT, "archive", COMMIT]
        archive = subprocess.run(argv, capture_output=True, check=False)
        assert archive.returncode == 0, f"commit {COMMIT} is missing; run `git fetch --unshallow`"
        subprocess.run([program("tar"), "-x", "-C", root], input=archive.stdout, check=True)
        return cls(sandbox, root)

    def run(self, *arguments):
        return self._output([self.command, *arguments])

    def dispatch(self, session_id, *arguments):
        env = {"DISPATCH_HOST": "claude", "CLAUDE_CODE_SESSION_ID": session_id}
        return self._output([str(self.root / "bin" / "dispatch"), *arguments], env)

    def start_hub(self):
        hub = json.loads(self.run("hub", "start", "--json"))
        return Client(self._sandbox, hub["url"], Path(hub["token_file"]).read_text().strip())

    def _output(self, argv, env=None):
        done = self._sandbox.run(argv, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
