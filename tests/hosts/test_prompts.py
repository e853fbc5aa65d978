"""Permission prompts in the real Codex and OpenCode are listed, and can be answered elsewhere."""

from envoy_channel.settings import approvals
from support.agents.codex import Codex
from support.agents.opencode import OpenCode
from support.hub import ok
from support.model_standin import Call, Text
from support.sandbox import eventually


def waiting(post):
    return ok(post.hub.person.get("/v1/approvals"))


def prompted(post, agent, terminal, call, shown):
    """Have the model make `call`. Returns the prompt that is then listed."""
    eventually(lambda: not waiting(post))
    post.wait_for_session(activity="idle", wakeable=True)
    prompt = f"step {len(agent.turns())}:"
    agent.model._after_call.clear()  # Or a refused call's script would answer this prompt.
    agent.model.on(prompt, call, Text("went on"))
    terminal.submit(prompt)
    [listed] = eventually(lambda: waiting(post))
    assert shown in listed["detail"]
    post.wait_for_session(activity="dialog")
    return listed


def answer(post, listed, decision):
    ok(post.hub.person.post(f"/v1/approvals/{listed['id']}/answer", {"decision": decision}))


def check_commands(sandbox, post, agent, touch):
    approvals.turn(sandbox.env, on=True)
    terminal = agent.open()
    files = {name: sandbox.home / name for name in ("denied", "dismissed", "allowed")}
    answer(post, prompted(post, agent, terminal, touch(files["denied"]), "denied"), "deny")
    prompted(post, agent, terminal, touch(files["dismissed"]), "dismissed")
    terminal.wait_for_screen("dismissed")
    terminal.press("Escape")
    answer(post, prompted(post, agent, terminal, touch(files["allowed"]), "allowed"), "allow")
    eventually(files["allowed"].exists)
    assert [name for name, path in files.items() if path.exists()] == ["allowed"]
    return terminal


def test_in_codex(sandbox, post):
    codex = Codex(sandbox).connect()
    outside = {"sandbox_permissions": "require_escalated", "justification": "It is outside"}
    terminal = check_commands(
        sandbox, post, codex, lambda path: codex.shell(f"touch {path}", **outside)
    )
    added = sandbox.project / ".codex" / "notes"  # Its sandbox keeps this folder read-only.
    patch = f"*** Begin Patch\n*** Add File: {added}\n+a new line\n*** End Patch"
    edit = Call("exec", {"code": f"text(await tools.apply_patch({patch!r}))"})
    answer(post, prompted(post, codex, terminal, edit, "a new line"), "allow")
    eventually(added.exists)
    post.wait_for_session(activity="idle")
    terminal.submit("/quit")  # Having listed its prompts, we do not keep the thread loaded.
    eventually(lambda: not post.sessions())


def test_in_opencode(sandbox, post):
    opencode = OpenCode(sandbox, bash="ask").connect()
    check_commands(sandbox, post, opencode, lambda path: opencode.shell(f"touch {path}"))
