from support.claude import Claude
from support.model_standin import Call, Text
from support.sandbox import eventually


def post(words):
    return Call("Bash", {"command": f"dispatch message --issue OPS-1 --body {words}"})


def test_bash_finds_dispatch_and_it_acts_as_the_session_of_the_moment(sandbox, server, world):
    claude = Claude(sandbox)
    errand = {"description": "Report", "prompt": "step-errand", "subagent_type": "general-purpose"}
    claude.model.on("step-one", post("parent"), Text("one finished"))
    claude.model.on("step-two", Call("Agent", errand), Text("delegated"))
    claude.model.on("step-errand", post("subagent"), Text("two finished"))
    claude.model.on("step-three", post("cleared"), Text("three finished"))
    terminal = claude.open("--allowedTools", "Bash(dispatch:*)", "Agent")

    terminal.submit("step-one")
    first = claude.model.wait_for("Posted message").session_id
    terminal.wait_for_screen("one finished")
    terminal.submit("step-two")
    eventually(lambda: len(world.messages) == 2, 60)
    terminal.wait_for_screen("delegated")
    terminal.submit("/clear")
    # While the subagent's report is read, /clear waits, and a prompt would overtake it.
    eventually(lambda: len({call for call in server.calls() if "/answers" in call}) == 2, 60)
    terminal.submit("step-three")
    terminal.wait_for_screen("three finished")

    second = claude.model.wait_for("step-three").session_id
    authors = {message["body"]: message["author"] for message in world.messages.values()}
    assert first and second and first != second
    assert {body: author["id"] for body, author in authors.items()} == {
        "parent": first,
        "subagent": first,
        "cleared": second,
    }
    assert {author["origin"]["host"] for author in authors.values()} == {"claude"}
