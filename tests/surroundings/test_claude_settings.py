"""Settings of Claude Code that stand between a session and its hub."""

import json
import re

from support import installed
from support.claude import TOOL, Claude, Terminal
from support.hub import Hub
from support.installed import SHIM
from support.model_standin import Call, Text
from support.sandbox import ROOT, free_port


def test_a_server_that_gets_only_named_variables_still_uses_the_chosen_deployment(sandbox):
    installed.set_up(sandbox)
    claude, address = Claude(sandbox), f"127.0.0.1:{free_port()}"
    claude.model.on("who is there", Call(TOOL + "envoy_sessions", {}), Text("done"))
    env = {"CLAUDE_CODE_MCP_ALLOWLIST_ENV": 1, "ENVOY_URL": f"http://{address}"}
    claude.print("who is there", "--allowedTools", TOOL + "envoy_sessions", env=env)
    assert address in claude.turns()[-1].new_text
    assert not (sandbox.state / "hub").exists()


def test_every_variable_that_a_server_or_its_hub_reads_is_named_for_it():
    named = json.loads((ROOT / ".mcp.json").read_text())["mcpServers"]["envoy"]["env"]
    names = ("settings", "webhooks", "hub", "routes")
    pages = "".join((ROOT / "docs" / f"{name}.md").read_text() for name in names)
    documented = set(re.findall(r"`((?:ENVOY|DISPATCH|NATS|SLACK)_[A-Z_]+)[`=]", pages))
    assert documented - named.keys() == set(), "add them to settings/variables.py"
    assert all(value == f"${{{name}:-(unset)}}" for name, value in named.items())


def accept_setup(sandbox, questions):
    """Run `setup`, and say yes to `questions` only."""
    terminal = Terminal(sandbox, ["sh", "-c", '"$0" setup; echo "Exit status $?"; read _', SHIM])
    terminal.answer_questions(yes_to=questions)
    screen = terminal.wait_for_screen("Ready.")
    assert all(question in screen for question in questions)


def bash(claude, command, *arguments):
    """What the model is told when it runs `command`."""
    prompt = f"step {len(claude.model.requests)}:"
    claude.model.on(prompt, Call("Bash", {"command": command}), Text("done"))
    claude.print(prompt, *arguments)
    return claude.turns()[-1].new_text


def test_the_bash_sandbox_is_named_as_the_cause_and_setup_lets_the_commands_out(sandbox):
    claude, _ = Claude(sandbox), Hub(sandbox)
    claude.configure(sandbox={"enabled": True, "enableWeakerNestedSandbox": True})
    said = bash(
        claude,
        "dispatch open-asks; claude-envoy sessions; claude-envoy doctor",
        "--allowedTools",
        "Bash",
    )
    assert said.count("SANDBOX_RUNTIME=1") >= 3, said
    assert "Bash sandbox" in sandbox.run([SHIM, "doctor"]).stdout
    accept_setup(sandbox, ["Allow these", "sandbox.excludedCommands"])
    assert "No open asks" in bash(claude, "dispatch open-asks")


def test_after_setup_no_command_that_a_card_names_stops_for_approval(sandbox):
    claude = Claude(sandbox)
    accept_setup(sandbox, ["Allow these"])
    sources = [path.read_text() for path in (ROOT / "src").rglob("*cards.py")]
    named = {word for text in sources for word in re.findall(r"`dispatch ([a-z-]+)", text)}
    commands = sorted(named | {"message", "comment", "follow", "read", "answers", "open-asks"})
    said = bash(claude, " && ".join(f"dispatch {command} --help" for command in commands))
    assert "--in-reply-to" in said
