import pytest

from support.server import Server
from support.sessions import Hosted


@pytest.fixture
def listener(legion_listener):
    return legion_listener


@pytest.fixture
def start(sandbox, listener):
    """Starts a session on the stand-in listener, inside the test's process."""

    def start(session_id="s", env=None, **options):
        return Hosted(sandbox, session_id, {**listener.env, **(env or {})}, **options).ready()

    return start


@pytest.fixture
def spawn(sandbox, listener):
    """Starts a real server process on the stand-in listener."""

    def spawn(session_id="s", env=None, **options):
        return Server(sandbox, session_id, env={**listener.env, **(env or {})}, **options)

    return spawn
