"""What the three have in common."""

import json
import time

from support.agents import put_on_path
from support.claude import Terminal
from support.installed import SHIM


class AgentTerminal(Terminal):
    """These programs keep the cursor on the prompt, so it shows whether Enter was taken."""

    def submit(self, text):
        self.type(text)
        time.sleep(0.2)  # An Enter straight after a key can count as part of a paste.
        self.press_until(lambda: text not in self._line_at_cursor(), "Enter")

    def _line_at_cursor(self):
        try:
            row = self.tmux("display-message", "-p", "#{cursor_y}").strip()
            return self.tmux("capture-pane", "-p", "-S", row, "-E", row)
        except AssertionError:  # The line ended the program, and tmux with it.
            return ""


class Agent:
    """One person's installation of an agent program. `connect` adds Envoy to it, as users do."""

    name: str
    prompt_sign: str
    """On the screen once a session takes input."""

    def __init__(self, sandbox, model):
        self.sandbox = sandbox
        self.model = sandbox.keep(model)
        self.path = put_on_path(sandbox, self.name)

    def connect(self):
        done = self.sandbox.run([SHIM, "setup", "--for", self.name])
        assert done.returncode == 0, done.stdout + done.stderr
        return self

    def open(self, *arguments, env=None):
        terminal = AgentTerminal(self.sandbox, [self.path, *arguments], env=env)
        terminal.wait_for_screen(self.prompt_sign)
        return terminal

    def turns(self):
        """The requests that were a conversation's own, and no side call."""
        return [request for request in list(self.model.requests) if request.body.get("tools")]

    def times_given(self, text):
        """How often `text` is in the fullest request that holds it."""
        return max((json.dumps(r.body["messages"]).count(text) for r in self.turns()), default=0)
