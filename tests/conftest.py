import pytest
from hypothesis import settings

from support.broker import Broker
from support.listener_standin import ListenerStandin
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


@pytest.fixture
def broker(sandbox):
    return Broker(sandbox)


@pytest.fixture
def legion_listener(sandbox, broker):
    return sandbox.keep(ListenerStandin(broker))
