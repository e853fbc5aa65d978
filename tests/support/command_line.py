"""`claude-envoy`, as a script in the sandbox runs it."""

import json
import subprocess


class CommandLine:
    def __init__(self, sandbox):
        self.sandbox = sandbox

    def run(self, *arguments, **options):
        return self.sandbox.run(self.sandbox.command("cli", *arguments), **options)

    def json(self, *arguments, **options):
        done = self.run(*arguments, "--json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self.sandbox.start(self.sandbox.command("cli", *arguments), **pipes)
