import pytest
from hypothesis import settings

from support.sandbox import Sandbox

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")


@pytest.fixture
def sandbox():
    with Sandbox() as scratch:
        yield scratch


@pytest.fixture
def anyio_backend():
    return "asyncio"
