import os
from unittest import mock

import pytest

from support.driving import Desk


@pytest.fixture
def desk(sandbox):
    """The library runs in this process, so this process gets the sandbox's environment too."""
    desk = Desk(sandbox)
    with mock.patch.dict(os.environ, sandbox.environment(), clear=True):
        yield desk
