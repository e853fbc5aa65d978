import json
import shutil

import pytest

from envoy_channel.hosts.legion import agents, phase_hook, staging
from envoy_channel.util.errors import EnvoyError
from support.sandbox import ROOT

AGENT = """\
---
name: critic
description: |
  Reads a plan.
  # model: this line is prose
# Which model role it runs on.
model: ["@review"]
autoloadSkills: [rubric, style]
tools: read, glob, grep, bash, edit, write, web_search, todo
color: yellow
---

# Critic

model: stays
---
"""
CONVERTED = """\
---
name: critic
description: |
  Reads a plan.
  # model: this line is prose
skills: [legion:rubric, legion:style]
tools: Read, Bash, Edit, Write, WebSearch
color: yellow
---

# Critic

model: stays
---
"""


def legion_copy(folder, skills="skills", agent_files="agents"):
    for name in ("rubric", "envoy"):
        (folder / skills / name / "scripts").mkdir(parents=True)
        (folder / skills / name / "SKILL.md").write_text(f"---\nname: {name}\n---\n")
    (folder / skills / "rubric/scripts/run").touch(0o755)
    (folder / agent_files).mkdir(parents=True)
    (folder / agent_files / "critic.md").write_text(AGENT)
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): (p.stat().st_mode, p.read_bytes()) for p in files}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "a plugin"
    staged = shutil.ignore_patterns("skills", "agents")
    shutil.copytree(ROOT / "legion", root / "legion", ignore=staged)
    (root / "skills/envoy").mkdir(parents=True)
    return root


def test_conversion_touches_only_the_front_matter():
    assert agents.convert(AGENT) == CONVERTED


def test_lists_may_span_lines_and_other_keys_need_not_be_strict_yaml():
    front = "description: Use: when\nmodel:\n  - a\n- b\ntools:\n  - read # why\n# x\n  - 'bash'\n"
    assert (
        agents.convert(f"---\n{front}---") == "---\ndescription: Use: when\ntools: Read, Bash\n---"
    )


@pytest.mark.parametrize(
    "layout",
    [("skills", "agents"), ("dist/skills", "agents"), ("skills", "packages/pi-legion/agents")],
)
def test_each_layout_gives_the_same_plugin_without_the_main_plugins_skills(tmp_path, root, layout):
    staged = staging.stage(legion_copy(tmp_path / "source", *layout), root)
    assert staged == (["rubric"], ["critic"])
    assert (root / "legion/agents/critic.md").read_text() == CONVERTED
    assert (root / "legion/skills/rubric/scripts/run").stat().st_mode & 0o100
    assert (root / "dist/envoy-channel.js").is_file()


def test_two_runs_are_identical_and_drop_what_the_source_no_longer_has(sandbox, tmp_path, root):
    source = legion_copy(tmp_path / "source")
    argv = sandbox.command("cli", "legion", "stage", source, "--plugin-dir", root)
    assert f"LEGION_BUN_PATH='{root}/legion/bun-shim'" in sandbox.run(argv).stdout
    first = contents(root)
    (root / "legion/agents/retired.md").write_text("old")
    (source / "agents/critic.md").write_bytes(("\ufeff" + AGENT.replace("\n", "\r\n")).encode())
    assert json.loads(sandbox.run([*argv, "--json"]).stdout)["agents"] == ["critic"]
    assert contents(root) == first


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"# No front matter\n", "front matter"),
        (b"---\nname: x\n", "front matter"),
        (b"---\ntools: read, browser\n---\n", "browser"),
        (b"---\ntools: glob, grep\n---\n", "none of its tools"),
        (b"---\ntools: {read: yes}\n---\n", "not a list"),
        (b"---\nautoloadSkills: [a\n---\n", "not a list"),
        (AGENT.encode("utf-16"), "utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_agent_is_named_and_what_was_staged_stays(tmp_path, root, data, cause):
    staging.stage(source := legion_copy(tmp_path / "source"), root)
    before = contents(root)
    (source / "agents/bad.md").write_bytes(data)
    with pytest.raises(EnvoyError, match=rf"bad\.md: .*{cause}"):
        staging.stage(source, root)
    assert contents(root) == before


def test_the_wrong_folder_is_refused_on_either_side(tmp_path, root):
    staging.stage(source := legion_copy(tmp_path / "source"), root)
    for wrong, cause in [
        ((tmp_path, root), "found no skills"),
        ((root / "legion", root), "where the result goes"),
        ((source, source), "not a copy of this plugin"),
    ]:
        with pytest.raises(EnvoyError, match=cause):
            staging.stage(*wrong)


def test_the_five_hook_entries_fit_the_tool_and_stay_out_of_the_main_plugin():
    entries = json.loads((ROOT / "legion/hooks/hooks.json").read_text())["hooks"]
    assert tuple(entries) == phase_hook.EVENTS
    for event, [group] in entries.items():
        (hook,) = group["hooks"]
        assert (hook["input"]["event"], hook["timeout"]) == (event, 30 if event == "Stop" else 10)
        assert hook["input"].keys() <= phase_hook.SCHEMA["properties"].keys()
    assert "legion_phase_hook" not in (ROOT / "hooks/hooks.json").read_text()


def test_the_shim_becomes_the_server_of_the_plugin_it_is_given(sandbox, root):
    (root / "bin").mkdir()
    (root / "bin/claude-envoy").write_text('#!/bin/sh\necho "$$ $*" > "$HOME/ran"\n')
    (root / "bin/claude-envoy").chmod(0o755)
    shim = sandbox.start([ROOT / staging.SHIM, root / "dist/envoy-channel.js"])
    assert shim.wait(30) == 0
    assert (sandbox.home / "ran").read_text() == f"{shim.pid} server\n"
    other = sandbox.run([ROOT / staging.SHIM, "install"])
    assert (other.returncode, "stands in for bun" in other.stderr) == (2, True)
