"""The main paths in Firefox and at a phone's size, and accessibility in light and dark."""

import pytest
from playwright.sync_api import expect

from support import browsers
from support.asks import api, ask, read_ask
from support.browsers import button, card, session_link
from support.firefox import Firefox
from support.hub import Hub

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>&amp;'
CODE = "```python\nif 1: print('x')  # why\n```\n\n@@ -1 +1 @@\n-old\n+new\n\n|a|\n|-|\n|b|"


def walk_the_main_paths(hub, page, *, look):
    """Answer an ask, open a session, write, and search. `look` is called at each view."""

    def show(pane):
        if button(page, "Sessions").is_visible():
            page.get_by_role("navigation", name="Panes").get_by_text(pane).click()

    long = "W" * 200
    project = {"id": "p", "name": MARKUP}
    session = hub.receiver(name="worker", project=project, branch=long, presence={"note": MARKUP})
    label = f"{MARKUP}\u202e{long}"
    question = ask(hub, MARKUP + long, f"{label}: {MARKUP}", session=session.id, urgency="high")
    api(hub, "POST", "/issues/INBOX-1/comments", session.id, ask_id=question, body=MARKUP + long)
    hub.send(session.id, f"{MARKUP}{long}\n\n{CODE}", urgency="blocking")
    browsers.sign_in(hub, page)
    for part in (".ask h3", ".option b", ".option small", ".reply"):
        expect(page.locator(part, has_text=MARKUP)).to_be_visible()
    expect(page.locator(".option b")).to_contain_text("\\u202e")
    look()
    page.locator(".option").click()
    expect(card(page, "WWW")).to_contain_text("Your answer was sent.")
    assert hub.get(f"/api/v1/asks/{question}").json()["ask"]["answer"]["selected"] == [label]

    show("Sessions")
    expect(page.locator(".note")).to_have_text(MARKUP)
    look()
    session_link(page, "worker").click()
    page.get_by_label("Message to worker").fill("Is it done?")
    page.reload()
    expect(page.get_by_label("Message to worker")).to_have_value("Is it done?")
    button(page, "Send").click()
    expect(page.locator(".message", has_text="Is it done?")).to_contain_text("Delivered")
    expect(page.locator(".bubble table")).to_be_attached()
    look()
    page.get_by_label("Search these messages").fill("done")
    expect(page.locator(".bubble")).to_have_text(["Is it done?"])
    assert page.locator("main img, main script").count() == 0


def test_the_main_paths_in_firefox(sandbox):
    hub = Hub(sandbox)
    session = hub.receiver(name="worker")
    question = ask(hub, MARKUP, "Today", session=session.id)
    hub.send(session.id, CODE + "\n\n" + "word " * 400 + "the ending")
    firefox = Firefox(sandbox)
    firefox.goto(browsers.sign_in_link(hub))
    firefox.wait_for(".ask h3", MARKUP)
    firefox.click(".ask textarea")
    firefox.type("at noon")
    firefox.click(".controls:not([aria-disabled]) .option")
    firefox.wait_for(".ask .outcome", "Your answer was sent.")
    answer = read_ask(hub, question)["answer"]
    assert (answer["selected"], answer["text"]) == (["Today"], "at noon")

    firefox.click(".session")
    firefox.wait_for("#mail-title", "worker")
    firefox.wait_for(".bubble .md-added", "+new")
    firefox.click(".bubble button")
    firefox.wait_for("#mail", "the ending")
    firefox.click("#compose-text")
    firefox.type("Is it done?")
    firefox.goto(firefox.evaluate("location.href"))
    firefox.wait_for("#compose-summary", "worker")
    firefox.click("#compose .primary")
    firefox.wait_for(".message:last-child", "Is it done?")
    firefox.wait_for(".message:last-child", "Delivered")
    firefox.click("#mail-search")
    firefox.type("done")
    firefox.wait_for(".message:only-child", "Is it done?")
    assert firefox.errors == []


@pytest.mark.parametrize(
    ("viewport", "scheme"), [(browsers.PHONE, "light"), ({"width": 1280, "height": 800}, "dark")]
)
def test_the_main_paths_fit_the_screen_and_are_accessible(sandbox, viewport, scheme):
    options = {"viewport": viewport, "color_scheme": scheme}
    with browsers.chromium(sandbox) as browser, browsers.profile(browser, **options) as context:
        page = context.new_page()

        def look():
            assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
            assert browsers.accessibility_faults(page) == []
            if viewport == browsers.PHONE:
                heights = "all => all.map(each => each.offsetHeight)"
                assert min(page.locator("button:visible").evaluate_all(heights)) >= 40

        walk_the_main_paths(Hub(sandbox), page, look=look)
        page.evaluate("document.querySelector('#mail-search').removeAttribute('aria-label')")
        page.evaluate("document.querySelector('#mail-search').placeholder = ''")
        assert [name for name, _ in browsers.accessibility_faults(page)] == ["label"]
