import pytest

from support import browsers
from support.asks import api
from support.hub import Hub
from support.sandbox import Sandbox


@pytest.fixture(scope="module")
def hub():
    with Sandbox() as sandbox:
        yield Hub(sandbox)


@pytest.fixture(scope="module")
def browser(hub):
    with browsers.chromium(hub.sandbox) as running:
        yield running


@pytest.fixture
def tab(browser):
    with browsers.profile(browser) as context:
        yield context.new_page()


@pytest.fixture
def page(hub, tab):
    """Signed in, with no ask open."""
    for left in hub.get("/api/v1/inbox").json():
        api(hub, "POST", f"/asks/{left['id']}/resolve", kind="resolved", reason="next test")
    return browsers.sign_in(hub, tab)
