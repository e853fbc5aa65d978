"""A project is a repository with all its worktrees and clones, as the real git makes them."""

import shutil

import pytest

from envoy_channel.protocol.projects import checkout_of
from support.hub import Hub
from support.server import Server


def git(sandbox, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = sandbox.run(["git", *identity, *map(str, words)])
    assert done.returncode == 0, done.stderr


def repository(sandbox, name):
    folder = sandbox.folder(name)
    git(sandbox, "init", "-q", "-b", "main", folder)
    git(sandbox, "-C", folder, "commit", "-q", "--allow-empty", "-m", "first")
    return folder


def test_worktrees_clones_and_subfolders_are_one_project(sandbox):
    api, other = repository(sandbox, "api"), repository(sandbox, "elsewhere/api")
    tree, clone = sandbox.tmp / "fix", sandbox.tmp / "copy"
    git(sandbox, "-C", api, "worktree", "add", "-q", "-b", "fix/login", tree)
    git(sandbox, "clone", "-q", api, clone)
    (tree / "src").mkdir()
    found = [checkout_of(str(folder)) for folder in (api, tree / "src", clone)]
    assert [checkout.branch for checkout in found] == ["main", "fix/login", "main"]
    assert [checkout.project for checkout in found] == [found[0].project] * 3
    assert found[0].project["name"] == checkout_of(str(other)).project["name"] == "api"
    assert found[0].project["id"] != checkout_of(str(other)).project["id"]


@pytest.mark.parametrize(
    "url",
    [
        "https://ann:s3cret@Example.com/acme/api.git",
        "git@example.com:acme/api",
        "ssh://git@example.com:2222/acme/api.git/",
    ],
)
def test_every_spelling_of_an_origin_is_one_project_and_holds_no_secret(sandbox, url):
    folder = repository(sandbox, "checkout")
    before = checkout_of(str(folder)).project["id"]
    git(sandbox, "-C", folder, "remote", "add", "upstream", "https://example.com/other/thing")
    git(sandbox, "-C", folder, "remote", "add", "origin", url)
    known = {"id": "example.com/acme/api", "name": "api", "former_id": before}
    assert checkout_of(str(folder)).project == known


def test_outside_git_the_project_is_the_folder(sandbox):
    folder = sandbox.folder("notes").resolve()
    assert checkout_of(str(folder)) == ({"id": str(folder), "name": "notes"}, "")


@pytest.mark.parametrize("same_clone", [True, False], ids=["new origin", "another repository"])
def test_a_names_mail_follows_its_clone_to_a_new_origin(sandbox, same_clone):
    hub = Hub(sandbox)
    folder = repository(sandbox, sandbox.project)
    git(sandbox, "-C", folder, "remote", "add", "origin", "https://example.com/acme/api")
    old_project = checkout_of(str(folder)).project
    named = {"ENVOY_SESSION_TITLE": "reviewer"}
    Server(sandbox, "first", env=named).ready().stop()
    hub.send("reviewer", "before the move", project=old_project)
    if same_clone:
        git(sandbox, "-C", folder, "remote", "remove", "origin")
    else:
        shutil.rmtree(folder / ".git")
        repository(sandbox, folder)
    git(sandbox, "-C", folder, "remote", "add", "origin", "https://example.com/other/service")
    second = Server(sandbox, "second", env=named).ready()
    hub.send("reviewer", "after the move", project=checkout_of(str(folder)).project)
    second.wait_for("after the move")
    assert ("before the move" in str(second.cards())) == same_clone
    left_behind = hub.receiver(name="reviewer", project=old_project)
    hub.send("reviewer", "to the old origin", project=old_project)
    left_behind.wait_for("to the old origin")
    assert ("before the move" in left_behind.texts) != same_clone
