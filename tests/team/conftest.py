import pytest

from support.sandbox import Sandbox
from support.team import Team


@pytest.fixture(scope="module")
def team():
    """One hub for a module's tests."""
    with Sandbox() as sandbox:
        yield Team(sandbox)


@pytest.fixture
def own_team(sandbox):
    return lambda constants=None, **env: Team(sandbox, env, constants)
