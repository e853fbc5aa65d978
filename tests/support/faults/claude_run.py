"""A person at the real Claude Code, who does a seeded mix of things while mail arrives."""

import itertools
import json
import time
import uuid

from support.claude import TOOL, Claude, PluginCopy
from support.faults.default_run import DefaultRun
from support.faults.mailer import role_of, topic_of
from support.faults.scripted import server_of
from support.faults.watched_model import WatchedModel
from support.model_standin import Call, Text
from support.sandbox import eventually

ROUTES = {
    "mod": {},
    "hooks": {"env": {"ENVOY_MOD": "0"}},
    "envoy_read": {"disableAllHooks": True},
}
"""The settings with which a start of Claude Code gets each route."""


class ClaudeSession:
    """One person's session, through however many processes and conversations."""

    name = "builder"
    shares_name = False

    def __init__(self, claude):
        self.id = str(uuid.uuid4())
        self._claude = claude
        self._numbers = itertools.count()

    def start(self, flag, route):
        self.route = route
        allowed = f"Bash(sleep:*) {TOOL.removesuffix('__')}"
        self.terminal = self._claude.open(
            *(flag, self.id, "--name", self.name, "--allowedTools", allowed),
            *("--settings", json.dumps(ROUTES[route])),
            env={"CLAUDE_CODE_MAX_RETRIES": "0", **ROUTES[route].get("env", {})},
        )

    def submit(self, words):
        """Type a prompt that no other is like, and return it."""
        text = f"{words} ({next(self._numbers)})"
        self.enter(text)
        return text

    def enter(self, text):
        self.terminal.tmux("send-keys", "-l", "--", text)
        eventually(lambda: text in self._input(), 60)
        self.terminal.press("Enter")

    def empty_the_input(self):
        """Esc and Up put earlier prompts there."""

        def emptied():
            self.terminal.press("C-e", "C-u", "BSpace")
            time.sleep(0.1)
            return "(" not in self._input()

        eventually(emptied, 60)

    def status(self):
        """What Claude Code says about itself."""
        path = self._claude.config / "sessions" / f"{self.terminal.pid}.json"
        try:
            return json.loads(path.read_text())
        except (OSError, ValueError):  # Not written yet, or half written.
            return {}

    def wait_until_idle(self):
        eventually(lambda: self.status().get("status") == "idle", 90)

    def log(self):
        return self.terminal.screen()[-4000:]

    def _input(self):
        return self.terminal.tmux("capture-pane", "-p", "-J").rpartition("❯")[2]  # noqa: RUF001


