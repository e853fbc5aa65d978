"""With no settings: the real Claude Code asks, a person clicks, and the model reads the answer."""

import re

from playwright.sync_api import expect

from support.asks import page_link
from support.browsers import chromium, session_link
from support.claude import TOOL, Claude
from support.model_standin import Call, Text

ASK = 'dispatch ask --question "Rotate the key today?" --option Today --option Friday'


def test_an_answer_clicked_in_chromium_wakes_the_claude_code_that_asked(sandbox):
    claude = Claude(sandbox)
    claude.model.on("rotate it", Call("Bash", {"command": ASK}), Text("I asked and will wait."))
    terminal = claude.open(
        "--name", "api work", "--allowedTools", f"Bash(dispatch:*) {TOOL}envoy_send"
    )
    terminal.submit("rotate it")
    claude.model.wait_for("on INBOX-1")
    terminal.wait_for_screen("I asked and will wait.")

    with chromium(sandbox) as browser:
        page = browser.new_page()
        page.goto(page_link(sandbox))
        card = page.get_by_role("form", name="Rotate the key today?")
        expect(card).to_contain_text("api work")
        card.get_by_label("Your answer").fill("after the release")
        card.get_by_role("button", name="Friday").click()

        woken = claude.model.wait_for("after the release")
        assert "ask.answered" in woken.new_text and "Friday" in woken.new_text
        expect(page.locator(".message", has_text="after the release")).to_contain_text("Delivered")

        session_link(page, "api work").click()
        page.get_by_label("Message to api work").fill("Is staging done?")
        page.keyboard.press("Enter")
        told = claude.model.wait_for("Is staging done?").new_text
        shown_id = re.search(r"\bid\W+([0-9a-f]{8,})", told)[1]
        reply = Call(
            TOOL + "envoy_send",
            {"session_id": "person", "in_reply_to": shown_id, "message": "Nearly"},
        )
        claude.model.on("reply now", reply, Text("sent"))
        terminal.submit("reply now")
        expect(page.locator(".bubble").last).to_have_text("Nearly")
