"""Reads the answers in a process of its own, when the token's `!command` has yet to run.

`answers-refresh <session id> <project>` may outlive the hook that started it. It leaves the list
for the next hook, and its report for any that are still waiting.
"""

import os
import subprocess
import time

from envoy_channel import programs
from envoy_channel.hosts.claude_code.hooks.answers_list import AnswersList, AnswersReport
from envoy_channel.settings import dispatch
from envoy_channel.settings.outcomes import DispatchServer, Off
from envoy_channel.util import clock, files, locks
from envoy_channel.util.errors import EnvoyError

LOCK = "answers-refresh.lock"
OUTCOME = "answers-refresh.json"
POLL_SECONDS = 0.01


def main(argv: list[str]) -> int:
    if len(argv) != 2:
        raise EnvoyError("usage: answers-refresh <session id> <project directory>")
    session_id, project = argv
    answers = AnswersList({**os.environ, "CLAUDE_CODE_SESSION_ID": session_id}, session_id)
    with open(answers.folder.path(LOCK), "ab", opener=files.open_private) as lock:
        if not locks.try_lock(lock):  # Another refresher is at work.
            return 0
        found = dispatch.resolve(answers.env, project)
        url, report = None, AnswersReport()
        if isinstance(found, DispatchServer):
            url, report = found.url, answers.read(found)
        elif isinstance(found, Off) and found.error:
            url, report = found.url, answers.after_failure(found.url, found.why)
        finished = {"finished_at": clock.now_ms(), "dispatch_url": url}
        answers.store(OUTCOME, {**finished, **report._asdict()})
    return 0


def await_report(
    answers: AnswersList, project: str, url: str | None, seconds: float
) -> AnswersReport | None:
    """Start a refresher unless one is at work, and wait up to `seconds` for what it finds."""
    began, deadline = clock.now_ms(), time.monotonic() + seconds
    if not _held(answers.folder.path(LOCK)):
        argv = programs.command("hook", "answers-refresh", answers.session_id, project)
        # Claude Code waits for a hook's pipes to close, so the refresher gets none of them.
        nothing = subprocess.DEVNULL
        subprocess.Popen(
            argv, stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True
        )
    while True:
        match answers.load(OUTCOME):
            case {"finished_at": int(at), "text": str() | None as text} as outcome if (
                at >= began and outcome.get("dispatch_url") == url
            ):
                return AnswersReport(text, outcome.get("notice"))
        if (left := deadline - time.monotonic()) <= 0:
            return None
        time.sleep(min(left, POLL_SECONDS))


def _held(path: str) -> bool:
    with open(path, "ab", opener=files.open_private) as lock:
        return not locks.try_lock(lock, shared=True)
