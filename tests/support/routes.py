"""One session on each route, behind the few operations that the route contract needs.

To hold another host to the contract, subclass `OnModel` and add the class to `SUBJECTS`.
"""

import json
import threading
import uuid

from support.claude import TOOL, Claude, PluginCopy
from support.claude_standin import ALLOWLIST, CHANNEL_FLAG, ClaudeStandin
from support.driving import Gate, Workspace
from support.legion_bridge import BridgeStandin
from support.model_standin import Call, Text
from support.sandbox import eventually
from support.server import Server

STREAM = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")


class Subject:
    route = None
    """Its name in the session's row."""
    wakeable = True

    def __init__(self, sandbox, post):
        self.sandbox = sandbox
        self.post = post
        self.id = str(uuid.uuid4())

    def start(self, *, again=False):
        """Start the host under `id`, or set `id`. `again` reopens that session."""
        raise NotImplementedError

    def kill(self):
        """End the host with no warning."""
        raise NotImplementedError

    def given(self):
        """What was new in each request to the model, joined."""
        raise NotImplementedError

    def nudge(self):
        """What brings mail to a model that cannot be woken."""

    def leave_unanswered(self, text, send):
        """Call `send`, and return once the route has done all it can with `text` short of the
        model answering."""
        raise NotImplementedError

    def answer_again(self, text):
        """Undo `leave_unanswered`, unless `start` does."""

    def begin_work(self):
        """Make the session busy. Returns what lets it go on, or None if it has no turns."""


class OnModel(Subject):
    """A real agent program. `self.model` is its stand-in for the model's API."""

    def prompt(self, text):
        raise NotImplementedError

    def slow_tool(self, gate):
        return gate.call

    def given(self):
        turns = [request for request in list(self.model.requests) if request.body.get("tools")]
        return "\n".join(request.new_text for request in turns)

    def leave_unanswered(self, text, send):
        self.model.on(text, Text("too late", delay=60))
        send()
        self.nudge()
        self.model.wait_for(text)

    def answer_again(self, text):
        self.model.on(text, Text("read"))

    def begin_work(self):
        gate = Gate(self.sandbox)
        self.model.on("get to work", self.slow_tool(gate), Text("finished"))
        self.prompt("get to work")
        gate.wait()
        return gate.open


class ClaudeMod(OnModel):
    route = "mod"

    def __init__(self, sandbox, post):
        super().__init__(sandbox, post)
        self.claude = self.install()
        self.model = self.claude.model

    def install(self):
        return Claude(self.sandbox)

    def start(self, *, again=False):
        which = ("--resume" if again else "--session-id", self.id)
        self.terminal = self.claude.open(*which, "--allowedTools", f"Bash {TOOL}envoy_read")

    def kill(self):
        self.terminal.kill()

    def prompt(self, text):
        self.terminal.submit(text)


class ClaudeModKilled(ClaudeMod):
    def install(self):
        self.plugin = PluginCopy(self.sandbox)
        return Claude(self.sandbox, plugin=self.plugin.path)

    def begin_work(self):
        self.plugin.kill_mod()
        self.route = "hooks"
        self.post.wait_for_session(route="hooks")
        return super().begin_work()


class ClaudeHooks(ClaudeMod):
    route = "hooks"

    def install(self):
        self.sandbox.env["ENVOY_MOD"] = "0"
        return super().install()


class ClaudeWithoutHooks(ClaudeMod):
    route = "envoy_read"

    def install(self):
        claude = super().install()
        claude.configure(disableAllHooks=True)
        return claude

    def start(self, *, again=False):
        self.model.on("call envoy_read", Call(TOOL + "envoy_read"), Text("read"))
        super().start(again=again)

    def leave_unanswered(self, text, send):
        self.model.on("call envoy_read", Call(TOOL + "envoy_read"), Text("too late", delay=60))
        send()
        self.model.wait_for(text)

    def begin_work(self):
        """The stand-in follows one script at a time, so it would not make the call in mid-turn."""


class LegionBridge(ClaudeMod):
    route = "bridge"

    def start(self, *, again=False):
        which = ("--resume" if again else "--session-id", self.id)
        argv = self.claude.argv("-p", *STREAM, "--replay-user-messages", *which)
        self.bridge = BridgeStandin(self.sandbox, [*argv, "--allowedTools", "Bash"], env={})

    def kill(self):
        self.bridge.process.kill()

    def prompt(self, text):
        self.bridge.assign(text)


class Driver(OnModel):
    route = "driver"

    def __init__(self, sandbox, post):
        super().__init__(sandbox, post)
        self.workspace = Workspace(sandbox)
        self.model = self.workspace.model

    def start(self, *, again=False):
        self.chat = self.workspace.start("chat", "--approve", "all", *(["--continue"] * again))
        self.id = self.chat.wait_for(r"Chat (\S+) is ready")

    def kill(self):
        self.chat.process.kill()

    def prompt(self, text):
        self.chat.type(text)


class ClaudeChannel(Subject):
    """Claude Code refuses channels offline, so a stand-in plays it, transcript and all."""

    route = "channel"

    def __init__(self, sandbox, post):
        super().__init__(sandbox, post)
        self._given = []

    def start(self, *, again=False):
        claude = ClaudeStandin(self.sandbox, self.id, *CHANNEL_FLAG, managed=ALLOWLIST)
        self.claude = claude.start()
        self._silent = threading.Event()
        threading.Thread(target=self._answer, args=(claude, self._silent), daemon=True).start()

    def _answer(self, claude, silent):
        seen = 0
        while not silent.wait(0.02) and self.sandbox.root.exists():
            for card in claude.server.shown[seen:]:
                seen += 1
                self._given.append(card["content"])
                claude.write("user", message={"content": f"<channel>{card['content']}</channel>"})
                claude.answer()

    def kill(self):
        self.claude.server.kill()

    def given(self):
        return "\n".join(self._given)

    def leave_unanswered(self, text, send):
        self._silent.set()
        send()
        self.claude.server.wait_for(text)


class AnyClient(Subject):
    route = "envoy_read"
    wakeable = False

    def __init__(self, sandbox, post):
        super().__init__(sandbox, post)
        self._given = []

    def start(self, *, again=False):
        env = {"ENVOY_SESSION_ID": self.id, "ENVOY_CHANNEL_LOADED": None}
        self.client = Server(self.sandbox, "unused", env=env, client="some-client").ready()

    def kill(self):
        self.client.kill()

    def given(self):
        return "\n".join(self._given)

    def nudge(self):
        answer = self.client.request("tools/call", {"name": "envoy_read", "arguments": {}})
        self._given.append(json.dumps(answer))

    def leave_unanswered(self, text, send):
        send()
        eventually(lambda: self.client.call("envoy_status")["pending"])


SUBJECTS = [
    ClaudeMod,
    ClaudeModKilled,
    ClaudeHooks,
    ClaudeWithoutHooks,
    ClaudeChannel,
    LegionBridge,
    Driver,
    AnyClient,
]
