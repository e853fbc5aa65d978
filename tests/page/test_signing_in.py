"""Who may use the page, and what it does when the hub goes away."""

import http.server
import threading

import httpx
import pytest
from playwright.sync_api import expect

from support import browsers
from support.asks import ask, page_link
from support.browsers import button, card

KEY = "localStorage.getItem('envoy-key-1')"


def status_with(hub, key, **headers):
    headers["Authorization"] = f"Bearer {key}"
    return httpx.post(f"{hub.url}/page/read/news", json={}, headers=headers).status_code


@pytest.fixture
def neighbour():
    """Another server on this host, and the headers of each request that it was sent."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


def answer_to(hub, ask_id):
    answer = hub.get(f"/api/v1/asks/{ask_id}", wait=20).json()["ask"]["answer"]
    return answer["selected"], answer["text"]


def test_a_link_signs_in_one_browser_until_it_signs_out(hub, browser, tab):
    link = page_link(hub.sandbox)
    tab.goto(hub.url)
    expect(tab.get_by_text("not signed in")).to_be_visible()
    tab.goto(link)
    expect(tab.get_by_role("status")).to_have_text("Live")
    assert "code" not in tab.url
    tab.reload()
    expect(tab.get_by_role("status")).to_have_text("Live")
    with browser.new_context() as other:
        second = other.new_page()
        second.goto(link)
        expect(second.get_by_text("already used")).to_be_visible()

    key = tab.evaluate(KEY)
    headers = {"Authorization": f"Bearer {key}"}
    assert status_with(hub, key) == 200
    assert httpx.post(f"{hub.url}/page/link", headers=headers).status_code == 401
    button(tab, "Sign out").click()
    expect(tab.get_by_text("not signed in")).to_be_visible()
    assert status_with(hub, key) == 401


def test_a_typed_code_signs_in_and_the_key_is_of_no_use_to_another_program(hub, tab):
    code = page_link(hub.sandbox).partition("#code=")[2]
    question = ask(hub, "May I?")
    tab.goto(hub.url)
    tab.get_by_label("Code").fill(code.lower().replace("-", " "))
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("status")).to_have_text("Live")

    key = tab.evaluate(KEY)  # As the browser's own files hold it.
    copied = httpx.post(
        f"{hub.url}/page/api/asks/{question}/answer",
        headers={"Authorization": f"Bearer {key}"},
        json={"text": "yes", "expected_edited_at": None},
    )
    assert copied.status_code == 401

    hub.stop()
    hub.start()
    tab.reload()
    tab.get_by_role("form", name="May I?").get_by_label("Your answer").fill("no")
    tab.get_by_role("form", name="May I?").get_by_role("button", name="Answer").click()
    assert answer_to(hub, question) == ([], "no")


def test_the_policy_stops_markup_inline_code_and_other_servers(hub, page, neighbour):
    address, seen = neighbour
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.reload()
    expect(page.get_by_role("status")).to_have_text("Live")
    assert all(url.startswith(f"{hub.url}/") for url in requested)

    violated = page.evaluate(
        """address => new Promise(resolve => {
            const broken = new Set();
            addEventListener("securitypolicyviolation", event => {
                if (broken.add(event.effectiveDirective).size === 4) resolve([...broken]);
            });
            setTimeout(() => resolve([...broken]), 10000);
            try { document.body.innerHTML = "<b>x</b>"; } catch {}
            document.body.setAttribute("style", "display: none");
            new Image().src = address;
            fetch(address).catch(() => {});
        })""",
        address,
    )
    expected = {"require-trusted-types-for", "style-src-attr", "img-src", "connect-src"}
    assert (set(violated), seen) == (expected, [])


def test_another_port_or_name_gets_neither_the_credential_nor_the_page(hub, page, neighbour):
    address, seen = neighbour
    key = page.evaluate(KEY)
    page.goto(address)
    assert seen
    assert not any("Cookie" in headers or "Authorization" in headers for headers in seen)
    assert page.evaluate("localStorage.length") == 0

    with page.expect_event("requestfailed") as failed:
        page.evaluate("url => document.body.innerHTML = `<iframe src=${url}></iframe>`", hub.url)
    assert "BLOCKED_BY_RESPONSE" in failed.value.failure
    assert status_with(hub, key, Origin=address) == 403
    assert page.goto(hub.url.replace("127.0.0.1", "rebound.test")).status == 421


def test_signing_out_ends_every_tab_and_every_key_that_the_browser_was_given(hub, page):
    keys = [page.evaluate(KEY)]
    second = browsers.sign_in(hub, page.context.new_page())
    keys.append(second.evaluate(KEY))
    expect(page.get_by_role("status")).to_have_text("Live")
    button(second, "Sign out").click()
    for tab in (page, second):
        expect(tab.get_by_text("Sign in from your terminal")).to_be_visible()
    assert keys[0] != keys[1]
    assert [status_with(hub, key) for key in keys] == [401, 401]


def test_a_tab_reloads_once_although_another_changes_the_key_twice(page):
    """Signing in again removes the key and then sets it. A second reload can crash Chromium."""
    with page.expect_event("load"):
        page.evaluate("""() => {
            sessionStorage.reloads = 0;
            navigation.onnavigate = () => sessionStorage.reloads++;
            const changed = () => new StorageEvent("storage", { key: "envoy-key-1" });
            dispatchEvent(changed());
            dispatchEvent(changed());
        }""")
    expect(page.get_by_role("status")).to_have_text("Live")
    assert page.evaluate("sessionStorage.reloads") == "1"


def test_a_stopped_hub_says_how_to_start_it_and_a_restart_keeps_key_and_draft(hub, page):
    statuses = set()
    page.on("response", lambda response: statuses.add(response.status))
    question = ask(hub, "Still there?")
    card(page, "Still").get_by_label("Your answer").fill("yes")
    hub.stop()
    expect(page.locator("#outage")).to_contain_text("claude-envoy hub start")
    button(page, "Answer").click()
    expect(card(page, "Still").get_by_role("alert")).to_contain_text("The hub did not answer")
    key = page.evaluate(KEY).encode()
    assert not any(key in path.read_bytes() for path in hub.sandbox.state.rglob("*.json"))

    hub.start()
    expect(page.locator("#outage")).to_be_hidden()
    button(page, "Answer").click()
    assert answer_to(hub, question) == ([], "yes")
    assert 500 not in statuses
