import json
import shutil
from pathlib import Path

from envoy_channel.driver import skills


def skill(shelf, name, front=None, folder=None):
    path = shelf / (folder or name)
    path.mkdir(parents=True)
    text = front or f"---\nname: {name}\ndescription: Use when: asked\n---\nbody\n"
    (path / "SKILL.md").write_bytes(text.encode())
    return path


def linked(sandbox):
    plugin = skills.build_plugin(sandbox.environment(), str(sandbox.project), "studio")
    return plugin and {link.name: link.readlink() for link in Path(plugin, "skills").iterdir()}


def test_the_first_holder_wins_and_what_claude_code_loads_itself_is_left_out(sandbox):
    project, home, plugin = sandbox.project, sandbox.home, sandbox.folder("plugin")
    expected = {
        "a": skill(project / ".studio/skills", "a"),
        "b": skill(project / ".goose/skills", "b"),
        "e": skill(home / ".codex/skills/.system", "e"),
    }
    skill(project / ".agents/skills", "a")
    skill(home / ".studio/skills", "b")
    skill(project / ".claude/skills", "c")
    skill(project / ".cursor/skills", "c")
    skill(plugin / "skills", "d")
    skill(home / ".codex/skills/.system", "d")
    (home / ".claude/plugins").mkdir(parents=True)
    (home / ".claude/settings.json").write_text('{"enabledPlugins": {"p@m": true}}')
    installed = {"plugins": {"p@m": [{"installPath": str(plugin)}]}}
    (home / ".claude/plugins/installed_plugins.json").write_text(json.dumps(installed))
    assert linked(sandbox) == expected

    shutil.rmtree(project / ".studio")
    shutil.rmtree(expected.pop("e"))
    assert linked(sandbox) == {**expected, "a": project / ".agents/skills/a"}


def test_a_skill_is_read_as_people_save_it_and_its_name_is_never_a_path(sandbox):
    shelf = sandbox.project / ".agents/skills"
    saved = '\ufeff---\r\ndescription:\r\n  Folded\r\nname: "saved"\r\n---\r\n'
    expected = {"saved": skill(shelf, "other-folder", saved), "far": shelf / "link"}
    (shelf / "link").symlink_to(skill(sandbox.tmp, "far"))
    skill(shelf, "../../out", folder="escape")
    skill(shelf, "..", folder="dots")
    skill(shelf, "bare", "---\nname: bare\ndescription:\nother: x\n---\n")
    assert linked(sandbox) == expected


def test_no_skills_or_an_error_means_no_plugin(sandbox):
    assert linked(sandbox) is None
    skill(sandbox.project / ".agents/skills", "a")
    (sandbox.home / ".cache").write_text("a file is in the way")
    assert linked(sandbox) is None
