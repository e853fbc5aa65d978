"""Containers that share a home folder, and folders that are deleted under a running session."""

import os
import shutil
import signal

import pytest

from support.claude import Claude
from support.hub import Hub
from support.post import Post
from support.sandbox import eventually
from support.server import Server

AS_USER = [] if os.getuid() == 0 else ["--map-current-user", "--keep-caps"]
CONTAINER = ["unshare", *AS_USER, "--pid", "--kill-child", "--mount-proc"]


class Contained(Claude):
    """While `contained` is set, each session is process 1 of a PID namespace of its own."""

    contained = False

    def argv(self, *arguments):
        return [*CONTAINER * self.contained, *super().argv(*arguments)]


def test_sessions_in_containers_keep_their_own_mail_though_their_pids_are_equal(sandbox):
    claude, post = Contained(sandbox), Post(sandbox)
    sessions = {}
    for name in ("outside", "first", "second"):
        own = sandbox.folder(name)
        claude.open("--name", name, env={"TMPDIR": own, "XDG_RUNTIME_DIR": own})
        sessions[name] = post.wait_for_session(title=name, route="mod")["session_id"]
        claude.contained = True
    assert len(os.listdir(claude.data / "sessions")) == 3
    post.wait_delivered(*(post.send(id_, f"news for {name}") for name, id_ in sessions.items()))
    for name, session_id in sessions.items():
        assert claude.context(session_id).count("news for") == 1
        assert f"news for {name}" in claude.context(session_id)


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_a_session_whose_data_folder_is_deleted_is_still_woken(sandbox, route):
    claude, post = Claude(sandbox), Post(sandbox)
    claude.open(env={"ENVOY_MOD": "0"} if route == "hooks" else {})
    session = post.wait_for_session(route=route)["session_id"]
    for text in ("first news", "second news"):
        shutil.rmtree(claude.data)
        eventually(lambda: list(claude.data.glob("sessions/*/v1.socket")), 10)
        assert post.hub.receipt(post.send(session, text), wait=10)["state"] == "delivered"
        assert claude.context(session).count(text) == 1


def in_container_with_bystander(sandbox, pid, *arguments):
    """Run a command beside an unrelated process that has `pid`. Says if that one survived."""
    script = f"""
        echo {pid - 1} >/proc/sys/kernel/ns_last_pid
        sleep 60 &
        "$@" >&2
        kill -s USR1 $!; wait $!; echo $? $!"""
    argv = [*CONTAINER, "sh", "-c", script, "sh", *sandbox.command("cli", *arguments)]
    return sandbox.run(argv).stdout.split() == [str(128 + signal.SIGUSR1), str(pid)]


def test_stop_in_another_container_ends_the_hub_and_not_whoever_has_its_number_there(sandbox):
    hub = Hub(sandbox)
    assert in_container_with_bystander(sandbox, hub.status["keeper_pid"], "hub", "stop")
    assert hub.status is None


def test_nor_is_a_process_with_the_number_of_a_leftover_broker_ended(sandbox):
    status = Hub(sandbox).status
    os.kill(status["pid"], signal.SIGSTOP)  # Or it would end the broker itself.
    for part in ("keeper_pid", "pid"):
        os.kill(status[part], signal.SIGKILL)
    assert in_container_with_bystander(sandbox, status["broker_pid"], "hub", "start")


def test_a_deleted_state_folder_leaves_one_hub_and_the_session_on_it(sandbox):
    server = Server(sandbox, "only").ready()
    shutil.rmtree(sandbox.state, ignore_errors=True)
    post = Post(sandbox)  # As any command would, this starts another hub at once.
    wanted = {
        server.process.pid,
        *(post.hub.status[p] for p in ("pid", "broker_pid", "keeper_pid")),
    }
    eventually(lambda: {process.pid for process in sandbox.processes()} == wanted, 10)
    eventually(lambda: "only" in post.sessions(), 10)
    post.send("only", "still there")
    server.wait_for("still there")
