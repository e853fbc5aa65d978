"""Takes uv's place on a sandbox's PATH, as tests reach no package index.

scripts/check-install runs the real uv and pip.
"""

from envoy_channel.environment.layout import Layout
from support.installed import lend_environment

_SCRIPT = """#!/bin/sh
cd '{folder}'
for last; do :; done
if [ "$1" = venv ]; then mkdir -p "${{last%/*}}" && exec cp -PR template "$last"; fi
echo "$last" >>installs
while [ -e held ]; do sleep 0.02; done
if [ -e complaint ]; then cat complaint >&2; exit 1; fi
"""


class Installer:
    """Creating one leaves the sandbox with no environment, as after a fresh install."""

    def __init__(self, sandbox):
        del sandbox.env["ENVOY_PYTHON"]
        self.layout = Layout(sandbox.env)
        self._folder = sandbox.folder("installer")
        lend_environment(self._folder / "template")
        (self._folder / "installs").touch()
        (sandbox.bin / "uv").write_text(_SCRIPT.format(folder=self._folder))
        (sandbox.bin / "uv").chmod(0o755)
        (sandbox.bin / "python3").symlink_to(self._folder / "template" / "bin" / "python")

    def installs(self):
        """The name of the requirements file of each install that has begun."""
        lines = (self._folder / "installs").read_text().splitlines()
        return [line.rpartition("/")[2] for line in lines]

    def hold(self):
        (self._folder / "held").touch()

    def fail(self, output):
        (self._folder / "complaint").write_text(output)

    def succeed(self):
        for name in ("complaint", "held"):
            (self._folder / name).unlink(missing_ok=True)
