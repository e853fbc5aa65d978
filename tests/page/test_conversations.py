"""Following and writing mail on the page, in the real Chromium on the real hub."""

import re

from playwright.sync_api import expect

from support.asks import dispatch
from support.browsers import button, session_link
from support.sandbox import eventually

API = {"id": "api", "name": "api"}
REVIEW = """## Findings

| File | Risk |
|---|---|
| `keys.py` | high |

```python
def rotate(): return "new"
```

--- a/keys.py
+++ b/keys.py
@@ -1 +1 @@
-old
+new

<b onclick=x>raw</b> ![logo](https://images.test/x.png) [bad](javascript:alert(1)) [docs](https://docs.test/a)
"""


def session(hub, name, **fields):
    idle = {"activity": "idle", "wakeable": True}
    return hub.receiver(name=name, title=name, **{"project": API, "presence": idle, **fields})


def write(hub, sender, recipient, text, **fields):
    return hub.send(recipient.id, text, source_session=sender.id, **fields)["event_id"]


def bubbles(page):
    return page.locator(".bubble")


def test_a_whole_conversation_is_found_among_others_by_session_pair_thread_and_words(hub, page):
    ann, bob, noise = (session(hub, name) for name in ("author", "checker", "chatter"))
    ids = []
    for number in range(12):
        pair = (ann, bob) if number % 2 else (bob, ann)
        parent = {"in_reply_to": ids[-1]} if number in (1, 2) else {}
        ids.append(write(hub, *pair, f"step {number} of the review", **parent))
        for other in range(25):
            write(hub, noise, bob if other < 5 else noise, f"chatter {number}.{other}")
    steps = [f"step {number} of the review" for number in range(12)]

    session_link(page, "author").click()
    expect(bubbles(page)).to_have_text(steps)

    session_link(page, "checker").click()
    expect(bubbles(page)).to_have_count(40)
    page.locator("#mail-scroll").evaluate("scroller => scroller.scrollTop = 0")
    expect(bubbles(page)).to_have_count(72)
    first = page.locator(".message").first
    first.hover()
    first.get_by_role("link", name="These two").click()
    expect(bubbles(page)).to_have_text(steps)
    expect(page.locator("#mail-title")).to_have_text("checker and author")

    page.get_by_label("Search these messages").fill("STEPS 11 revi*")
    expect(bubbles(page)).to_have_text([steps[11]])
    page.go_back()
    expect(page.locator("#mail-title")).to_have_text("checker")

    page.goto(f"{hub.url}/mail/{ids[1]}")
    expect(bubbles(page)).to_have_text(steps[:3])
    expect(page.locator(".message", has_text=steps[1])).to_be_focused()
    page.get_by_label("Message to checker, author").fill("in the thread")
    button(page, "Send").click()
    expect(bubbles(page)).to_have_text([*steps[:3], "in the thread", "in the thread"])


def test_a_long_review_is_folded_and_markdown_is_readable_and_harmless(hub, page):
    reader = session(hub, "reader")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    hub.send(reader.id, "word " * 1498 + "the ending")
    hub.send(reader.id, REVIEW)
    session_link(page, "reader").click()
    long, review = bubbles(page).first, bubbles(page).last
    expect(bubbles(page)).to_have_count(2)
    expect(long).not_to_contain_text("the ending")
    button(long, "Show all 7,500 characters").click()
    expect(long).to_contain_text("the ending")

    expect(review.get_by_role("cell")).to_have_text(["keys.py", "high"])
    expect(review.locator("pre .md-keyword").first).to_have_text("def")
    expect(review.locator("pre .md-added").last).to_have_text("+new")
    expect(review.locator("pre").last).to_have_css("font-family", re.compile("monospace"))
    expect(review).to_contain_text("<b onclick=x>raw</b>")
    links = review.locator("a").evaluate_all("all => all.map(a => a.href)")
    assert links == ["https://images.test/x.png", "https://docs.test/a"]
    assert review.locator("img, b").count() == 0
    assert all(url.startswith(hub.url) for url in requested)
    expect(page.locator("#asks-pane")).to_be_hidden()
    assert review.bounding_box()["width"] > 0.65 * page.viewport_size["width"]


def test_the_view_and_its_draft_follow_the_name_through_clear(hub, page):
    before = session(hub, "planner")
    hub.send(before.id, "before the clear")
    session_link(page, "planner").click()
    page.get_by_label("Message to planner").fill("half a thought")
    before.vanish()
    after = session(hub, "planner", previous_session_id=before.id)
    hub.send(after.id, "after the clear")
    expect(bubbles(page)).to_have_text(["before the clear", "after the clear"])
    expect(session_link(page, "planner")).to_have_attribute("aria-current", "page")
    page.reload()
    expect(page.get_by_label("Message to planner")).to_have_value("half a thought")
    button(page, "Send").click()
    after.wait_for("half a thought")


def test_pending_mail_says_why_and_can_be_cancelled(hub, page):
    closed = session(hub, "sleeper")
    closed.vanish()
    expect(session_link(page, "sleeper")).to_contain_text("Stopped")
    event = hub.send("sleeper", "drop the table", urgency="blocking")["event_id"]
    expect(session_link(page, "sleeper")).to_contain_text("1 pending")
    session_link(page, "sleeper").click()
    page.get_by_label("Only pending").check()
    message = page.locator(".message")
    expect(message).to_contain_text("Pending: it is closed")
    expect(message.locator(".tag")).to_have_text("blocking")
    button(message, "Cancel").click()
    expect(message).to_contain_text("Cancelled")
    assert hub.receipt(event)["state"] == "cancelled"


