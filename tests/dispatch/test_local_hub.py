import re
import shlex

from envoy_channel.net import local_hub
from support.sandbox import ROOT


def test_with_no_settings_a_first_ask_needs_only_its_question(shell, sandbox):
    assert "--question is required" in shell.problems("ask")
    shell("ask --question Ship? --dry-run")
    assert local_hub.find(sandbox.env) is None

    said = shell("ask --question Ship?")
    ask_id = re.match(r"Asked (\S+) on INBOX-1 ", said)[1]
    assert "envoy_subscribe" not in said
    link = shell("open-asks").splitlines()[2].split(" · ")[-1]
    assert f"Ask id: {ask_id}" in shell("read --ref", link)

    key = re.match(r"Created (INBOX-\d+)", shell("issue --title Rotation"))[1]
    assert f"{key} [" in shell("issues")
    assert "unavailable" not in shell(f"read --issue {key}")
    assert "hub" in shell(f"doc-read --issue {key}", status=1)


def test_the_help_shows_only_what_works_and_its_examples_run_as_written(shell):
    overview = shell("--help")
    names = re.findall(r"(?m)^  ([a-z-]+) ", overview)
    assert {"ask", "issue", "read"} <= set(names) and "doc-edit" not in names
    assert "document" not in overview.lower()
    for name in names:
        said = shell(f"{name} --help")
        assert not re.search("--(artifact|image|spec|quote|anchor|components)", said), said
        example = said.rpartition("Example: dispatch ")[2]
        if "<id>" not in example:
            shell("", *shlex.split(example))


def test_the_skills_examples_run_as_written(shell, sandbox):
    pages = sorted(ROOT.glob("skills/dispatch*/SKILL.md"))
    blocks = [b for page in pages for b in re.findall(r"(?s)```sh\n(.*?)```", page.read_text())]
    path = {"PATH": f"{ROOT}/bin:{sandbox.env['PATH']}"}
    done = sandbox.run(["sh", "-ec", "\n".join(blocks)], env=path)
    assert done.returncode == 0, done.stdout
    assert "done" in shell("read --issue INBOX-2")


def test_a_person_may_read_but_not_write(shell):
    shell("ask --question Ship?")
    person = {"DISPATCH_HOST": None, "CLAUDE_CODE_SESSION_ID": None}
    for line in ("open-asks", "inbox", "search --query ship", "read --issue INBOX-1"):
        assert "Ship?" in shell(line, env=person)
    assert "no agent session" in shell("message --body hi", env=person, status=2)
