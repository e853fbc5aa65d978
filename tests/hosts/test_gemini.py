"""The real Gemini CLI, beyond the route contract."""

from support.agents.gemini import Gemini
from support.driving import Gate
from support.model_standin import Call, Text
from support.sandbox import eventually


def test_mail_survives_esc_and_clear_and_never_goes_to_a_subagent(sandbox, post):
    gemini = Gemini(sandbox).connect()
    terminal = gemini.open()
    row = post.wait_for_session(route="gemini", wakeable=False)
    assert "only with its next prompt" in row["note"]
    session = row["session_id"]

    gemini.model.on("take a name", gemini.call("envoy_name", name="writer"), Text("named"))
    terminal.submit("take a name")
    post.wait_for_session(title="writer", activity="idle")

    event = post.send(session, "first news")
    gemini.model.on("think hard", Text("too late", delay=60))
    terminal.submit("think hard")
    gemini.model.wait_for("first news")
    terminal.press("Escape")
    terminal.wait_for_screen("Request cancelled")
    assert post.state(event) == "stored"
    terminal.submit("/clear")
    [session] = eventually(lambda: post.sessions().keys() - {session})
    post.wait_for_session(session_id=session, title="writer")

    gate = Gate(sandbox)
    task = {"agent_name": "generalist", "prompt": "help me out"}
    gemini.model.on("use a helper", Call("invoke_agent", task), Text("all done"))
    done = Call("complete_task", {"result": {"response": "helped"}})
    gemini.model.on("help me out", gemini.shell(gate.call.input["command"]), done)
    terminal.submit("use a helper")
    post.wait_delivered(event)
    gate.wait()
    event = post.send(session, "second news")
    post.wait_for_session(pending=1)
    gate.open()
    post.wait_delivered(event)
    assert "first news" in str(gemini.model.wait_for("second news").body["messages"])
