import json

import pytest

from envoy_channel.settings import dispatch, envoy, notice


class User:
    """Someone's settings files, and what each program makes of them."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.file = sandbox.home / ".config" / "legion" / "envoy.json"
        self.checkout = sandbox.project / ".envoy" / "envoy.json"

    def write(self, content, path=None):
        path = path or self.file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())

    def clone(self, content):
        self.write(content, self.checkout)

    def envoy(self, **variables):
        return envoy.resolve(self.sandbox.environment(variables))

    def dispatch(self, **variables):
        return dispatch.resolve(self.sandbox.environment(variables), str(self.sandbox.project))

    def notice(self, **variables):
        return notice.start_notice(self.sandbox.environment(variables), str(self.sandbox.project))


@pytest.fixture
def user(sandbox):
    return User(sandbox)
