"""The page in the real Chromium, on the real hub."""

import http.server
import re
import threading

import httpx
import pytest
from playwright.sync_api import expect

from support.asks import api, ask, chromium, dispatch, event, page_link, read_ask
from support.hub import Hub, ok
from support.sandbox import Sandbox, eventually

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>&amp;'


@pytest.fixture(scope="module")
def hub():
    with Sandbox() as sandbox:
        yield Hub(sandbox)


@pytest.fixture(scope="module")
def browser(hub):
    with chromium(hub.sandbox) as running:
        yield running


@pytest.fixture
def tab(browser):
    """A tab in a fresh profile. A script error fails the test."""
    errors = []
    with browser.new_context() as context:
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert not errors


@pytest.fixture
def page(hub, tab):
    """Signed in, with no ask open."""
    for left in hub.get("/api/v1/inbox").json():
        api(hub, "POST", f"/asks/{left['id']}/resolve", kind="resolved", reason="next test")
    tab.goto(f"{hub.url}/#code={ok(hub.person.post('/page/link', {}))['code']}")
    expect(tab.get_by_text("Nothing is waiting")).to_be_visible()
    return tab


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


def button(page, name):
    return page.get_by_role("button", name=name)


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

    (key,) = tab.evaluate("Object.values(localStorage)")
    headers = {"Authorization": f"Bearer {key}"}
    assert httpx.get(f"{hub.url}/page/state", headers=headers).status_code == 200
    assert httpx.post(f"{hub.url}/page/link", headers=headers).status_code == 401
    button(tab, "Sign out").click()
    expect(tab.get_by_text("not signed in")).to_be_visible()
    assert httpx.get(f"{hub.url}/page/state", headers=headers).status_code == 401


def test_a_typed_code_signs_in_and_the_key_is_of_no_use_to_another_program(hub, tab):
    code = page_link(hub.sandbox).partition("#code=")[2]
    question = ask(hub, "May I?")
    tab.goto(hub.url)
    tab.get_by_label("Code").fill(code.lower().replace("-", " "))
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("status")).to_have_text("Live")

    (key,) = tab.evaluate("Object.values(localStorage)")  # As the browser's own files hold it.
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


def test_an_ask_appears_is_clicked_and_shows_its_receipt(hub, page):
    session = hub.receiver(answers=("received",), title="api work")
    ask(hub, "Rotate the key?", "Today: quick", "Friday", session=session.id)
    expect(page).to_have_title("(1) Envoy")
    page.get_by_label("Your answer").fill("after lunch")
    button(page, "Friday").click()

    (frame,) = eventually(lambda: session.frames)
    answer = event(frame)["payload"]["answer"]
    assert (answer["selected"], answer["text"]) == (["Friday"], "after lunch")
    letter = page.locator(".letter", has_text="Friday - after lunch")
    expect(letter).to_contain_text("Pending")
    expect(button(page, "api work")).to_contain_text("1 pending")
    session.answer(frame, "done")
    expect(letter).to_contain_text("Delivered")
    expect(page).to_have_title("Envoy")


def test_a_person_and_a_session_talk_and_its_state_is_live(hub, page):
    session = hub.receiver(title="worker", presence={"activity": "busy"})
    row = button(page, "worker")
    expect(row).to_contain_text("Working")
    row.click()
    page.keyboard.type("Is it done?")
    page.keyboard.press("Enter")
    expect(page.locator(".letter")).to_contain_text(["Delivered"])
    message = event(session.wait_for("Is it done?"))["event"]["payload"]["id"]
    dispatch(hub.sandbox, session.id, "message", "--in-reply-to", message, "--body", "Nearly")
    expect(page.locator(".bubble")).to_have_text(["Is it done?", "Nearly"])

    session.vanish()
    expect(row).to_contain_text("Stopped")
    page.get_by_label("Message to worker").fill("For later")
    button(page, "Send").click()
    expect(row).to_contain_text("1 pending")


def test_everything_works_by_keyboard_and_an_update_keeps_focus_and_typing(hub, page):
    keys = page.keyboard

    def tab_to(target):
        expect(target).to_be_enabled()
        for _ in range(30):
            keys.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("Tab never gets there")

    first = ask(hub, "Which ones?", "Red", "Green", multiple=True)
    second = ask(hub, "Delete everything?", "Yes")
    expect(page.locator(".ask")).to_have_count(2)
    tab_to(page.get_by_label("Green"))
    keys.press("Space")
    keys.press("Tab")
    keys.type("and ")
    api(hub, "POST", "/issues/INBOX-1/comments", ask_id=first, body="Take your time")
    expect(page.get_by_text("Take your time")).to_be_visible()
    keys.type("blue")
    expect(page.get_by_label("Green")).to_be_enabled()
    keys.press("Enter")
    assert answer_to(hub, first) == (["Green"], "and blue")

    # On the next card, and not on a button that a second Enter would press.
    expect(page.get_by_role("form", name="Delete everything?")).to_be_focused()
    tab_to(page.get_by_label("Your answer"))
    keys.type("Why?")
    tab_to(button(page, "Ask back"))
    keys.press("Enter")
    expect(page.locator(".reply")).to_have_text("You Why?")
    assert read_ask(hub, second)["waiting_on"] == "agent"
    tab_to(button(page, "Yes"))
    keys.press("Enter")
    assert answer_to(hub, second) == (["Yes"], None)
    expect(page.locator(".ask")).to_have_count(0)
    expect(page.locator(".letter", has_text="Why?")).to_have_text([re.compile("Pending.*Delete")])


