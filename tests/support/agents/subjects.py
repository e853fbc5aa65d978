"""Codex, OpenCode and Gemini CLI for the route contract."""

import contextlib

import psutil

from support.agents.codex import Codex
from support.agents.gemini import Gemini
from support.agents.opencode import OpenCode
from support.routes import OnModel
from support.sandbox import eventually


class OnAgent(OnModel):
    def __init__(self, sandbox, post):
        super().__init__(sandbox, post)
        self.agent = self.kind(sandbox).connect()
        self.model = self.agent.model

    def start(self, *, again=False):
        self.terminal = self.agent.open(*([self.resume, self.id] if again else []))
        if not again:
            self.post.wait_for_session(route=self.route)
            self.prompt("good morning")  # No host keeps a conversation that has had none.
            self.model.wait_for("good morning")
            self.id = eventually(self._running_id)
        self.post.wait_for_session(session_id=self.id, activity="idle")

    def _running_id(self):
        return next((found for found in self.post.sessions() if found.startswith(self.ids)), None)

    def kill(self):
        _kill_tree(self.terminal.pid)

    def prompt(self, text):
        self.terminal.submit(text)

    def slow_tool(self, gate):
        return self.agent.shell(gate.call.input["command"])


def _kill_tree(pid):
    root = psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        ours = "envoy_channel" in " ".join(process.as_dict(["cmdline"])["cmdline"] or ())
        with contextlib.suppress(psutil.Error):
            if not ours:
                process.kill()


class OnCodex(OnAgent):
    route, kind, resume, ids = "codex", Codex, "resume", ""

    def kill(self):
        _kill_tree(self.agent.daemon.pid)
        super().kill()
        self.agent.daemon = None


class OnOpenCode(OnAgent):
    route, kind, resume, ids = "opencode", OpenCode, "--session", "ses_"


class OnGemini(OnAgent):
    route, kind, resume, ids = "gemini", Gemini, "--resume", ""
    wakeable = False

    def leave_unanswered(self, text, send):
        def send_and_see_it_arrive():
            send()
            self.post.wait_for_session(activity="idle", pending=1)

        super().leave_unanswered(text, send_and_see_it_arrive)

    def nudge(self):
        row = self.post.sessions().get(self.id, {})
        if row.get("activity") == "idle" and row.get("pending"):
            turns = len(self.agent.turns())
            self.prompt(f"anything new {turns}")
            self.model.wait_for(f"anything new {turns}")


AGENTS = [OnCodex, OnOpenCode, OnGemini]
