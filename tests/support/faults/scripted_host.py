"""A program that does to the plugin what Claude Code does, with a model that answers at once.

    claude scripted_host.py --plugin-dir ROOT (--session-id | --resume) ID [--name NAME]

It knows the plugin only by its `.mcp.json` and `hooks.json`. It keeps a transcript and a status
file in Claude Code's formats, watches the paths that hooks name, and loads no mod. Each request
that the model answers is a line in the file `SCRIPTED_REQUESTS`. Orders are JSON lists on stdin:

| Order | Effect |
|---|---|
| `prompt`, text | The person types |
| `tool`, name, arguments | The person has the model call one of the plugin's tools |
| `clear`, id | `/clear`, into that conversation |
| `compact` | `/compact` |
| `reconnect` | `/mcp`, to start the server again |
| `spoil`, how | The next request ends in `esc`, an `api_error`, or `api_error_then_compact` |
| `exit` | `/exit` |
"""

import argparse
import contextlib
import itertools
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

from reader import READ_TOOL, wants_to_read

TOOL_PREFIX = READ_TOOL.removesuffix("envoy_read")
LONGEST_CONTEXT = 10_000


class Transcript:
    """One conversation's file, and the rows in it that the model has not answered yet."""

    def __init__(self, config, session_id):
        self.session_id = session_id
        self.path = config / "projects" / "project" / f"{session_id}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._leaf = None
        self._unanswered = []
        if self.path.exists():
            for line in self.path.read_bytes().split(b"\n")[:-1]:
                with contextlib.suppress(ValueError):  # Half a row, from a killed host.
                    self._follow(json.loads(line))

    def add(self, kind, **fields):
        row = {"type": kind, "sessionId": self.session_id}
        row["timestamp"] = datetime.now(UTC).isoformat(timespec="milliseconds")
        if kind != "queue-operation":
            row |= {"parentUuid": self._leaf, "uuid": str(uuid.uuid4()), "isSidechain": False}
        row |= fields
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        self._follow(row)
        return row

    def take_back(self, row):
        """The next row branches off above this one."""
        self._leaf = row["parentUuid"]
        self._unanswered = self._unanswered[: self._unanswered.index(row)]

    def compact(self):
        boundary = {"subtype": "compact_boundary", "logicalParentUuid": self._leaf}
        self.add("system", parentUuid=None, content="Conversation compacted", **boundary)
        summary = {"role": "user", "content": "This session is being continued."}
        self.add("user", message=summary, isCompactSummary=True)

    def new_text(self):
        return "\n".join(text for row in self._unanswered for text in _texts(row))

    def _follow(self, row):
        if "uuid" not in row:
            return
        self._leaf = row["uuid"]
        answer = row["type"] == "assistant" and not row.get("isApiErrorMessage")
        if answer or row.get("subtype") == "compact_boundary":
            self._unanswered = []
        else:
            self._unanswered.append(row)


def _texts(row):
    match row:
        case {"type": "user", "message": {"content": str(text)}}:
            return [text]
        case {"type": "user", "message": {"content": [{"content": str(result)}]}}:
            return [result]
        case {"attachment": {"type": "hook_additional_context", "content": texts}}:
            return texts
        case {"attachment": {"type": "queued_command", "prompt": text}}:
            return [text]
    return []


