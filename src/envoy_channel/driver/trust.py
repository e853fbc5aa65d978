"""The question that Claude Code asks before it works in a new folder, and skips when headless.

A project's hooks and MCP servers are programs, which start with no approval and in no sandbox.
"""

from collections.abc import Iterator
from pathlib import Path

from envoy_channel.driver.errors import NotReady
from envoy_channel.driver.options import Options
from envoy_channel.util import files, jsontext


def require(options: Options) -> None:
    """Raise `NotReady` for a project that brings settings which the person has not accepted."""
    if options.trust:
        return
    home = Path(files.home(options.env)).resolve()
    folder = Path(options.folder).resolve()
    brought = next(_settings_files(folder, home), None)
    config = Path(options.env.get("CLAUDE_CONFIG_DIR") or home)
    keys = _trust_keys(folder)
    if options.checkout:
        keys.append(Path(options.checkout))
    if brought and _accepted(config).isdisjoint(keys):
        raise NotReady(
            f"{brought} can start programs without asking, and Claude Code has not been told to "
            "trust this project: run `claude` there once and accept, or add --trust"
        )


def _up_to_repository(folder: Path) -> list[Path]:
    """`folder` and its parents up to the top of its repository; nothing if it is in none."""
    upward = [folder, *folder.parents]
    for depth, candidate in enumerate(upward, 1):
        if (candidate / ".git").exists():
            return upward[:depth]
    return []


def _settings_files(folder: Path, home: Path) -> Iterator[Path]:
    for place in _up_to_repository(folder) or [folder]:
        if place != home:  # Whose `.claude` is the person's own.
            yield from place.glob(".mcp.json")
            # Claude Code's sandbox leaves empty folders here, which start nothing.
            found = place.glob(".claude/**/*")
            yield from (path for path in found if path.is_symlink() or path.is_file())


def _trust_keys(folder: Path) -> list[Path]:
    """Trust in a folder covers what is under it, but not a repository that was cloned there."""
    in_repository = _up_to_repository(folder)
    if not in_repository:
        return [folder, *folder.parents]
    top = in_repository[-1]
    main = _main_checkout(top)
    if main is None:
        return in_repository
    return in_repository + [main / place.relative_to(top) for place in in_repository]


def _main_checkout(worktree: Path) -> Path | None:
    """The checkout that a linked worktree belongs to, if that one knows of it too."""
    pointer = worktree / ".git"
    try:
        record = worktree / pointer.read_text().removeprefix("gitdir:").strip()
        known_as = record / (record / "gitdir").read_text().strip()
        return record.resolve().parents[2] if known_as.samefile(pointer) else None
    except (OSError, ValueError, IndexError):
        return None


def _accepted(config: Path) -> set[Path]:
    try:
        projects = jsontext.parse((config / ".claude.json").read_bytes())["projects"].items()
        return {Path(path) for path, about in projects if about.get("hasTrustDialogAccepted")}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return set()
