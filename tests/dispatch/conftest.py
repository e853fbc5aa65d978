import struct
import zlib

import pytest

from support.dispatch_standin import DispatchStandin
from support.sandbox import ROOT


class Shell:
    """Runs `bin/dispatch` as session s-1 does."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.folder = sandbox.home / ".local/state/dispatch/sessions/s-1"
        sandbox.env.update(DISPATCH_HOST="claude", CLAUDE_CODE_SESSION_ID="s-1")

    def __call__(self, line, *words, status=0, **options):
        """The output of `dispatch <line> <words>`, where `line` is split at spaces."""
        done = self.sandbox.run([ROOT / "bin/dispatch", *line.split(), *words], **options)
        assert (done.returncode, done.stderr or "") == (status, ""), done.stdout
        return done.stdout

    def problems(self, line, *words, **options):
        """What a refusal lists, having checked its frame."""
        heading, *problems, flags, example = self(line, *words, status=1, **options).splitlines()
        name, count = line.split()[0], f"{len(problems)} problem{'s' * (len(problems) != 1)}"
        assert heading == f"dispatch {name} was not called: {count}"
        assert flags.startswith("- Allowed flags: ")
        assert example.startswith(f"- Example: dispatch {name}")
        return "\n".join(problems)


@pytest.fixture
def shell(sandbox):
    return Shell(sandbox)


@pytest.fixture
def server(sandbox):
    standin = sandbox.keep(DispatchStandin())
    sandbox.env.update(standin.env)
    return standin


@pytest.fixture
def world(server):
    return server.world


@pytest.fixture
def dispatch(shell, server):
    return shell


@pytest.fixture
def png():
    """Makes a real one-pixel PNG of a given shade, followed by `padding` bytes."""

    def chunk(kind, data):
        checksum = struct.pack(">I", zlib.crc32(kind + data))
        return struct.pack(">I", len(data)) + kind + data + checksum

    def make(shade=0, padding=0):
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
        pixels = chunk(b"IDAT", zlib.compress(bytes([0, shade])))
        return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"") + bytes(padding)

    return make
