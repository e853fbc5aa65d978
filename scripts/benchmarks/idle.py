"""What an idle session and an idle hub cost, and what grows over a long run.

Growth is the change over the second half of a soak, when caches and pools have filled. The hub's
periods are cut to a second for its soak, so that a month's expiry takes part.
"""

import time
from typing import NamedTuple

import psutil

from support.claude import Claude
from support.hub import Hub, ok
from support.post import Post
from support.sandbox import eventually

HUB_PARTS = {"listener": "pid", "nats-server": "broker_pid", "keeper": "keeper_pid"}
BURST = 100
TEXT = "The build is green.\n" * 5


class Footprint(NamedTuple):
    memory: float
    descriptors: int

    @classmethod
    def of(cls, process):
        return cls(process.memory_info().rss / 2**20, process.num_fds())


def run(bench):
    with bench.sandbox() as sandbox:
        claude, post = Claude(sandbox), Post(sandbox)
        terminal = claude.open()
        post.wait_for_session(route="mod")
        [server] = (p for p in psutil.Process(terminal.pid).children() if "launch" in p.cmdline())
        rest(bench, {"session's server": server, **hub_processes(post.hub)})
        soak_session(bench, claude, post, terminal, server)
    with bench.sandbox() as sandbox:
        soak_hub(bench, sandbox)


def hub_processes(hub):
    return {f"hub's {name}": psutil.Process(hub.status[key]) for name, key in HUB_PARTS.items()}


def rest(bench, processes):
    def used():
        return {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}

    time.sleep(3)  # For the housekeeping that follows the registration.
    seconds, before = bench.scaled(30), used()
    time.sleep(seconds)
    for name, after in used().items():
        share = 100 * (after - before[name]) / seconds
        bench.row(f"Idle CPU of the {name}", "% of a core", share, limit=0.5)
    for name, process in processes.items():
        limit = 40 if "session" in name else None  # It has not used Envoy yet.
        bench.row(f"Idle memory of the {name}", "MiB", Footprint.of(process).memory, limit=limit)


def soak_session(bench, claude, post, terminal, server):
    def half(bursts):
        for _ in range(bursts):
            [session] = post.sessions()
            sender = f"sender-{time.time_ns()}"  # A second burst from one sender would be a flood.
            sent = [post.send(session, TEXT, source_session=sender) for _ in range(BURST)]
            post.wait_delivered(sent[-1])
            post.wait_for_session(activity="idle", pending=0)
            terminal.submit("/clear")
            eventually(lambda old=session: post.sessions().keys() - {old})
            claude.model.requests.clear()

    bursts = bench.scaled(15)
    what = f"{bursts * BURST:,} messages and {bursts} clears"
    folders = {"plugin's data": claude.data, "hooks' folder": claude.data / "sessions"}
    grow(bench, what, lambda: half(bursts), {"session's server": server}, folders)


def soak_hub(bench, sandbox):
    hub = Hub(sandbox, {"ENVOY_HUB_MAIL_SECONDS": 1, "ENVOY_HUB_EVENT_SECONDS": 1})

    def half(sessions):
        for number in range(sessions):
            topic = f"notifications.team.{time.time_ns()}"
            session = hub.receiver(topics=[topic])
            ok(hub.post("/v1/roles/set", {"session_id": session.id, "role": session.id}))
            hub.publish(topic, "an event")
            session.settled()
            if number % 2:  # The others go as if killed.
                hub.delete(f"/v1/sessions/{session.id}").raise_for_status()
            session.answers = ()
            hub.post("/v1/messages/send", {"target_session": session.id, "message": "not taken"})
            session.vanish()
        eventually(lambda: not hub.sessions(), 60)

    sessions = bench.scaled(1000)
    what = f"{sessions:,} sessions coming and going"
    store = sandbox.state / "hub" / "jetstream" / "$G" / "streams"
    folders = {
        "store of mail": store / "ENVOY_NOTIFICATIONS",
        "hub's folder": sandbox.state / "hub",
    }
    grow(bench, what, lambda: half(sessions), hub_processes(hub), folders)


def grow(bench, what, work, processes, folders):
    def measure():
        work()
        return {n: Footprint.of(p) for n, p in processes.items()}, {
            n: stored(folder) for n, folder in folders.items()
        }

    (running, kept), (running_after, kept_after) = measure(), measure()
    for name, after in running_after.items():
        before = running[name]
        bench.row(f"Over {what}: memory of the {name}", "MiB", after.memory - before.memory)
        opened = after.descriptors - before.descriptors
        bench.row(f"Over {what}: descriptors of the {name}", "more", opened)
    for name, (count, size) in kept_after.items():
        bench.row(f"Over {what}: files in the {name}", "more", count - kept[name][0])
        bench.row(f"Over {what}: size of the {name}", "KiB", (size - kept[name][1]) / 1024)


def stored(folder):
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    return len(sizes), sum(sizes)
