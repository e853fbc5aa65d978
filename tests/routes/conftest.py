import pytest

from support.claude import Claude
from support.post import Post
from support.sandbox import eventually


@pytest.fixture
def post(sandbox):
    return Post(sandbox)


@pytest.fixture
def route():
    """The one that users get. A test that needs the hooks parametrizes this."""
    return "mod"


@pytest.fixture
def claude(sandbox, route):
    if route == "hooks":
        sandbox.env["ENVOY_MOD"] = "0"
    return Claude(sandbox)


@pytest.fixture
def open_session(claude, post, route):
    """Starts the real Claude Code under tmux. Returns its terminal and its id once on `route`."""

    def start(*arguments, env=None, on=route):
        known = post.sessions().keys()
        terminal = claude.open(*arguments, env=env)
        [session_id] = eventually(lambda: post.sessions().keys() - known, 40)
        post.wait_for_session(session_id=session_id, route=on)
        return terminal, session_id

    return start
