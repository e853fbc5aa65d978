"""The real Claude Code, on the model stand-in, with this checkout as its plugin.

    claude = Claude(sandbox)
    claude.model.on("list", Call("Bash", {"command": "ls"}), Text("done"))
    claude.print("list", "--allowedTools", "Bash")      # `claude -p`, run to its end
    terminal = claude.open("--name", "reviewer")        # interactive, under tmux
    terminal.submit("hello")
    claude.model.wait_for("hello")

Creating one also puts `claude` on the sandbox's PATH and its variables in `sandbox.env`, so a
program under test that starts Claude Code itself gets the same isolation.
"""

import importlib.util
import itertools
import json
import re
import shutil
import time
from pathlib import Path

import psutil

from support.model_standin import ModelStandin
from support.sandbox import PATIENCE, ROOT, eventually, program

TOOL = "mcp__plugin_claude-envoy_envoy__"
"""What Claude Code puts before the name of each of our tools."""

OLDER = ("2.1.240", "2.1.290")
"""From before mods, and with mods that cannot do what ours needs. `scripts/test` installs them."""

RESTS_AFTER_A_LOST_KEY = 60

_numbers = itertools.count(1)


def binary():
    """The Claude Code that the Agent SDK's wheel carries."""
    sdk = importlib.util.find_spec("claude_agent_sdk")
    assert sdk, "claude-agent-sdk is not installed; scripts/test installs it"
    return Path(sdk.origin).parent / "_bundled" / "claude"


def older_binary(version):
    installed = ROOT / ".cache" / f"claude-code-{version}" / "node_modules" / "@anthropic-ai"
    found = [path for path in installed.glob("claude-code-*/claude") if "musl" not in str(path)]
    assert found, f"Claude Code {version} is not installed; scripts/test installs it"
    return found[0]


class PluginCopy:
    """This checkout with a mod of its own, which Claude Code loads again when it changes."""

    def __init__(self, sandbox):
        self.path = sandbox.folder("plugin")
        for name in ("bin", "src", "pyproject.toml"):
            (self.path / name).symlink_to(ROOT / name)
        shutil.copytree(ROOT / "hooks", self.path / "hooks")
        shutil.copy(ROOT / ".mcp.json", self.path)
        shutil.copy(ROOT / ".claude-plugin/plugin.json", sandbox.folder("plugin/.claude-plugin"))

    def kill_mod(self):
        """It ends with no word to the server."""
        (self.path / "hooks" / "mod.js").write_text("export function register() {}\n")

    def restore_mod(self):
        shutil.copy(ROOT / "hooks" / "mod.js", self.path / "hooks")


class Claude:
    """One person's installation. `plugin=None` loads no plugin."""

    def __init__(self, sandbox, *, plugin=ROOT, program=None):
        self.sandbox = sandbox
        self.config = sandbox.folder("claude-config")
        self.data = self.config / "plugins" / "data" / "claude-envoy-inline"
        """`CLAUDE_PLUGIN_DATA`, as Claude Code sets it under `--plugin-dir`."""
        self.model = sandbox.keep(ModelStandin())
        self.path = sandbox.bin / "claude"
        self.path.symlink_to(program or binary())
        self._plugin = ["--plugin-dir", plugin] if plugin else []
        sandbox.env.update(
            CLAUDE_CONFIG_DIR=str(self.config),
            ANTHROPIC_BASE_URL=self.model.url,
            ANTHROPIC_API_KEY="made-up",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            MCP_CONNECTION_NONBLOCKING="0",
        )
        trust = {"projects": {str(sandbox.project): {"hasTrustDialogAccepted": True}}}
        (self.config / ".claude.json").write_text(json.dumps(trust))
        self._settings = {}
        # An interactive session takes a key from this setting only.
        self.configure(apiKeyHelper="echo made-up")

    def configure(self, **settings):
        """Set keys of the person's `settings.json`."""
        self._settings.update(settings)
        (self.config / "settings.json").write_text(json.dumps(self._settings))

    def argv(self, *arguments):
        """A command line with the plugin. Tools that were not allowed need approval."""
        words = [self.path, *self._plugin, "--permission-mode", "default", *arguments]
        return [str(word) for word in words]

    def print(self, prompt, *arguments, env=None, timeout=90):
        """Run `claude -p` to its end, which must be a success."""
        done = self.sandbox.run(self.argv("-p", prompt, *arguments), env=env, timeout=timeout)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def open(self, *arguments, env=None):
        """An interactive session that shows its prompt."""
        terminal = Terminal(self.sandbox, self.argv(*arguments), env=env)
        terminal.wait_for_screen("❯")  # noqa: RUF001
        return terminal

    def turns(self, session_id=None):
        """The requests that were a conversation's own, and no side call."""
        return [
            request
            for request in list(self.model.requests)
            if request.body.get("tools") and session_id in (None, request.session_id)
        ]

    def context(self, session_id):
        """Everything in the conversation's latest request, to count how often a text is in it."""
        return json.dumps(self.turns(session_id)[-1].body["messages"])

    def wait_until_mail_is_offered(self):
        """Until mail that was just sent would come with a prompt or a tool result."""
        if list(self.data.glob("sessions/*/v1.mod")):
            time.sleep(1)  # The mod is told nothing until then, so there is no sign to wait for.
        else:
            eventually(lambda: list(self.data.glob("sessions/*/v1.mail")))

    def transcript(self, session_id):
        """The rows that Claude Code has recorded for a session so far."""
        files = self.config.glob(f"projects/*/{session_id}.jsonl")
        lines = [line for file in files for line in file.read_bytes().split(b"\n")[:-1]]
        return [json.loads(line) for line in lines]


