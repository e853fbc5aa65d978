"""Finding and answering asks on the page, in the real Chromium on the real hub."""

import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from support.asks import api, ask, event, read_ask
from support.browsers import button, card, session_link
from support.hub import ok
from support.sandbox import eventually


def answer_to(hub, ask_id):
    answer = hub.get(f"/api/v1/asks/{ask_id}", wait=20).json()["ask"]["answer"]
    return answer["selected"], answer["text"]


def answer_elsewhere(hub, ask_id, text):
    body = {"text": text, "expected_edited_at": None}
    ok(hub.person.post(f"/api/v1/asks/{ask_id}/answer", body))


def test_an_answer_is_shown_as_sent_gets_a_receipt_and_stays_findable(hub, page):
    session = hub.receiver(answers=("received",), name="api-work", title="api-work")
    question = "Rotate the key? " + "It signs every token. " * 20 + "The very end."
    ask(hub, question, "Today: quick", "Friday", session=session.id)
    expect(page).to_have_title("(1) Envoy")
    page.get_by_label("Your answer").fill("after lunch")
    button(page, "Friday").click()
    expect(card(page, "Rotate")).to_contain_text("Your answer was sent.")

    (frame,) = eventually(lambda: session.frames)
    answer = event(frame)["payload"]["answer"]
    assert (answer["selected"], answer["text"]) == (["Friday"], "after lunch")
    message = page.locator(".message", has_text="after lunch")
    expect(message).to_contain_text("Pending")
    expect(session_link(page, "api-work")).to_contain_text("1 pending")
    session.answer(frame, "done")
    expect(message).to_contain_text("Delivered")
    expect(page).to_have_title("Envoy")

    page.reload()
    button(page, "Asks").click()
    page.get_by_label("Which asks").select_option("Answered")
    page.get_by_label("Search the asks").fill("lunch")
    expect(page.locator(".ask h3")).to_have_text([question])
    expect(page.locator(".ask .chosen")).to_contain_text("Friday")


def test_every_one_of_many_asks_is_within_reach_and_they_are_few_tab_stops(hub, page):
    key = api(hub, "POST", "/issues", project="INBOX", title="Renew certificates")["key"]
    api(hub, "POST", f"/issues/{key}/messages", body="Ordered")
    ids = [ask(hub, f"Question {number}?", "Yes", "No") for number in range(148)]
    on_issue = ask(hub, "Which authority?", on=key)
    ask(hub, "Stop the deploy?", urgency="blocking")
    page.reload()
    questions = page.locator(".ask h3")
    expect(page).to_have_title("(150) Envoy")
    expect(questions.first).to_have_text("Stop the deploy?")
    while button(page, "Show more asks").is_visible():
        shown = questions.count()
        page.locator("#asks-scroll").evaluate("list => list.scrollTop = list.scrollHeight")
        expect(questions).not_to_have_count(shown)
    expect(questions).to_have_count(150)
    assert page.locator("#asks [tabindex='0']").count() < 10
    assert page.locator("#asks :is(a, button, textarea):not([tabindex])").count() == 0

    page.get_by_label("Which asks").select_option("Urgent")
    expect(questions).to_have_text(["Stop the deploy?"])
    page.get_by_label("Which asks").select_option("Open")
    page.get_by_label("Search the asks").fill("authority")
    expect(questions).to_have_text(["Which authority?"])

    page.goto(f"{hub.url}/issues/INBOX-1/asks/{ids[120]}")
    expect(card(page, "Question 120?")).to_be_focused()
    page.goto(f"{hub.url}/issues/{key}")
    expect(questions).to_have_text(["Which authority?"])
    expect(page.locator("#mail-title")).to_contain_text("Renew certificates")
    expect(page.locator(".bubble")).to_have_text(["Ordered"])
    ask(hub, "On another issue?")
    api(hub, "POST", f"/issues/{key}/comments", ask_id=on_issue, body="Any will do")
    expect(page.locator(".reply")).to_contain_text("Any will do")
    expect(questions).to_have_count(1)


def test_a_card_that_ends_under_a_draft_stays_and_says_what_happened(hub, page):
    ids = {name: ask(hub, f"{name}?") for name in ("Withdrawn", "Elsewhere", "Raced")}
    for name in ids:
        card(page, name).get_by_label("Your answer").fill(f"my words on {name}")
    ask(hub, "A new one?", urgency="blocking")
    api(hub, "POST", f"/asks/{ids['Withdrawn']}/resolve", kind="retracted", reason="found it")
    answer_elsewhere(hub, ids["Elsewhere"], "from the terminal")
    expect(card(page, "Withdrawn")).to_contain_text(re.compile("Withdrawn by asker.*found it"))
    expect(card(page, "Elsewhere")).to_contain_text(re.compile("Answered by.*from the terminal"))

    def overtake(route):
        answer_elsewhere(hub, ids["Raced"], "first")
        route.continue_()

    page.route("**/answer", overtake, times=1)
    button(card(page, "Raced"), "Answer").click()
    expect(card(page, "Raced").get_by_role("alert")).to_have_text(
        "Not sent. It had just been answered elsewhere."
    )
    page.reload()
    for name in ids:
        expect(card(page, name).get_by_label("Your answer")).to_have_value(f"my words on {name}")
        expect(card(page, name)).to_contain_text("What you wrote was not sent")
    button(card(page, "Raced"), "Discard").click()
    expect(page.locator(".ask")).to_have_count(3)


