import pytest

from support.hub import Hub
from support.sandbox import Sandbox


@pytest.fixture(scope="module")
def hub():
    with Sandbox() as machine:
        yield Hub(machine)