class ClaudeRun(DefaultRun):
    KINDS = (
        "prompt",
        "type_ahead",
        "edit_what_was_typed_ahead",
        "use_tools",
        "esc",
        "clear",
        "compact",
        "api_error",
        "api_error_then_compact",
        "exit_and_resume",
        "kill_claude",
        "kill_server",
        "kill_mod",
        "kill_hub",
        "kill_broker",
        "kill_keeper",
    )

    def __init__(self, sandbox, seed, routes=tuple(ROUTES)):
        super().__init__(sandbox, seed)
        self._plugin = PluginCopy(sandbox)
        claude = Claude(sandbox, plugin=self._plugin.path)
        session = ClaudeSession(claude)
        self.sessions = [session]
        self._routes = routes
        self.model = sandbox.keep(WatchedModel(session.name, self.diary))
        sandbox.env["ANTHROPIC_BASE_URL"] = self.model.url
        nap = Call("Bash", {"command": "sleep 0.4"})
        self.model.on("Use the tools", nap, nap, Text("Used."))
        self.model.on(
            "Settle in",
            Call(TOOL + "envoy_subscribe", {"topics": [topic_of(session)]}),
            Call(TOOL + "envoy_role_set", {"role": role_of(session)}),
        )
        self._start(session, "--session-id", routes[0])
        session.submit("Settle in")
        eventually(lambda: self.hub.sessions()[session.id].get("roles"), 90)

    def readings(self):
        return list(self.model.readings)

    def speak(self, session):
        self._wait_for_answer(session.submit("Carry on"))

    def prompt(self, session):
        self.speak(session)

    def type_ahead(self, session):
        with self.model.holding() as hold:
            self._begin_turn(session, hold)
            typed = session.submit("And another thing")
            self.pause(1)
        self._wait_for_answer(typed)

    def edit_what_was_typed_ahead(self, session):
        with self.model.holding() as hold:
            self._begin_turn(session, hold)
            session.submit("And another thing")
            time.sleep(0.5)
            session.terminal.press("Up")
            time.sleep(0.3)
            edited = session.submit(" but shorter")
            self.pause(0.5)
        self._wait_for_answer(edited.strip())

    def use_tools(self, session):
        self._wait_for_answer(session.submit("Use the tools"))
        self.pause(1)

    def esc(self, session):
        with self.model.holding() as hold:
            self._begin_turn(session, hold)
            self.pause(0.5)
            session.terminal.press("Escape")
            hold.answered = False
            time.sleep(1)
        session.empty_the_input()
        self.speak(session)

    def clear(self, session):
        if session.route == "envoy_read":  # With no hooks, nothing tells /clear from /resume.
            session.terminal.exit()
            self._start(session, "--resume", "mod")
        session.enter("/clear")
        eventually(lambda: session.status().get("sessionId", session.id) != session.id, 90)
        new_id = eventually(lambda: session.status().get("sessionId"))
        self.wait_until_running(new_id)
        session.id = new_id
        self.speak(session)  # A conversation with no prompt cannot be resumed.

    def compact(self, session):
        self.speak(session)
        self._compact(session)

    def api_error(self, session):
        self._fail_a_turn(session)
        self.model.fail_on = None

    def api_error_then_compact(self, session):
        self.speak(session)
        self._fail_a_turn(session)
        self.model.fail_on = None
        self._compact(session)

    def exit_and_resume(self, session):
        session.wait_until_idle()
        session.enter("/exit")
        eventually(lambda: not session.terminal.running(), 90)
        self._resume(session)

    def kill_claude(self, session):
        with self.model.holding() as hold:
            self._begin_turn(session, hold)
            session.terminal.kill()
            hold.answered = False
        self._resume(session)

    def kill_server(self, session):
        """Claude Code does not start it again, so the person works on and then restarts."""
        eventually(lambda: server_of(session.terminal.pid)).kill()
        self.speak(session)
        self.exit_and_resume(session)

    def kill_mod(self, session):
        """Claude Code loads a changed mod again, and this one does nothing."""
        self._plugin.kill_mod()
        self.pause(2)
        self.speak(session)
        self._plugin.restore_mod()

    def _start(self, session, flag, route):
        self.diary.append((time.time(), f"a start on the route {route}"))
        session.start(flag, route)
        eventually(lambda: server_of(session.terminal.pid), 90)
        self.wait_until_running(session.id)
        eventually(lambda: self.hub.sessions()[session.id].get("route") == route, 60)

    def _resume(self, session):
        self._start(session, "--resume", self.chance.choice(self._routes))

    def _begin_turn(self, session, hold):
        """Mail may begin one first, which does as well."""
        session.submit("Think it over")
        assert hold.reached.wait(90), session.log()

    def _fail_a_turn(self, session):
        """End a turn that carries mail in an API error."""
        failures = self.model.failures
        self.model.fail_on = "#m"
        self.mailer.start_sending([session], 1, seconds=0).result()
        deadline = time.monotonic() + 10
        while self.model.failures == failures and time.monotonic() < deadline:
            session.submit("Any news")
            time.sleep(0.5)

    def _compact(self, session):
        summaries = self.model.summaries
        session.wait_until_idle()
        session.enter("/compact")
        eventually(lambda: self.model.summaries > summaries, 90)
        session.wait_until_idle()

    def _wait_for_answer(self, prompt):
        eventually(lambda: prompt in self.model.answered, 90)