def test_only_a_wording_that_has_been_on_the_screen_is_confirmed(hub, page):
    question = ask(hub, "Drop the test table?", "Yes")
    expect(card(page, "Drop")).to_be_visible()
    api(hub, "PATCH", f"/asks/{question}", question="Drop the staging table?")
    expect(page.locator(".changed ins")).to_have_text("staging")
    button(page, "Yes").click()
    expect(page.get_by_text("Confirm that you have read")).to_be_visible()

    page.evaluate("""() => new MutationObserver((_, observer) => {
        if (!document.querySelector(".changed ins").textContent.includes("production")) return;
        observer.disconnect();
        setTimeout(() => document.querySelector(".changed button").click(), 100);
    }).observe(document.getElementById("asks"), {childList: true, subtree: true})""")
    api(hub, "PATCH", f"/asks/{question}", question="Drop the production table?")
    expect(page.get_by_text("It changed a moment ago")).to_be_visible()
    expect(page.locator(".changed del")).to_have_text("test")
    assert read_ask(hub, question)["state"] == "open"
    page.wait_for_timeout(1000)
    button(page, "I have read it").click()
    button(page, "Yes").click()
    assert answer_to(hub, question) == (["Yes"], None)


def test_a_click_does_not_land_on_a_card_that_has_just_moved_but_enter_does(hub, page):
    first, second = ask(hub, "Run the tests?", "Yes"), ask(hub, "Name the branch?")
    card(page, "Name").get_by_label("Your answer").fill("keys")
    page.evaluate("""() => new MutationObserver((_, observer) => {
        observer.disconnect();
        document.querySelector(".option").dispatchEvent(new MouseEvent("click", {detail: 1}));
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
    }).observe(document.getElementById("asks"), {childList: true})""")
    intruder = ask(hub, "Drop the table?", "Yes", urgency="blocking")
    assert answer_to(hub, second) == ([], "keys")
    expect(card(page, "Drop").get_by_role("alert")).to_contain_text("had just moved")
    assert [read_ask(hub, each)["state"] for each in (first, intruder)] == ["open", "open"]


def test_a_few_keys_answer_and_enter_on_a_checkbox_only_ticks_it(hub, page):
    session = hub.receiver()
    first = ask(hub, "Which regions?", "EU", "US, East", "Asia", multiple=True, session=session.id)
    second = ask(hub, "Delete everything?", "Yes")
    expect(page.locator(".ask")).to_have_count(2)
    keys = page.keyboard
    for key in ("a", "2", "Shift+Tab", "Enter"):
        keys.press(key)
    expect(page.get_by_label("EU")).to_be_checked()
    keys.press("r")
    keys.type("EU ")
    api(hub, "POST", "/issues/INBOX-1/comments", ask_id=first, body="Take your time")
    expect(page.locator(".reply")).to_contain_text("Take your time")
    assert read_ask(hub, first)["state"] == "open"
    keys.type("first")
    keys.press("Enter")
    assert answer_to(hub, first) == (["EU", "US, East"], "EU first")
    eventually(lambda: any('"EU", "US, East"; note: EU first' in text for text in session.texts))

    # On the next card, and not on a button that a second Enter would press.
    expect(card(page, "Delete everything?")).to_be_focused()
    keys.press("r")
    keys.type("Why?")
    for key in ("Tab", "Tab", "Enter"):
        keys.press(key)
    expect(card(page, "Delete").locator(".reply")).to_have_text("You Why?")
    assert read_ask(hub, second)["waiting_on"] == "agent"
    for key in ("Escape", "1", "Enter"):
        keys.press(key)
    assert answer_to(hub, second) == (["Yes"], None)


def test_the_browser_notifies_with_a_number_only(hub, page):
    page.context.grant_permissions(["notifications"])
    page.evaluate("""() => {
        document.hasFocus = () => false;
        window.notified = [];
        window.Notification = new Proxy(Notification, {
            construct: (real, words) => (notified.push(words[1].body), new real(...words)),
            get: (real, name) => real[name],
        });
    }""")
    ask(hub, "A secret question?")
    assert eventually(lambda: page.evaluate("notified")) == ["1 waiting for you"]


def test_a_permission_prompt_stands_first_and_is_answered(hub, page):
    session = hub.receiver(name="deployer")
    ask(hub, "An ordinary question?", urgency="blocking")
    listing = {"key": "k" * 32, "session_id": session.id, "tool": "Bash", "folder": "/srv"}
    listing |= {"detail": "rm -r <b>build</b>", "answerable": True}
    ok(hub.post("/v1/approvals", listing))
    with ThreadPoolExecutor() as thread:
        held = thread.submit(hub.post, "/v1/approvals", listing)
        expect(page.locator(".ask")).to_contain_text(["rm -r <b>build</b>", "An ordinary"])
        expect(page).to_have_title("(2) Envoy")
        button(page, "Deny").click()
        assert ok(held.result())["decision"] == "deny"
    expect(page.locator(".prompt")).to_contain_text("Denied.")
