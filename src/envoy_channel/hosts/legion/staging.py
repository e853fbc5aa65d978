"""Makes a copy of this plugin into what Legion's daemon expects to launch.

Legion's skills and agents are not ours to ship, so they come from a folder that the user names.
"""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from envoy_channel import programs
from envoy_channel.hosts.legion import agents
from envoy_channel.util.errors import EnvoyError

ROOT = Path(programs.PACKAGE).resolve().parents[1]
SHIM = "legion/bun-shim"

# Each pair is where the skills and the agents are: in the npm package, in a checkout of Legion, and
# in a plain folder.
_LAYOUTS = (
    ("dist/skills", "agents"),
    ("skills", "packages/pi-legion/agents"),
    ("skills", "agents"),
)
_SCRIPT = f"""\
// Legion's daemon requires this file, but {SHIM} starts the server in its place.
console.error("claude-envoy: set LEGION_BUN_PATH to {SHIM} in this plugin's folder");
process.exit(1);
"""


class Staged(NamedTuple):
    skills: list[str]
    agents: list[str]


def stage(source: Path, root: Path) -> Staged:
    """Replace the skills and agents under `root`/legion. A bad source leaves them as they were."""
    plugin = root / "legion"
    if not (root / SHIM).is_file():
        raise EnvoyError(f"{root} is not a copy of this plugin: it has no {SHIM}")
    if source.resolve().is_relative_to(plugin.resolve()):
        raise EnvoyError(f"{source} is where the result goes; name a copy of Legion instead")
    skills_folder, agents_folder = _find(source)
    try:
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=plugin) as name:
            scratch = Path(name)
            staged = Staged(
                _copy_skills(skills_folder, scratch / "skills", root / "skills"),
                _convert_agents(agents_folder, scratch / "agents"),
            )
            (root / "dist").mkdir(exist_ok=True)
            (root / "dist" / "envoy-channel.js").write_text(_SCRIPT)
            for part in Staged._fields:
                if (plugin / part).exists():
                    (plugin / part).rename(scratch / f"old-{part}")
                (scratch / part).rename(plugin / part)
    except OSError as error:
        raise EnvoyError(f"could not stage {source} into {plugin}: {error}") from error
    return staged


def _find(source: Path) -> tuple[Path, Path]:
    for skills, agent_files in _LAYOUTS:
        if any(source.glob(f"{skills}/*/SKILL.md")) and any(source.glob(f"{agent_files}/*.md")):
            return source / skills, source / agent_files
    raise EnvoyError(
        f"found no skills and agents in {source}: name the @sjawhar/pi-legion package, a checkout "
        "of Legion, or a folder with skills/<name>/SKILL.md and agents/<name>.md"
    )


def _copy_skills(source: Path, target: Path, ours: Path) -> list[str]:
    # A checkout keeps Envoy's skills beside Legion's, and a pane has those from the main plugin.
    found = (path.parent.name for path in source.glob("*/SKILL.md"))
    names = sorted(name for name in found if not (ours / name).is_dir())
    target.mkdir()
    for name in names:
        shutil.copytree(source / name, target / name)
    return names


def _convert_agents(source: Path, target: Path) -> list[str]:
    target.mkdir()
    paths = sorted(path for path in source.glob("*.md") if not path.name.startswith("."))
    for path in paths:
        try:
            text = agents.convert(path.read_text("utf-8-sig"))
        except (EnvoyError, UnicodeError) as error:
            raise EnvoyError(f"cannot convert {path}: {error}") from error
        (target / path.name).write_text(text, "utf-8")
    return [path.stem for path in paths]
