"""Plays Claude Code around a real server and the real hooks, for what the real one cannot be made
to do offline: load a channel, start things in a chosen order, or write another transcript.
"""

import itertools
import json
import re
import shlex
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

from envoy_channel.util import files
from support.sandbox import ROOT, eventually
from support.server import Server

HOOKS = json.loads((ROOT / "hooks" / "hooks.json").read_text())["hooks"]
CHANNEL_FLAG = ("--channels", "plugin:claude-envoy@envoy")
ALLOWLIST = {"allowedChannelPlugins": ["claude-envoy@envoy"]}

_numbers = itertools.count(1)


def hook_folder(data, claude_pid):
    return Path(files.hook_folder(str(data), int(claude_pid)))


def run_hook(sandbox, claude_pid, event, fields, env=None):
    """Run `envoy-hook.sh` as `hooks.json` has it for `event`."""
    [hook] = [h for group in HOOKS[event] for h in group["hooks"] if "envoy-hook" in h["command"]]
    return sandbox.run(
        [hook["command"].replace("${CLAUDE_PLUGIN_ROOT}", str(ROOT)), *hook["args"]],
        env={"CLAUDE_PID": claude_pid, "CLAUDE_PLUGIN_DATA": sandbox.data, **(env or {})},
        input=json.dumps({"hook_event_name": event, **fields}),
    )


class ClaudeStandin:
    """A process named `claude`, with `arguments`, above a launcher that does not `exec`.

    `session_id` is the one in the server's environment. No hook runs until it is asked for.
    """

    def __init__(self, sandbox, session_id, *arguments, env=None, managed=None):
        self._sandbox, self.id = sandbox, session_id
        folder = sandbox.folder(f"claude-{next(_numbers)}")
        self.transcript = sandbox.folder("home/.claude/projects/p") / f"{session_id}.jsonl"
        self._leaf = None
        if managed:
            (sandbox.home / ".claude" / "remote-settings.json").write_text(json.dumps(managed))
        (folder / "claude").symlink_to("/bin/sh")
        (folder / "launch").write_text(f"{shlex.join(sandbox.command('server'))}\nexit\n")
        (folder / "main").write_text(f"/bin/sh {folder}/launch\nexit\n")
        self._env = {"CLAUDE_PLUGIN_ROOT": ROOT, "ENVOY_CHANNEL_LOADED": None, **(env or {})}
        self.server = Server(
            sandbox,
            session_id,
            env=self._env,
            argv=[folder / "claude", folder / "main", *arguments],
        )
        self.pid = self.server.process.pid
        self.folder = hook_folder(sandbox.data, self.pid)

    def hook(self, event, **fields):
        """What the hook adds to the model's context, but for the session's own name."""
        fields = {"session_id": self.id, "transcript_path": str(self.transcript), **fields}
        env = {**self._env, "CLAUDE_PID": self.pid}
        done = run_hook(self._sandbox, self.pid, event, fields, env)
        assert (done.returncode, done.stderr) == (0, "")
        output = json.loads(done.stdout or "{}").get("hookSpecificOutput", {})
        return re.sub(r"Your Envoy name is .*\n?", "", output.get("additionalContext", "")) or None

    def start(self, session_id=None, source="startup", **fields):
        self.id = session_id or self.id
        self.transcript = self.transcript.with_stem(self.id)
        self.hook("SessionStart", source=source, **fields)
        return self

    def wake(self):
        """Wait for the bell and act on it. Returns what the prompt hook attaches."""
        eventually((self.folder / "v1.wake").exists)
        done = run_hook(self._sandbox, self.pid, "FileChanged", {"session_id": self.id})
        assert done.returncode == 2
        return self.hook("UserPromptSubmit", prompt=f"<task-notification>\n{done.stderr}")

    def end_turn(self):
        # A file's time lags the clock by up to a tick, and no real turn is as short as that.
        time.sleep(0.05)
        self.hook("Stop")

    def write(self, kind, **fields):
        """Add a row to the conversation in the transcript."""
        row = {"type": kind, "timestamp": datetime.now(UTC).isoformat(), **fields}
        if kind != "queue-operation":
            row |= {"parentUuid": self._leaf, "uuid": str(uuid.uuid4())}
            self._leaf = row["uuid"]
        with self.transcript.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def answer(self, context=None):
        """Record that the model answered, after reading what a hook added."""
        if context:
            self.write(
                "attachment", attachment={"type": "hook_additional_context", "content": [context]}
            )
        self.write("assistant", message={"role": "assistant"})
