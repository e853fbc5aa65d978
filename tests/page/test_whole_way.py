"""With no settings: the real Claude Code asks, a person clicks, and the model reads the answer."""

from playwright.sync_api import expect

from support.asks import at_terminal, chromium
from support.claude import Claude
from support.model_standin import Call, Text

ASK = 'dispatch ask --question "Rotate the key today?" --option Today --option Friday'


def test_an_answer_clicked_in_chromium_wakes_the_claude_code_that_asked(sandbox):
    claude = Claude(sandbox)
    claude.model.on("rotate it", Call("Bash", {"command": ASK}), Text("I asked and will wait."))
    terminal = claude.open("--name", "api work", "--allowedTools", "Bash")
    terminal.submit("rotate it")
    claude.model.wait_for("on INBOX-1")
    terminal.wait_for_screen("I asked and will wait.")

    assert at_terminal(sandbox, "open", env={"BROWSER": "true"}).returncode == 0
    with chromium(sandbox) as browser:
        page = browser.new_page()
        page.goto((sandbox.state / "open.html").as_uri())
        card = page.get_by_role("form", name="Rotate the key today?")
        expect(card).to_contain_text("api work")
        card.get_by_label("Your answer").fill("after the release")
        card.get_by_role("button", name="Friday").click()

        woken = claude.model.wait_for("Friday - after the release")
        assert "ask.answered" in woken.new_text
        expect(page.locator(".letter", has_text="after the release")).to_contain_text("Delivered")
