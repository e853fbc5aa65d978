"""Raises permission prompts in the real Codex or OpenCode, and answers them from elsewhere."""

from envoy_channel.settings import approvals
from support.hub import ok
from support.model_standin import Text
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


def check_commands(sandbox, post, agent, terminal, touch):
    approvals.turn(sandbox.env, on=True)
    files = {name: sandbox.home / name for name in ("denied", "dismissed", "allowed")}
    answer(post, prompted(post, agent, terminal, touch(files["denied"]), "denied"), "deny")
    prompted(post, agent, terminal, touch(files["dismissed"]), "dismissed")
    terminal.wait_for_screen("dismissed")
    terminal.press("Escape")
    answer(post, prompted(post, agent, terminal, touch(files["allowed"]), "allowed"), "allow")
    eventually(files["allowed"].exists)
    assert [name for name, path in files.items() if path.exists()] == ["allowed"]
