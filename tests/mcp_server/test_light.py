"""The tools and the SDK are loaded only when needed, and loading them late breaks nothing."""

import shutil
import sys
import textwrap

import psutil
import pytest

from support.post import Post
from support.sandbox import ROOT, eventually
from support.server import Server, ToolFailed


def has_tools(server):
    return any("pydantic_core" in m.path for m in psutil.Process(server.process.pid).memory_maps())


def test_the_first_mail_loads_the_tools_and_nothing_before_it_does(sandbox):
    post = Post(sandbox)
    server = Server(sandbox, "s")
    post.wait_for_session(session_id="s")
    server.write({"method": "notifications/roots/list_changed"})
    assert server.request("tools/list")["result"]["tools"]
    with pytest.raises(AssertionError):
        eventually(lambda: has_tools(server), 1.5)
    post.send("s", "hello")
    eventually(lambda: has_tools(server))


@pytest.mark.parametrize("update", ["removed", "rewritten"])
def test_an_update_before_the_first_call_does_not_end_the_server(sandbox, update):
    post = Post(sandbox)
    copy = sandbox.tmp / "plugin" / "envoy_channel"
    shutil.copytree(ROOT / "src" / "envoy_channel", copy)
    server = Server(sandbox, "s", argv=[sys.executable, "-I", copy / "__main__.py", "server"])
    post.wait_for_session(session_id="s")
    with pytest.raises(AssertionError):
        eventually(lambda: has_tools(server), 1.5)
    for file in copy.rglob("*.py") if update == "rewritten" else ():
        file.write_text("raise SystemExit('another release')")
    if update == "removed":
        shutil.rmtree(copy.parent)
    server.call("envoy_send", to="s", message="after the update")
    server.wait_for("after the update")
    assert server.call("envoy_subscribe", topics=["team.ci"])["topics"]
    assert copy.exists() == (update == "rewritten")


def slow_to_import(sandbox, module):
    """A server whose import of `module` lasts until the returned file exists.

    A file beside that one, with the suffix `.reached`, shows that the import has begun.
    """
    gate = sandbox.tmp / "gate"
    program = textwrap.dedent(f"""
        import os, runpy, sys, time

        def hold(event, arguments):
            is_held = event == "import" and arguments[0] == {module!r}
            if is_held:
                open({str(gate.with_suffix(".reached"))!r}, "w").close()
            while is_held and not os.path.exists({str(gate)!r}):
                time.sleep(0.05)

        sys.addaudithook(hold)
        sys.argv = [{str(ROOT / "src" / "envoy_channel" / "__main__.py")!r}, "server"]
        runpy.run_path(sys.argv[0], run_name="__main__")
    """)
    return Server(sandbox, "s", argv=[sys.executable, "-I", "-c", program]), gate


def test_a_send_that_is_cancelled_before_the_tools_have_loaded_is_not_sent(sandbox):
    reader = Post(sandbox).hub.receiver()
    server, gate = slow_to_import(sandbox, "pydantic")
    params = {"name": "envoy_send", "arguments": {"to": reader.id, "message": "cancelled"}}
    server.write({"id": "first", "method": "tools/call", "params": params})
    server.write({"method": "notifications/cancelled", "params": {"requestId": "first"}})
    server.request("ping")
    gate.touch()
    server.call("envoy_send", to=reader.id, message="kept")
    assert reader.settled() == ["kept"]


def test_a_send_needs_no_sdk_and_the_sdk_needs_no_client(sandbox):
    post = Post(sandbox)
    server, gate = slow_to_import(sandbox, "mcp_types")
    post.wait_for_session(session_id="s")
    asker = post.hub.receiver()
    question = post.send("s", "which branch?", source_session=asker.id)
    server.wait_for("which branch?")
    assert server.call("envoy_send", in_reply_to=question, message="main")["event_id"]
    asker.wait_for("main")
    with pytest.raises(ToolFailed, match="give `to`"):
        server.call("envoy_send", message="to nobody")
    assert not gate.with_suffix(".reached").exists()
    with pytest.raises(AssertionError, match="nothing after"):
        server.request("tools/call", {"name": "envoy_list"}, timeout=1)
    gate.touch()
    assert server.call("envoy_send", to=asker.id, message="through the SDK")["event_id"]
    assert asker.settled() == ["main", "through the SDK"]
    assert server.call("envoy_whoami")["session_id"] == "s"
    libraries = [m.path for m in psutil.Process(server.process.pid).memory_maps()]
    assert not [path for path in libraries if "cryptography" in path]
