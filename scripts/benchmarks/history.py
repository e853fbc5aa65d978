"""The history and the page on a crowded hub, and what keeping a history costs a sender.

The crowded hub has 100,000 messages among 200 sessions, and 1,000 open asks. All of it was sent
through the API. One session is party to half of the messages, and all of them are pending, which
is the worst case for the filters.
"""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.harness import percentile, time_call, time_command
from benchmarks.hub import Caller, Route, wait_for_history
from support import browsers
from support.asks import ask
from support.hub import Hub
from support.installed import SHIM

MESSAGES = 100_000
SESSIONS = 200
ASKS = 1000
WORDS = [f"{stem}{n}" for stem in ("build", "review", "deploy", "cache") for n in range(500)]

# Each resolves with the page's own clock, once the element is there and has been painted.
SHOWN = """([selector, text]) => new Promise(resolve => {
    const all = () => [...document.querySelectorAll(selector)];
    const has = () => all().some(element => element.textContent.includes(text));
    const look = () => has() && requestAnimationFrame(() => resolve(performance.now()));
    new MutationObserver(look).observe(document, {childList: true, subtree: true});
    look();
})"""


def run(bench):
    time_sending(bench)
    with bench.sandbox() as crowded, bench.sandbox() as empty:
        hub = Hub(crowded)
        fill(bench, hub)
        time_queries(bench, hub)
        time_page(bench, hub, Hub(empty))


def time_sending(bench):
    with bench.sandbox() as keeping, bench.sandbox() as forgetting:
        forgetting.env["ENVOY_HUB_HISTORY_DAYS"] = "0"
        on, off = Route(keeping), Route(forgetting)
        count = bench.scaled(4000)

        def burst(route):
            """Microseconds a message: until all are shown, and until the history has them too."""
            shown = 1e6 / route.rate(count)
            return shown, shown + (
                1000 * time_call(wait_for_history, on.hub) / count if route is on else 0
            )

        cases = {"on": on, "off": off}
        waits = bench.interleave(
            {name: partial(route.latencies, count // 8) for name, route in cases.items()}, rounds=6
        )
        bursts = bench.interleave(
            {name: partial(burst, route) for name, route in cases.items()}, rounds=7
        )
    medians = ([percentile(part, 50) for part in waits[name]] for name in cases)
    bench.row("Send to stdout, p50; beside no history", "ms", *medians, at_most=1.15)
    for place, label in enumerate(("A message of a burst", "The same, and written to the history")):
        figures = ([each[place] for each in bursts[name]] for name in cases)
        bench.row(f"{label}; beside no history", "µs", *figures, at_most=1.15)


def fill(bench, hub):
    for number in range(SESSIONS):
        project = {"id": f"p{number % 10}", "name": f"project-{number % 10}"}
        hub.register(f"s{number}", title=f"agent-{number}", project=project, branch="main")

    def send(seed):
        chance = random.Random(seed)
        caller = Caller(hub)
        for _ in range(bench.scaled(MESSAGES) // 8):
            sender, target = (f"s{chance.randrange(SESSIONS)}" for _ in range(2))
            text = "The " + " ".join(chance.choices(WORDS, k=chance.randrange(5, 80)))
            body = {"source_session": sender, "message": text}
            body["target_session"] = chance.choice(["s0", target])
            caller.call("POST", "/v1/messages/send", body)

    with ThreadPoolExecutor(8) as senders:
        list(senders.map(send, range(8)))
    for number in range(bench.scaled(ASKS)):
        ask(hub, f"Ship part {number}?", "Yes", "No", session=f"s{number % SESSIONS}")
    wait_for_history(hub)


def time_queries(bench, hub):
    caller = Caller(hub)
    latest = json.loads(caller.call("POST", "/v1/history", {"kinds": ["mail"]}))["entries"][0]
    queries = {
        "the latest page": {"limit": 100},
        "the earliest page": {"before": 150},
        "the busiest session": {"between": ["s0"]},
        "a pair": {"between": ["s7", "s8"]},
        "a thread": {"thread": latest["event_id"]},
        "pending, since an hour ago": {"pending": True, "since": int(time.time() - 3600) * 1000},
        "a word in every message": {"words": "the"},
        "three rare words": {"words": "build499 review498 cache497"},
        "a word in none": {"words": "absent", "between": ["s0"]},
    }
    call = partial(time_call, caller.call, "POST", "/v1/history")
    cases = {label: partial(call, query) for label, query in queries.items()}
    for label, samples in bench.interleave(cases, rounds=20).items():
        bench.row(f"History: {label}", "ms", samples, limit=50)
    starts = bench.interleave({0: partial(call, {"words": "rev*"})}, rounds=20)[0]
    bench.row("History: `rev*`, the start of a quarter of all words", "ms", starts)
    command = partial(time_command, hub.sandbox, [SHIM, "log", "s7", "--grep", "build1"])
    bench.row("`log NAME --grep WORD`", "ms", bench.interleave({0: command}, rounds=20)[0])
    size = (hub.sandbox.state / "hub" / "history.db").stat().st_size
    bench.row("The history's file", "MiB", size / 2**20)


def time_page(bench, crowded, empty):
    empty.register("s0", title="agent-0")
    numbers = iter(range(10**9))
    with browsers.chromium(crowded.sandbox) as browser:
        hubs = {"crowded": crowded, "empty": empty}
        tabs = {name: browsers.sign_in(hub, browser.new_page()) for name, hub in hubs.items()}

        def load():
            tabs["crowded"].reload(wait_until="commit")
            parts = (".ask", ".message", ".session")
            return max(tabs["crowded"].evaluate(SHOWN, [part, ""]) for part in parts)

        def update(name, selector, write):
            text = f"news {next(numbers)}."
            time.sleep(0.3)
            began = time.perf_counter()
            write(hubs[name], text)
            tabs[name].evaluate(SHOWN, [selector, text])
            return (time.perf_counter() - began) * 1000

        loads = bench.interleave({0: load}, rounds=10)[0]
        bench.row("The page shows asks, mail and sessions", "ms", loads, limit=1000)
        for what, selector, write in (
            ("A message", ".message", lambda hub, text: hub.send("s0", text)),
            ("An ask", ".ask", ask),
        ):
            cases = {name: partial(update, name, selector, write) for name in hubs}
            times = bench.interleave(cases, rounds=20)
            label = f"{what} appears on the page; beside an empty hub"
            bench.row(label, "ms", times["crowded"], times["empty"], at_most=1.1)
