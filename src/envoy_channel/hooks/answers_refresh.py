"""Reads the answers in a process of its own, when the token's `!command` has yet to run.

`answers-refresh <session id> <project>` may outlive the hook that started it. It leaves the list
for the next hook, and its report for any that are still waiting.
"""

import os
import subprocess
import time

from envoy_channel import files, programs
from envoy_channel.errors import EnvoyError
from envoy_channel.hooks.answers_list import AnswersList, Report
from envoy_channel.settings import dispatch
from envoy_channel.settings.outcomes import DispatchServer, Off

LOCK = "answers-refresh.lock"
OUTCOME = "answers-refresh.json"
LOCK_SECONDS = 30
POLL_SECONDS = 0.01


def main(argv: list[str]) -> int:
    if len(argv) != 2:
        raise EnvoyError("usage: answers-refresh <session id> <project directory>")
    session_id, project = argv
    answers = AnswersList({**os.environ, "CLAUDE_CODE_SESSION_ID": session_id}, session_id)
    lock = answers.folder.path(LOCK)
    if not _take(lock):
        return 0
    try:
        found = dispatch.resolve(answers.env, project)
        url, report = None, Report()
        if isinstance(found, DispatchServer):
            url, report = found.url, answers.read(found)
        elif isinstance(found, Off) and found.error:
            url, report = found.url, answers.after_failure(found.url, found.why)
        finished = {"finished_at": _milliseconds(), "dispatch_url": url}
        answers.store(OUTCOME, {**finished, **report._asdict()})
    finally:
        files.remove_file(lock)
    return 0


def await_report(
    answers: AnswersList, project: str, url: str | None, seconds: float
) -> Report | None:
    """Start a refresher unless one is at work, and wait up to `seconds` for what it finds."""
    began, deadline = _milliseconds(), time.monotonic() + seconds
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
                return Report(text, outcome.get("notice"))
        if (left := deadline - time.monotonic()) <= 0:
            return None
        time.sleep(min(left, POLL_SECONDS))


def _take(lock: str) -> bool:
    if os.path.exists(lock) and not _held(lock):
        files.remove_file(lock)
    try:
        with open(lock, "x", opener=files.open_private) as file:
            file.write(str(os.getpid()))
    except FileExistsError:
        return False
    return True


def _held(lock: str) -> bool:
    try:
        with open(lock, "rb") as file:
            age, holder = time.time() - os.fstat(file.fileno()).st_mtime, file.read(32).strip()
    except OSError:
        return False
    # With no id in it yet, its holder has only just created it.
    return age <= LOCK_SECONDS and (not holder.isdigit() or files.process_alive(int(holder)))


def _milliseconds() -> int:
    return time.time_ns() // 1_000_000
