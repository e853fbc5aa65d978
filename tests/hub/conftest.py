import pytest

from support.hub import Hub
from support.sandbox import Sandbox


@pytest.fixture(scope="module")
def hub():
    """One hub for the cases that do it no harm. Each uses session ids of its own."""
    with Sandbox() as scratch:
        yield Hub(scratch)
