import pytest

from support.claude import TOOL, Claude
from support.installed import SHIM
from support.model_standin import Call, Text
from support.server import Server


@pytest.mark.parametrize("python", ['go"ne\\', "/bin/false"])
def test_the_handshake_is_finished_and_names_the_cause(sandbox, python):
    server = Server(
        sandbox, "one", argv=[SHIM, "server"], env={"ENVOY_PYTHON": python}, client="some-client"
    )
    assert server.hello["instructions"].endswith(python)
    assert server.request("tools/list")["result"] == {"tools": []}
    assert python in server.request("server/discover")["error"]["message"]
    assert server.stop() == 0


def test_the_next_session_works_once_python_is_there(sandbox):
    claude = Claude(sandbox)
    claude.print("hello", env={"ENVOY_PYTHON": "gone"})
    claude.model.on("who are you", Call(TOOL + "envoy_whoami", {}), Text("done"))
    claude.print("who are you", "--allowedTools", TOOL + "envoy_whoami")
    assert "machine_id" in claude.turns()[-1].new_text
