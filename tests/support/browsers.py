"""The system's Chromium under Playwright, and a check of a page's accessibility."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from support.hub import ok
from support.sandbox import ROOT, program

AXE = ROOT / "scripts" / "javascript" / "node_modules" / "axe-core" / "axe.min.js"
PHONE = {"width": 360, "height": 720}


@contextlib.contextmanager
def chromium(sandbox):
    """It resolves no name but `*.test` and `localhost`, both to loopback."""
    names = "MAP *.test 127.0.0.1, MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"),
            env=sandbox.environment(),
            args=[f"--host-resolver-rules={names}", "--no-proxy-server"],
        )
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def profile(browser, **options):
    """A browser context of its own. A script error in any of its tabs fails the test."""
    errors = []
    with browser.new_context(**options) as context:
        context.on("weberror", lambda error: errors.append(error.error))
        yield context
    assert not errors


def sign_in_link(hub):
    return f"{hub.url}/#code={ok(hub.person.post('/page/link', {}))['code']}"


def sign_in(hub, tab):
    tab.goto(sign_in_link(hub))
    expect(tab.get_by_role("status")).to_have_text("Live")
    return tab


def button(within, name):
    return within.get_by_role("button", name=name, exact=name in ("Answer", "Send"))


def session_link(page, name):
    return page.locator(".session", has=page.get_by_text(name, exact=True))


def card(page, question):
    return page.get_by_role("form", name=question)


def accessibility_faults(page):
    """What axe-core finds that is serious or critical."""
    assert AXE.exists(), "axe-core is not installed; scripts/test installs it"
    page.evaluate(f"{AXE.read_text()}; null")
    found = page.evaluate("axe.run()")["violations"]
    return [
        (fault["id"], [node["target"] for node in fault["nodes"]][:3])
        for fault in found
        if fault["impact"] in ("serious", "critical")
    ]
