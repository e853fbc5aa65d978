"""Claude Code's own sandbox, set up so that a task's shell writes only in its worktree."""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envoy_channel.driver import process
from envoy_channel.util.text import head, one_line

INSTRUCTIONS = """\
Your shell is in a sandbox: it writes only in the worktree and $TMPDIR, and git can read but not \
write, so do not commit. Network access, or a command outside the sandbox, needs the person's \
approval and may be denied.\
"""

ONLY_IF_INSIDE = ': "${SANDBOX_RUNTIME:?this command may run only in the sandbox}"\n'
"""Put before a command, this ends the shell unless Claude Code has started it in the sandbox."""

_PACKAGES = {"bwrap": "bubblewrap", "socat": "socat"}
_TRIAL = ("--ro-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc", "true")


@dataclass(frozen=True)
class Sandbox:
    """The paths that a task's sandbox is drawn round."""

    worktree: str
    checkout: str
    git_folder: str
    """Shared by all worktrees. Claude Code would let the shell move the person's branches there."""

    def settings(self) -> dict[str, Any]:
        """The value of Claude Code's `sandbox` setting."""
        # Our closing commit runs outside the sandbox, in the repository that `.git` points to.
        read_only = [self.git_folder, os.path.join(self.worktree, ".git")]
        if not Path(self.worktree).resolve().is_relative_to(self.checkout):
            read_only.append(self.checkout)
        return {
            "enabled": True,
            "failIfUnavailable": True,
            "autoAllowBashIfSandboxed": True,
            "filesystem": {
                "disabled": False,
                "allowWrite": [self.worktree],
                "denyWrite": read_only,
            },
        }


async def obstacle(env: Mapping[str, str]) -> str | None:
    """Why the sandbox cannot run on this machine, and what would mend that."""
    if sys.platform == "darwin":  # It is part of the system.
        return None
    path = env.get("PATH", "")
    missing = [package for name, package in _PACKAGES.items() if not shutil.which(name, path=path)]
    if missing:
        return f"install {' and '.join(missing)}, as with `sudo apt install {' '.join(missing)}`"
    trial = await process.run(["bwrap", *_TRIAL], env)
    if trial.returncode:
        said = head(one_line(trial.stderr.decode(errors="replace")), 200)
        return f"let bubblewrap create namespaces ({said})"
    return None


def is_mount_point(path: Path) -> bool:
    """Whether `path` is one of the empty, read-only files that the sandbox mounts over.

    It makes them for names such as `.bashrc`, and they stay if Claude Code is ended in mid-command.
    """
    status = path.lstat()
    return path.is_file() and status.st_size == 0 and not status.st_mode & 0o222
