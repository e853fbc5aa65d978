import pytest

from support.server import Server
from support.sessions import Hosted, HubAsListener


@pytest.fixture
def listener(request, sandbox):
    """Legion's stand-in. A test marked `ON_BOTH` also runs with our own hub in its place."""
    if getattr(request, "param", "legion") == "hub":
        return HubAsListener(sandbox)
    return request.getfixturevalue("legion_listener")


@pytest.fixture
def start(sandbox, listener):
    """Starts a session on the listener, inside the test's process."""

    def start(session_id="s", env=None, **options):
        return Hosted(sandbox, session_id, {**listener.env, **(env or {})}, **options).ready()

    return start


@pytest.fixture
def spawn(sandbox, listener):
    """Starts a real server process on the listener."""

    def spawn(session_id="s", env=None, **options):
        return Server(sandbox, session_id, env={**listener.env, **(env or {})}, **options)

    return spawn
