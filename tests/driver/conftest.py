import os
from unittest import mock

import pytest

from support.driving import Workspace


@pytest.fixture
def workspace(sandbox):
    """The library runs in this process, so this process gets the sandbox's environment too."""
    workspace = Workspace(sandbox)
    with mock.patch.dict(os.environ, sandbox.environment(), clear=True):
        yield workspace
