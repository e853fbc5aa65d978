import pytest

from support.sandbox import Sandbox, free_port
from support.team import Member, start_team


class Team:
    """`team start` on loopback, with the certificate that it makes."""

    def __init__(self, sandbox, env=None):
        self.sandbox = sandbox
        self.url = f"https://127.0.0.1:{free_port()}"
        self.process = start_team(sandbox, self.url, env=env)

    def enrol(self, name, machine="laptop"):
        return Member.enrol(self.sandbox, self.url, name, machine)


@pytest.fixture(scope="module")
def team():
    """One hub for a module's tests."""
    with Sandbox() as sandbox:
        yield Team(sandbox)


@pytest.fixture
def own_team(sandbox):
    return lambda **env: Team(sandbox, env)