class Plugin:
    """The plugin's server and hooks, run as its manifests say."""

    def __init__(self, root, config):
        self._root = root
        self._hooks = json.loads((root / "hooks" / "hooks.json").read_text())["hooks"]
        self._env = {
            **os.environ,
            "CLAUDE_PLUGIN_ROOT": str(root),
            "CLAUDE_PLUGIN_DATA": str(config / "plugins" / "data" / "claude-envoy-inline"),
            "CLAUDE_PROJECT_DIR": os.getcwd(),
        }
        os.makedirs(self._env["CLAUDE_PLUGIN_DATA"], exist_ok=True)
        self._server = None
        self._numbers = itertools.count()

    def start_server(self, session_id):
        self.stop_server()
        [entry] = json.loads((self._root / ".mcp.json").read_text())["mcpServers"].values()
        own = {name: self._expand(value) for name, value in entry.get("env", {}).items()}
        env = {**self._env, **own, "CLAUDE_CODE_SESSION_ID": session_id}
        self._server = subprocess.Popen(
            self._argv(entry), env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        client = {"name": "claude-code", "title": "Claude Code", "version": "2.1.358"}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        self._request("initialize", hello)
        self._write({"method": "notifications/initialized"})

    def stop_server(self):
        if self._server:
            for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
                self._server.send_signal(ending)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._server.wait(0.1 if ending == signal.SIGINT else 0.8)

    def call(self, tool, arguments):
        params = {"name": tool.removeprefix(TOOL_PREFIX), "arguments": arguments}
        result = self._request("tools/call", params)
        return result["content"][0]["text"] if result else "No such tool available"

    def run_hooks(self, event, fields, subject=""):
        """Each hook of `event` whose matcher fits `subject`, with how it ended."""
        env = {**self._env, "CLAUDE_PID": str(os.getpid()), "CLAUDE_CODE_SESSION_ATTENDED": "1"}
        env["CLAUDE_CODE_SESSION_ID"] = fields["session_id"]
        groups = self._hooks.get(event, [])
        fitting = [g for g in groups if re.fullmatch(g.get("matcher") or ".*", subject)]
        for hook in (hook for group in fitting for hook in group["hooks"]):
            with contextlib.suppress(subprocess.TimeoutExpired):
                yield subprocess.run(
                    self._argv(hook),
                    env=env,
                    input=json.dumps({"hook_event_name": event, **fields}),
                    capture_output=True,
                    text=True,
                    timeout=hook.get("timeout", 600),
                    check=False,
                )

    def _argv(self, entry):
        return [self._expand(word) for word in (entry["command"], *entry.get("args", []))]

    def _expand(self, text):
        variable = r"\$\{(\w+)(?::-([^}]*))?\}"
        return re.sub(variable, lambda found: self._env.get(found[1], found[2] or ""), text)

    def _write(self, message):
        with contextlib.suppress(BrokenPipeError):
            line = json.dumps({"jsonrpc": "2.0", **message}) + "\n"
            os.write(self._server.stdin.fileno(), line.encode())

    def _request(self, method, params):
        """The result, or None if the server has gone."""
        number = next(self._numbers)
        self._write({"id": number, "method": method, "params": params})
        for line in self._server.stdout:
            if line.endswith(b"\n") and (message := json.loads(line)).get("id") == number:
                return message.get("result")
        return None


class Host:
    def __init__(self, options):
        self._config = Path(os.environ["CLAUDE_CONFIG_DIR"])
        self._name = options.name
        self._plugin = Plugin(options.plugin_dir, self._config)
        self._transcript = Transcript(self._config, options.resume or options.session_id)
        self._orders = queue.SimpleQueue()
        self._wake_ups = queue.SimpleQueue()
        self._spoilers = queue.SimpleQueue()
        self._watched = []
        self._prompt_id = None
        self._report("idle")
        self._plugin.start_server(self._transcript.session_id)
        self._start("resume" if options.resume else "startup")

    def run(self):
        threading.Thread(target=self._read_orders, daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()
        while (order := self._orders.get()) != ["exit"]:
            getattr(self, order[0])(*order[1:])
        self._hooks("SessionEnd", "prompt_input_exit", reason="prompt_input_exit")
        self._plugin.stop_server()

    # The orders.

    def prompt(self, text, call=None):
        self._prompt_id = str(uuid.uuid4())
        self._report("busy")
        context = self._hooks("UserPromptSubmit", prompt=text)
        opening = self._add_user(text)
        self._attach(context, "UserPromptSubmit")
        spoiler = self._converse(call, None if text.startswith("<") else opening)
        self._report("idle")
        if spoiler == "api_error_then_compact":
            self.compact()

    def tool(self, name, arguments):
        self.prompt(f"Please call {name}", (TOOL_PREFIX + name, arguments))

    def clear(self, session_id):
        self._hooks("SessionEnd", "clear", reason="clear")
        self._transcript = Transcript(self._config, session_id)
        self._report("idle")
        self._start("clear")

    def compact(self):
        self._report("busy")
        self._hooks("PreCompact", "manual", trigger="manual")
        self._transcript.compact()
        self._start("compact")
        self._hooks("PostCompact", "manual", trigger="manual")
        self._report("idle")

    def reconnect(self):
        self._plugin.start_server(self._transcript.session_id)

    def wake(self):
        for text in self._take_wake_ups():
            self.prompt(text)

    # A turn.

    def _converse(self, call, retractable):
        """Make requests until the model ends its turn. Returns what spoiled it, if anything."""
        just_read = False
        while self._spoilers.empty():
            text = self._transcript.new_text()
            self._log_request(text)
            if not call and wants_to_read(text, just_read=just_read):
                call = (READ_TOOL, {})
            self._transcript.add("assistant", message={"role": "assistant", "model": "scripted"})
            if not call:
                self._hooks("Stop", last_assistant_message="ok")
                return None
            self._use_tool(*call)
            just_read = call[0] == READ_TOOL
            call = retractable = None
        spoiler = self._spoilers.get()
        if spoiler != "esc":
            failure = {"role": "assistant", "model": "<synthetic>"}
            self._transcript.add("assistant", message=failure, isApiErrorMessage=True)
            self._hooks("StopFailure", error="server_error")
        elif retractable:
            self._transcript.take_back(retractable)
        else:
            self._add_user([{"type": "text", "text": "[Request interrupted by user]"}])
        return spoiler

    def _use_tool(self, name, arguments):
        self._hooks("PreToolUse", name, tool_name=name, tool_input=arguments)
        self._add_user([{"type": "tool_result", "content": self._plugin.call(name, arguments)}])
        self._attach(self._hooks("PostToolUse", name, tool_name=name), "PostToolUse")
        self._attach(self._hooks("PostToolBatch"), "PostToolBatch")
        for text in self._take_wake_ups():
            context = self._hooks("UserPromptSubmit", prompt=text)
            queued = {"type": "queued_command", "prompt": text, "commandMode": "task-notification"}
            self._transcript.add("attachment", attachment=queued)
            self._attach(context, "UserPromptSubmit")

    def _log_request(self, text):
        entry = {"time": time.time(), "session_id": self._transcript.session_id, "text": text}
        with open(os.environ["SCRIPTED_REQUESTS"], "a") as log:
            log.write(json.dumps(entry) + "\n")

    def _add_user(self, content):
        message = {"role": "user", "content": content}
        return self._transcript.add("user", message=message, promptId=self._prompt_id)

    def _attach(self, context, event):
        if context:
            attachment = {"type": "hook_additional_context", "content": context, "hookEvent": event}
            self._transcript.add("attachment", attachment=attachment)

    # Hooks, watched paths and the status file.

    def _start(self, source):
        self._attach(self._hooks("SessionStart", source, source=source), "SessionStart")

    def _hooks(self, event, subject="", **fields):
        """Run the event's hooks, and return what they add to the model's context."""
        context = []
        for done in self._plugin.run_hooks(event, self._common_fields() | fields, subject):
            answered = done.returncode == 0 and done.stdout.startswith("{")
            output = json.loads(done.stdout).get("hookSpecificOutput", {}) if answered else {}
            self._watched = output.get("watchPaths", self._watched)
            if text := output.get("additionalContext"):
                context.append(text if len(text) <= LONGEST_CONTEXT else text[:2000])
        return context

    def _common_fields(self):
        fields = {
            "session_id": self._transcript.session_id,
            "transcript_path": str(self._transcript.path),
            "cwd": os.getcwd(),
            "prompt_id": self._prompt_id,
            "session_title": self._name,
        }
        return {name: value for name, value in fields.items() if value}

    def _watch(self):
        before = set()
        while True:
            now = {path for folder in self._watched for path in Path(folder).glob("*")}
            if before != now:
                fields = self._common_fields() | {"file_path": str(min(before ^ now))}
                for done in self._plugin.run_hooks("FileChanged", fields):
                    if done.returncode == 2:
                        self._queue_wake_up(done.stderr)
            before = now
            time.sleep(0.05)

    def _queue_wake_up(self, words):
        text = f"<task-notification>\n<summary>Envoy mail</summary>\n</task-notification>\n{words}"
        self._transcript.add("queue-operation", operation="enqueue", content=text)
        self._wake_ups.put(text)
        self._orders.put(["wake"])

    def _take_wake_ups(self):
        while not self._wake_ups.empty():
            self._transcript.add("queue-operation", operation="dequeue")
            yield self._wake_ups.get()

    def _report(self, activity):
        status = {"pid": os.getpid(), "sessionId": self._transcript.session_id, "cwd": os.getcwd()}
        status |= {"status": activity, "statusUpdatedAt": int(time.time() * 1000)}
        if self._name:
            status |= {"name": self._name, "nameSource": "user"}
        path = self._config / "sessions" / f"{os.getpid()}.json"
        path.parent.mkdir(exist_ok=True)
        path.with_suffix(".new").write_text(json.dumps(status))
        path.with_suffix(".new").replace(path)

    def _read_orders(self):
        for line in sys.stdin:
            order = json.loads(line)
            if order[0] == "spoil":
                self._spoilers.put(order[1])
            else:
                self._orders.put(order)
        self._orders.put(["exit"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--plugin-dir", type=Path, required=True)
    parser.add_argument("--session-id")
    parser.add_argument("--resume")
    parser.add_argument("--name")
    Host(parser.parse_args()).run()
