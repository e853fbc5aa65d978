"""What the plugin costs the model, in calls and characters, on the real Claude Code."""

import json

from support.claude import TOOL, Claude
from support.model_standin import Call, Text
from support.post import Post
from support.sandbox import Sandbox, eventually


def characters(value):
    """Of all the text in a request's part, with a tool counted as its compact JSON."""
    if isinstance(value, dict) and "input_schema" in value:
        return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False))
    if isinstance(value, dict):
        return sum(characters(value.get(key, "")) for key in ("text", "content"))
    return len(value) if isinstance(value, str) else sum(map(characters, value))


def size(request):
    return characters([request.body[part] for part in ("system", "tools", "messages")])


def test_a_fresh_session_gains_few_characters_and_sends_by_name_in_one_call(sandbox):
    with Sandbox() as other:
        plain = Claude(other, plugin=None)
        plain.open("--name", "builder").submit("tell the reviewer")
        eventually(plain.turns)
        without = size(plain.turns()[0])

    claude, post = Claude(sandbox), Post(sandbox)
    send = Call(TOOL + "envoy_send", {"to": "reviewer", "message": "LGTM"})
    claude.model.on("tell the reviewer", send, Text("told"))
    claude.open("--name", "reviewer")
    builder = claude.open("--name", "builder", "--allowedTools", TOOL + "envoy_send")
    reviewer_id = post.wait_for_session(name="reviewer", wakeable=True)["session_id"]
    builder_id = post.wait_for_session(name="builder", wakeable=True)["session_id"]
    builder.submit("tell the reviewer")
    builder.wait_for_screen("told")

    first, after_the_call = claude.turns(builder_id)
    ours = [tool["name"] for tool in first.body["tools"] if tool["name"].startswith(TOOL)]
    assert ours == [TOOL + "envoy_send"]
    assert "Your Envoy name is builder." in first.new_text
    assert "reviewer: woken" in after_the_call.new_text
    print("added to a fresh session:", size(first) - without)
    assert size(first) - without < 3700

    claude.model.wait_for('<envoy from="builder"')
    woken = claude.turns(reviewer_id)[0]
    assert ">\nLGTM\n</envoy>" in woken.new_text
    assert TOOL + "envoy_send" in [tool["name"] for tool in woken.body["tools"]]