def test_sessions_are_grouped_told_apart_and_all_within_reach(hub, page):
    long = "migrate-the-billing-service-to-the-new-queue-"
    web = {"id": "web", "name": "web"}
    for part in ("one", "two"):
        session(hub, long + part, project=web, branch=f"queue-{part}", host="laptop")
    for number in range(30):
        hub.register(f"old-{number}", title=f"errand {number}", project=web)
        hub.delete(f"/v1/sessions/old-{number}")
    row = session_link(page, long + "two")
    expect(row).to_contain_text("queue-two · laptop")
    assert row.locator("b").evaluate("name => name.scrollWidth <= name.clientWidth")
    heading = row.locator("xpath=preceding-sibling::h3[1]")
    expect(heading).to_have_text("web")

    expect(page.locator(".session[title^='old-29']")).to_be_visible()
    oldest = page.locator(".session[title^='old-0']")
    expect(oldest).to_have_count(0)
    page.get_by_label("Find a session").fill("old-0")
    expect(page.locator(".session")).to_have_count(1)
    page.get_by_label("Find a session").fill("")
    button(page, "Show more stopped").click()
    expect(page.locator(".session[title^='old-']")).to_have_count(30)


def test_topic_events_have_a_view(hub, page):
    follower = session(hub, "follower", topics=["notifications.team.ci", "notifications.team.docs"])
    hub.publish("notifications.team.ci", "main is green")
    hub.publish("notifications.team.docs", "the guide is out")
    follower.wait_for("the guide is out")
    page.get_by_role("link", name="Topic events").click()
    expect(bubbles(page)).to_contain_text(["main is green", "the guide is out"])
    page.get_by_role("link", name="team.ci").click()
    expect(bubbles(page)).to_have_text(["main is green"])


def test_a_person_writes_to_several_or_to_all_and_reads_the_reply(hub, page):
    first, second, third = (session(hub, name) for name in ("first", "second", "third"))
    expect(session_link(page, "third")).to_be_visible()
    page.get_by_label("Message", exact=True).fill("to two of you")
    page.keyboard.press("Enter")
    expect(page.locator("#compose-error")).to_have_text("Choose who gets it first.")
    for name in ("first", "second"):
        page.get_by_role("checkbox", name=name).check()
    button(page, "Send").click()
    expect(page.locator("#compose-result")).to_have_text("Sent to first (woken), second (woken).")
    asked = second.wait_for("to two of you").envelope
    assert (asked["source"], third.settled()) == ("human", [])

    page.locator("#compose-summary").click()
    page.get_by_role("checkbox", name="Everyone running").check()
    page.get_by_label("Message to").fill("stop, all of you")
    button(page, "Send").click()
    assert [each.wait_for("stop, all of you").text for each in (first, third)]
    assert first.settled().count("stop, all of you") == 1

    session_link(page, "third").click()
    expect(page.locator("#mail-title")).to_have_text("third")
    reply = {"in_reply_to": asked["event_id"], "message": "done", "source_session": second.id}
    event = hub.post("/v1/messages/send", reply).json()["event_id"]
    expect(page).to_have_title("(1) Envoy")
    page.get_by_role("link", name="Yours").click()
    expect(bubbles(page).last).to_have_text("done")
    expect(page).to_have_title("Envoy")
    assert hub.receipt(event)["state"] == "delivered"


def test_a_slow_or_unanswered_send_loses_nothing_and_repeats_nothing(hub, page):
    listener = session(hub, "listener")
    session(hub, "bystander")
    session_link(page, "listener").click()
    box = page.get_by_label("Message to listener")
    page.route("**/page/send", lambda route: (route.fetch(), route.abort()), times=1)
    box.fill("Just once")
    box.press("Enter")
    expect(page.locator("#compose-error")).to_contain_text("The hub did not answer")
    page.reload()
    expect(box).to_have_value("Just once")

    held = []

    def hold(route):
        held.append(route)

    page.route("**/page/send", hold, times=1)
    box.press("Enter")
    box.press("End")
    page.keyboard.type(" and the next")
    session_link(page, "bystander").click()
    page.get_by_label("Message to bystander").fill("elsewhere")
    eventually(lambda: page.wait_for_timeout(10) or held)[0].continue_()
    expect(page.locator("#news")).to_contain_text("Sent to listener")
    expect(page.get_by_label("Message to bystander")).to_have_value("elsewhere")
    session_link(page, "listener").click()
    expect(box).to_have_value("and the next")
    assert listener.settled() == ["Just once"]


def test_what_was_written_through_dispatch_is_still_shown(hub, page):
    veteran = session(hub, "veteran")
    route = f"/api/v1/agents/{veteran.id}/messages"
    asked = hub.person.post(route, {"body": "Is it done?"}).json()["id"]
    page.goto(f"{hub.url}/agents/{veteran.id}/live")
    page.get_by_role("link", name="Messages through Dispatch").click()
    expect(page.locator("#mail-filters")).to_be_hidden()
    dispatch(hub.sandbox, veteran.id, "message", "--in-reply-to", asked, "--body", "Nearly")
    expect(bubbles(page)).to_have_text(["Is it done?", "Nearly"])
    expect(page.locator(".message").last).to_contain_text("veteran")
