"""The real OpenCode, beyond the route contract."""

import json
import socket

import pytest

from envoy_channel.hosts.opencode.terminal import agent_for
from support.agents.opencode import OpenCode
from support.agents.prompts import check_commands
from support.model_standin import Text
from support.sandbox import ROOT, eventually, free_port, program

IN_PLAN = "Plan mode"
"""OpenCode reminds the model so with each prompt."""


def sessions(post):
    return {found for found in post.sessions() if found.startswith("ses_")}


def test_mail_keeps_to_plan_and_to_the_screen_and_prompts_are_answered_elsewhere(sandbox, post):
    """In one terminal, since starting one takes longer than all the rest."""
    opencode = OpenCode(sandbox, bash="ask").connect()
    terminal = opencode.open(env={"ENVOY_SESSION_TITLE": "tester"})
    start_screen = post.wait_for_session(title="tester", wakeable=True)["session_id"]
    terminal.press("Tab")
    terminal.type("half a prompt")
    opencode.model.on("first news", Text("I have read the first"))
    event = post.send(start_screen, "first news")
    assert IN_PLAN in opencode.model.wait_for("first news").new_text
    post.wait_delivered(event)
    assert "half a prompt" in terminal.wait_for_screen("I have read the first")
    [first] = eventually(lambda: sessions(post))
    assert post.sessions()[first]["title"] == "tester"

    terminal.press("C-u", "Tab")
    terminal.submit("/new")
    eventually(lambda: not sessions(post))
    out_of_sight = post.send(first, "second news")
    opencode.model.on("who are you", opencode.call("envoy_whoami"), Text("that is me"))
    terminal.submit("who are you")
    terminal.wait_for_screen("that is me")
    [second] = sessions(post)
    assert second in opencode.turns()[-1].new_text
    assert IN_PLAN not in opencode.model.wait_for("who are you").new_text

    check_commands(sandbox, post, opencode, terminal, lambda path: opencode.shell(f"touch {path}"))
    post.wait_for_session(activity="idle")

    terminal.press("Tab")  # The person is now in Plan, though no prompt of theirs says so.
    terminal.wait_for_screen("Plan ·")
    post.wait_delivered(post.send(second, "third news"))
    request = opencode.model.wait_for("third news")
    assert IN_PLAN in request.new_text
    assert "first news" not in json.dumps(request.body)
    assert post.state(out_of_sight) == "stored"
    assert not opencode.times_given("second news")

    opencode.model.on("look for mail", opencode.call("envoy_read", wait=10), Text("read"))
    opencode.model.fail_on = "second news"  # OpenCode tries again until it is answered.
    run = sandbox.start([opencode.path, "run", "--session", first, "look for mail"])
    opencode.model.wait_for("second news", 60)
    assert post.state(out_of_sight) == "stored"
    opencode.model.fail_on = None
    assert run.wait(60) == 0
    post.wait_delivered(out_of_sight)
    assert opencode.times_given("second news") == 1


def test_the_plugin_connects_only_in_a_folder_of_its_own_user(sandbox):
    script = f"""
        import {{ link }} from "{ROOT}/src/envoy_channel/hosts/opencode/plugin/link.js";
        const tries = () => Boolean(link("{sandbox.tmp}/socket", () => {{}}));
        const own = tries();
        process.getuid = () => 54321;
        console.log(own, tries());
    """
    done = sandbox.run([program("node"), "--input-type=module"], input=script)
    assert done.stdout == "true false\n", done.stderr


def footer(label):
    return f"  ┃  {label} · Claude Sonnet 4.5 Anthropic\n  ╹▀▀▀\n"


@pytest.mark.parametrize(
    ("screen", "last_used", "agent"),
    [
        (footer("Build"), "build", "build"),
        (footer("Plan"), "build", "plan"),
        (footer("Build"), "plan", "plan"),
        (footer("Build") + "a dialog covers the prompt", "audit", "audit"),
        (footer("Build") + footer("Plan"), "build", "plan"),
        (footer("Audit"), None, "audit"),
        ("a screen that this release cannot read", None, "plan"),
    ],
)
def test_mail_never_runs_with_more_than_the_person_allows(screen, last_used, agent):
    assert agent_for(screen, last_used, ["build", "plan", "audit"]) == agent


def test_terminals_that_share_a_server_each_get_their_own_mail(sandbox, post):
    opencode = OpenCode(sandbox).connect()
    port = free_port()
    sandbox.start([opencode.path, "serve", "--port", str(port)])
    eventually(lambda: listens(port), 60)
    terminals = {name: opencode.open("attach", f"http://127.0.0.1:{port}") for name in ("a1", "b2")}
    for count, (name, terminal) in enumerate(terminals.items(), 1):
        opencode.model.on(f"hello {name}", Text("good morning"))
        terminal.type(f"hello {name}")
        # An attached terminal drops Enter until it has heard from its server.
        eventually(lambda t=terminal: t.press("Enter") or "good morning" in t.screen(), 60)
        eventually(lambda shown=terminal: "New session -" not in shown.screen())
        # The first title that our server sees counts as one that OpenCode made up.
        eventually(lambda count=count: len(sessions(post)) == count)
        terminal.submit("/rename")
        terminal.wait_for_screen("Rename Session")
        terminal.press("C-u")
        terminal.type(f"named-{name}")
        terminal.press_until(lambda t=terminal: "Rename Session" not in t.screen(), "Enter")
        post.wait_for_session(name=f"named-{name}", wakeable=True)
    post.wait_delivered(*(post.send(f"named-{name}", f"news for {name}") for name in terminals))
    for name, terminal in terminals.items():
        assert f"hello {name}" in json.dumps(opencode.model.wait_for(f"news for {name}").body)
        assert terminal.wait_for_screen(f"news for {name}").count("news for") == 1

    terminals["a1"].kill()
    eventually(lambda: [row["name"] for row in post.sessions().values()] == ["named-b2"])


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
