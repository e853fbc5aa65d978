import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

from support.broker import Broker
from support.listener_standin import ListenerStandin
from support.sandbox import Sandbox

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")

SLOWEST_FIRST = (
    *("hosts", "routes", "driver", "faults", "plugin", "team", "hub", "webhooks", "cli"),
    *("session", "page", "docs", "legion", "surroundings", "launcher"),
)
"""The folders that start first, so that a run does not end with one long test on one core."""


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would each program that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    places = {folder: place for place, folder in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """Give each worker its own loopback, or one could take the port of another's stopped server."""
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "isolated"]
    if not shutil.which("unshare"):
        return
    if subprocess.run([*isolated, "true"], capture_output=True, check=False).returncode == 0:
        for spec in specs:
            spec.python = shlex.join([*isolated, sys.executable])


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
