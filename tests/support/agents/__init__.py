"""The real Codex, OpenCode and Gemini CLI, each on a stand-in for its model.

They are isolated as `support.claude` is: a scratch home, a made-up key and only loopback.
"""

from support.sandbox import ROOT, program

PROGRAMS = ROOT / ".cache" / "hosts" / "node_modules" / ".bin"


def put_on_path(sandbox, name):
    """Make the pinned release of `name` the sandbox's, with the Node that starts it."""
    assert (PROGRAMS / name).exists(), f"{name} is not installed; scripts/test installs it"
    (sandbox.bin / name).symlink_to((PROGRAMS / name).resolve())
    if not (sandbox.bin / "node").exists():
        (sandbox.bin / "node").symlink_to(program("node"))
    return str(sandbox.bin / name)