class Terminal:
    """A program in a tmux server of its own, which ends with the sandbox."""

    def __init__(self, sandbox, argv, *, env=None):
        self._sandbox = sandbox
        self._socket = sandbox.tmp / f"tmux-{next(_numbers)}"
        # Without IS_DEMO, Claude Code's onboarding wants the network.
        self._env = {"IS_DEMO": "1", **(env or {})}
        size = ["-x", "160", "-y", "50"]
        self.pid = int(self.tmux("new-session", "-d", *size, "-P", "-F", "#{pane_pid}", *argv))

    def tmux(self, *arguments):
        argv = [program("tmux"), "-u", "-f", "/dev/null", "-S", str(self._socket), *arguments]
        done = self._sandbox.run(argv, env=self._env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def screen(self):
        """What the person sees, and what has scrolled away."""
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def wait_for_screen(self, text, timeout=PATIENCE):
        deadline = time.monotonic() + timeout
        while text not in (screen := self.screen()):
            assert time.monotonic() < deadline, f"{text!r} is not on the screen:\n{screen}"
            time.sleep(0.1)
        return screen

    def press(self, *keys):
        """Keys by their tmux names: `Enter`, `Escape`, `C-c`."""
        self.tmux("send-keys", *keys)

    def type(self, text):
        """Type one short line and wait for its echo, so that a following Enter is no paste."""
        before = self.screen().count(text)
        self.press_until(lambda: self.screen().count(text) > before, "-l", "--", text)

    def press_until(self, taken, *keys):
        """Press `keys`, and again if the program drops them, as one does that is still starting.

        A starved program is merely slow, so only the time that it spends at rest counts.
        """
        deadline = time.monotonic() + PATIENCE
        self.press(*keys)
        rests = 0
        while not taken():
            assert time.monotonic() < deadline, f"{keys} had no effect:\n{self.screen()}"
            time.sleep(0.05)
            rests += self._is_at_rest()
            if rests == RESTS_AFTER_A_LOST_KEY and not taken():
                self.press(*keys)
                rests = 0

    def _is_at_rest(self):
        """Whether no thread of the program, or of its children, wants the processor or the disk."""
        try:
            root = psutil.Process(self.pid)
            processes = [root, *root.children(recursive=True)]
            threads = [thread.id for process in processes for thread in process.threads()]
            return all(psutil.Process(id).status() == psutil.STATUS_SLEEPING for id in threads)
        except psutil.Error:
            return False

    def submit(self, text):
        self.type(text)
        self.press("Enter")

    def answer_questions(self, *, yes_to):
        """Say yes to those that hold one of `yes_to` and no to the others, until `Exit status`."""
        for answered in itertools.count():

            def next_question(answered=answered):
                screen = self.screen()
                waiting = re.findall(r"(?i).*\[y/n\]:", screen)[answered:]
                return waiting or re.findall("Exit status", screen)

            (question,) = eventually(next_question)
            if question == "Exit status":
                return
            self.press("y" if any(words in question for words in yes_to) else "n", "Enter")

    def running(self):
        try:
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def exit(self):
        """Leave as a person does."""
        self.submit("/exit")
        eventually(lambda: not self.running())

    def kill(self):
        """SIGKILL Claude Code itself, and none of its children."""
        psutil.Process(self.pid).kill()
        eventually(lambda: not self.running())
