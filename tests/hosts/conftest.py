import pytest

from support.post import Post


@pytest.fixture
def post(sandbox):
    return Post(sandbox)
