"""Messages a second on the routes that users get, with brakes and evidence on.

A round ends when every receipt says `delivered`, and counts only if the model was given each
message whole. Senders stay under the flood brake, past which a digest stands for their mail.
"""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.hub import SENDERS, Caller
from support.claude import Claude
from support.faults import reader
from support.faults.scripted import ScriptedSession
from support.post import Post

EACH = 50
CHARACTERS = 200


def run(bench):
    with bench.sandbox() as sandbox:
        post = Post(sandbox)
        scripted = ScriptedSession(sandbox)
        post.wait_for_session(route="hooks")
        measure(bench, "a scripted host, hooks route", post, scripted.text)
    for route, env in (("mod", {}), ("hooks", {"ENVOY_MOD": "0"})):
        with bench.sandbox() as sandbox:
            claude, post = Claude(sandbox), Post(sandbox)
            claude.open(env=env)
            post.wait_for_session(route=route)
            measure(bench, f"Claude Code, {route} route", post, partial(given_to, claude.model))


def given_to(model):
    return "\n".join(request.new_text for request in model.requests)


def measure(bench, label, post, given):
    """`given` returns all the text that the model has had."""
    [session] = post.sessions()
    numbers = itertools.count()

    def send_share(share):
        caller = Caller(post.hub)
        sender = f"sender-{share[0]}"
        answers = (caller.send(session, reader.body(n, CHARACTERS), sender) for n in share)
        return [json.loads(answer)["event_id"] for answer in answers]

    def rate():
        post.wait_for_session(activity="idle", pending=0)
        shares = [list(itertools.islice(numbers, bench.scaled(EACH))) for _ in range(SENDERS)]
        began = time.perf_counter()
        with ThreadPoolExecutor(SENDERS) as pool:
            event_ids = list(pool.map(send_share, shares))
        post.wait_delivered(*(share[-1] for share in event_ids))
        elapsed = time.perf_counter() - began
        post.wait_delivered(*itertools.chain(*event_ids))
        sent = set(itertools.chain(*shares))
        assert sent <= reader.marks(given())
        return len(sent) / elapsed

    rates = bench.interleave({label: rate}, rounds=3)[label]
    bench.row(f"Messages given to the model: {label}", "a second", rates)
