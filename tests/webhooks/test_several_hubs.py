"""A team's hubs behind one webhook address."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support import webhook_payloads as made
from support.broker import Broker
from support.hub import Client
from support.sandbox import eventually


def start_hub(sandbox, broker):
    argv = sandbox.command("cli", "hub", "serve", "--listen", "127.0.0.1:0", "--nats", broker.url)
    env = {"ENVOY_GITHUB_WEBHOOK_SECRET": made.SECRET}
    return sandbox.start(argv, env=env, stderr=subprocess.PIPE, text=True)


def client_of(sandbox, broker, process):
    url = next(line for line in process.stderr if "listening on" in line).split()[-1]
    return Client(sandbox, url, None, nats_url=broker.url)


def deliver(hub, name, body, **options):
    assert hub.http.post("/webhook/github", **made.from_github(name, body, **options)).text == "ok"


def test_hubs_share_a_commits_checks_and_finish_what_a_dead_one_began(sandbox):
    broker = Broker(sandbox, f'jetstream {{ store_dir: "{sandbox.tmp}" }}')
    processes = [start_hub(sandbox, broker) for _ in range(3)]
    hubs = [client_of(sandbox, broker, process) for process in processes]

    def stored(topic):
        """Straight from the stream, so that no relay can have dropped a repeat."""
        request = {"session_id": "reader", "subjects": [{"subject": topic, "after": 0}]}
        messages = hubs[0].post("/v1/replay", request).json()["subjects"][0]["messages"]
        return [json.loads(json.loads(message["data"])["payload"]) for message in messages]

    checks, reviews = made.REPO + "pr.7.checks", made.REPO + "pr.7.review"
    hubs[0].register("reader", topics=[checks, reviews])
    for hub in hubs:
        deliver(hub, "pull_request_review", made.review("Once"), delivery="same")
    assert len(stored(reviews)) == 1

    deliver(hubs[0], "check_run", made.check_run(99, "lint", None))
    runs = [made.check_run(n, f"shard {n}", "success") for n in range(1, 31)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda hub, run: deliver(hub, "check_run", run), hubs * 10, runs))
    deliver(hubs[2], "check_run", made.check_run(99, "lint", "failure"))
    deliver(hubs[2], "check_suite", made.check_suite("failure"))
    processes[2].kill()
    eventually(lambda: stored(checks), 60)

    deliver(hubs[1], "check_run", made.check_run(99, "lint", "failure"))  # A late repeat.
    deliver(hubs[0], "check_run", made.check_run(100, "lint", "success", created=100))
    deliver(hubs[1], "check_suite", made.check_suite("success", updated=200))
    eventually(lambda: stored(checks)[-1]["passed"]["count"] == 31, 60)
    first, second = stored(checks)
    assert (first["passed"]["count"], first["failed"]["checks"]) == (30, ["lint"])
    assert ("superseded_settlement" in first, second["superseded_settlement"]) == (False, "true")


def test_a_teams_hub_does_not_start_with_a_listed_webhook_that_has_no_secret(sandbox):
    broker = Broker(sandbox, f'jetstream {{ store_dir: "{sandbox.tmp}" }}')
    argv = sandbox.command("cli", "hub", "serve", "--listen", "127.0.0.1:0", "--nats", broker.url)
    done = sandbox.run(argv, env={"ENVOY_WEBHOOKS": "slack"})
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("claude-envoy: the slack webhook needs a secret")
