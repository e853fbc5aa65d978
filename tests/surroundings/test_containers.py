"""Containers that share a home folder, and folders that are deleted under a running session."""

import os
import shutil

from support.claude import Claude
from support.post import Post
from support.sandbox import eventually

AS_USER = [] if os.getuid() == 0 else ["--map-current-user"]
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
        sessions[name] = post.wait_for_session(title=name, route="hooks")["session_id"]
        claude.contained = True
    assert len(os.listdir(claude.data / "sessions")) == 3
    post.wait_delivered(*(post.send(id_, f"news for {name}") for name, id_ in sessions.items()))
    for name, session_id in sessions.items():
        assert claude.context(session_id).count("news for") == 1
        assert f"news for {name}" in claude.context(session_id)


def test_a_session_whose_data_folder_is_deleted_is_still_woken(sandbox):
    claude, post = Claude(sandbox), Post(sandbox)
    claude.open()
    session = post.wait_for_session(route="hooks")["session_id"]
    for text in ("first news", "second news"):
        shutil.rmtree(claude.data)
        eventually(lambda: list(claude.data.glob("sessions/*/v1.socket")), 10)
        assert post.hub.receipt(post.send(session, text), wait=10)["state"] == "delivered"
        assert claude.context(session).count(text) == 1