def test_a_click_does_not_land_on_a_question_that_moved_or_changed(hub, page):
    first, second = ask(hub, "Run the tests?", "Yes"), ask(hub, "Drop the table?", "Yes")
    expect(button(page, "Yes")).to_have_count(2)
    expect(button(page, "Yes").last).to_be_enabled()
    # The second click of a double click, at the moment that the next card takes the place.
    page.evaluate("""() => new MutationObserver((_, observer) => {
        observer.disconnect();
        document.querySelector(".option").click();
    }).observe(document.getElementById("asks"), {childList: true})""")
    button(page, "Yes").first.click()
    assert answer_to(hub, first) == (["Yes"], None)
    expect(page.locator(".ask")).to_have_count(1)
    expect(button(page, "Yes")).to_be_enabled()

    api(hub, "PATCH", f"/asks/{second}", question="Drop every table?")
    expect(page.get_by_text("The agent changed this question")).to_be_visible()
    button(page, "Yes").click()
    expect(page.get_by_text("Confirm that you have read")).to_be_visible()
    assert read_ask(hub, second)["state"] == "open"
    button(page, "I have read it").click()
    button(page, "Yes").click()
    assert answer_to(hub, second) == (["Yes"], None)


def test_text_stays_text_and_fits_a_phone(hub, page):
    page.set_viewport_size({"width": 320, "height": 640})
    long = "W" * 200
    session = hub.receiver(title=MARKUP + long, dir=f"/{long}", presence={"note": MARKUP})
    label = f"{MARKUP}\u202e{long}"
    question = ask(hub, MARKUP + long, f"{label}: {MARKUP}", session=session.id)
    api(hub, "POST", "/issues/INBOX-1/comments", session.id, ask_id=question, body=MARKUP + long)
    hub.send(session.id, MARKUP + long, source_session=session.id)
    for part in (".ask h3", ".option b", ".option small", ".reply", ".about b", ".note", ".bubble"):
        expect(page.locator(part, has_text=MARKUP)).to_be_visible()
    expect(page.locator(".option b")).to_contain_text("\\u202e")
    page.locator(".session", has_text=MARKUP).click()
    expect(page.locator("#mail-title")).to_contain_text(MARKUP)
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    sizes = page.locator("button:visible, nav a").evaluate_all(
        "all => all.map(b => b.offsetHeight)"
    )
    assert min(sizes) >= 40
    page.locator(".option").click()
    assert answer_to(hub, question) == ([label], None)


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
    (key,) = page.evaluate("Object.values(localStorage)")
    page.goto(address)
    assert seen
    assert not any("Cookie" in headers or "Authorization" in headers for headers in seen)
    assert page.evaluate("localStorage.length") == 0

    with page.expect_event("requestfailed") as failed:
        page.evaluate("url => document.body.innerHTML = `<iframe src=${url}></iframe>`", hub.url)
    assert "BLOCKED_BY_RESPONSE" in failed.value.failure
    headers = {"Authorization": f"Bearer {key}", "Origin": address}
    assert httpx.get(f"{hub.url}/page/state", headers=headers).status_code == 403
    assert page.goto(hub.url.replace("127.0.0.1", "rebound.test")).status == 421


def test_the_links_that_dispatch_prints_lead_to_their_subject(hub, page):
    key = api(hub, "POST", "/issues", project="INBOX", title="Renew certificates")["key"]
    api(hub, "POST", f"/issues/{key}/messages", body="Ordered")
    question = ask(hub, "Which authority?", on=key)
    page.goto(f"{hub.url}/issues/{key}/asks/{question}")
    expect(page.get_by_role("form", name="Which authority?")).to_be_focused()
    page.goto(f"{hub.url}/issues/{key}")
    expect(page.locator("#mail-title")).to_contain_text("Renew certificates")
    expect(page.locator(".bubble")).to_have_text(["Ordered"])


def test_a_send_whose_reply_was_lost_can_be_repeated(hub, page):
    session = hub.receiver(title="listener")
    button(page, "listener").click()
    page.route("**/messages", lambda route: (route.fetch(), route.abort()), times=1)
    page.keyboard.type("Just once")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The hub did not answer")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_label("Message to listener")).to_have_value("")
    assert len(hub.person.get(f"/api/v1/agents/{session.id}/messages").json()) == 1


def test_a_key_dies_with_its_hub_and_the_page_says_what_to_do(hub, page):
    hub.kill()
    expect(page.get_by_text("claude-envoy open")).to_be_visible()
