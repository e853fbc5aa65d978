"""Following a pull request by polling: the real `gh`, against a stand-in that answers at once."""

import time

import psutil

from benchmarks.harness import time_call
from support.github_standin import REPO, GitHubStandin
from support.hub import Hub
from support.server import Server


def run(bench):
    with bench.sandbox() as sandbox:
        sandbox.run(["git", "init"])
        sandbox.run(["git", "remote", "add", "origin", f"https://github.com/{REPO}"])
        github = sandbox.keep(GitHubStandin(sandbox))
        repo = github.repo
        hub, session = Hub(sandbox), Server(sandbox, "follower").ready()

        for number, comments in ((1, 5), (2, 5), (3, 500)):
            repo.open(number, branch=f"fix-{number}")
            for _ in range(comments):
                repo.comment(number, "A remark of ordinary length. " * 10)
            took = time_call(session.call, "envoy_subscribe", topics=[str(number)])
            if number > 1:  # The first loads the code.
                bench.row(f"`envoy_subscribe`, {comments} comments", "ms", took)
                session.call("envoy_unsubscribe", topics=[str(number)])

        # Each change is made just after a poll, which is the longest wait.
        session.call("envoy_subscribe", topics=["1"])
        repo.comment(1, "NEWS")
        waited = time_call(session.wait_for, "NEWS", 60) / 1000
        bench.row("A comment to its card, at worst", "s", waited, limit=30)
        repo.end_check(repo.start_check(1, "lint"), "failure", b"Failed")
        waited = time_call(session.wait_for, "lint failed", 60) / 1000
        bench.row("A failed check to its card, at worst", "s", waited, limit=30)

        process = psutil.Process(hub.status["pid"])
        minutes = 1 if bench.quick else 3
        before = sum(process.cpu_times()[:4])
        github.asked.clear()
        time.sleep(60 * minutes)
        used = (sum(process.cpu_times()[:4]) - before) / minutes
        counted = sum(asked.status != 304 for asked in github.asked)
        bench.row("A quiet pull request: CPU of the hub and `gh`", "s a minute", used)
        bench.row("Its requests", "a minute", len(github.asked) / minutes)
        bench.row("Those that count against the hourly limit", "a minute", counted / minutes)
