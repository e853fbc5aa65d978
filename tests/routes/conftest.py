import pytest

from support.claude import Claude
from support.post import Post
from support.sandbox import eventually


@pytest.fixture
def post(sandbox):
    return Post(sandbox)


@pytest.fixture
def claude(sandbox):
    return Claude(sandbox)


@pytest.fixture
def open_session(claude, post):
    """Starts the real Claude Code under tmux. Returns its terminal and its id once registered."""

    def start(*arguments, env=None):
        known = post.sessions().keys()
        terminal = claude.open(*arguments, env=env)
        [session_id] = eventually(lambda: post.sessions().keys() - known, 40)
        return terminal, session_id

    return start
