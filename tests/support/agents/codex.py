import json
import socket
import subprocess

from envoy_channel.util import locks
from support.agents.base import Agent
from support.agents.models import ResponsesStandin
from support.model_standin import Call
from support.sandbox import eventually

CONFIG = """# The person's own comment.
model_provider = "standin"
check_for_update_on_startup = false
analytics.enabled = false
disable_paste_burst = true

[model_providers.standin]
name = "standin"
base_url = "{url}/v1"
env_key = "STANDIN_KEY"
wire_api = "responses"

[projects."{project}"]
trust_level = "trusted"
"""


class Codex(Agent):
    name = "codex"
    prompt_sign = "›"  # noqa: RUF001

    def __init__(self, sandbox):
        super().__init__(sandbox, ResponsesStandin())
        self.config = sandbox.folder("home/.codex") / "config.toml"
        self.config.write_text(CONFIG.format(url=self.model.url, project=sandbox.project))
        sandbox.env["STANDIN_KEY"] = "made-up"
        self.daemon = None

    def start_daemon(self, env=None):
        """Plain `codex` would start the same daemon, after copying 400 MB."""
        argv = [self.path, "app-server", "--listen", "unix://"]
        self.daemon = self.sandbox.start(argv, env=env, stderr=subprocess.DEVNULL)
        eventually(self._daemon_listens)

    def _daemon_listens(self):
        """A daemon that was killed leaves its socket behind."""
        link = self.config.parent / "app-server-control" / "app-server-control.sock"
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(link.resolve())) == 0

    def open(self, *arguments, env=None):
        if not self.daemon:
            self.start_daemon(env)
        if arguments[:1] == ("resume",):  # Codex cannot resume a thread that it is still closing.
            eventually(lambda: not self._is_loaded(arguments[1]))
        return super().open(*arguments, env=env)

    def _is_loaded(self, thread):
        try:
            with (self.config.parent / "thread-writer-locks" / f"{thread}.lock").open() as lock:
                return not locks.try_lock(lock)
        except FileNotFoundError:
            return False

    @staticmethod
    def call(tool, delay=0.0, **arguments):
        """The model's call of one of our tools. It makes every call from JavaScript."""
        return _from_script(f"mcp__envoy__{tool}", arguments, delay)

    @staticmethod
    def shell(command, **options):
        return _from_script("exec_command", {"cmd": command, **options})


def _from_script(tool, arguments, delay=0.0):
    return Call("exec", {"code": f"text(await tools.{tool}({json.dumps(arguments)}))"}, delay)
