"""What each of GitHub's events becomes. Checks are folded together elsewhere, in `checks`.

Topics and payload keys are those of Legion's listener, and so every value is a string.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from envoy_channel.hub.webhooks.events import Event, topic
from envoy_channel.hub.webhooks.fields import Fields

OUTSIDER = "not a collaborator on this repository"
MAX_PATHS = 100

_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
_OPEN_TO_ANYONE = (
    *("ping", "star", "watch", "fork", "gollum"),
    *("pull_request_review_thread", "workflow_job"),
)
_TEXTS = ("comment", "review", "issue", "pull_request", "discussion")
_CHECKED_COMMIT = {
    "pull_request": "pull_request.head.sha",
    "check_run": "check_run.head_sha",
    "check_suite": "check_suite.head_sha",
    "status": "sha",
}


@dataclass(frozen=True)
class Policy:
    mention: str = "@legion"
    trusted: frozenset[str] = frozenset()
    """Logins, in lower case, that count as collaborators. GitHub never calls a bot one."""

    def is_mentioned(self, text: str) -> bool:
        # A full stop ends the name unless more of a host name follows it.
        pattern = rf"(?<![\w@.]){re.escape(self.mention)}(?![\w@-]|\.\w)"
        return re.search(pattern, text, re.IGNORECASE) is not None


@dataclass(frozen=True)
class Delivery:
    name: str
    body: Fields
    policy: Policy
    pushers: frozenset[str] = frozenset()
    """Those of its authors who are known to have pushed to the repository."""

    @property
    def action(self) -> str:
        return self.body.text("action")

    @property
    def repo(self) -> str:
        return self.body.text("repository.full_name")

    @property
    def checked_commit(self) -> str:
        """The commit whose checks this event bears on, if any."""
        path = _CHECKED_COMMIT.get(self.name)
        return self.body.text(path) if path and self.repo else ""

    @property
    def pusher(self) -> str:
        """The person whom this event shows to have write access, if any."""
        person = self.name == "push" and self.body.text("sender.type") == "User"
        return self.body.text("sender.login").lower() if person else ""

    def is_outsider(self, written: Fields) -> bool:
        """`written` is a comment, review, issue or pull request.

        The association is not enough. A webhook says CONTRIBUTOR or NONE for a member who keeps
        their membership of the organisation private, as is the default.
        """
        login = written.text("user.login").lower()
        let_in = self.body.flag("repository.private") and written.text("user.type") == "User"
        known = login in self.policy.trusted or login in self.pushers
        return not (let_in or known or written.text("author_association") in _INSIDERS)

    def outsiders(self) -> set[str]:
        """The logins of the authors that the event does not vouch for."""
        texts = filter(None, map(self.body.at, _TEXTS))
        return {text.text("user.login").lower() for text in texts if self.is_outsider(text)}

    def topic(self, *names: str) -> str:
        return repo_topic(self.repo, *names)

    def payload(self, kind: str, **fields: str) -> dict[str, str]:
        return {"kind": kind, "action": self.action, "repo": self.repo, **fields}


def repo_topic(repo: str, *names: str) -> str:
    owner, _, name = repo.partition("/")
    return topic("github", owner, name, *names)


def translate(delivery: Delivery) -> Event | None:
    """None for an event that has no topic."""
    translator = _TRANSLATORS.get(delivery.name, _other)
    return translator(delivery) if translator and delivery.repo else None


def _lifecycle(delivery: Delivery) -> Event:
    """A pull request or an issue was opened, pushed to, closed and so on."""
    kind, key = ("pr", "pull_request") if delivery.name == "pull_request" else ("issue", "issue")
    item = delivery.body.at(key)
    fields = item.pick(number="number", author="user.login", url="html_url")
    words = item.pick(title="title", head_ref="head.ref", body="body")
    if kind == "pr":
        fields |= item.pick(head_sha="head.sha", base_ref="base.ref", updated_at="updated_at")
        fields["merged"] = str(item.flag("merged")).lower()
        if item.flag("merged"):  # Until then, the commit is GitHub's trial merge.
            fields |= item.pick(merge_commit_sha="merge_commit_sha", merged_by="merged_by.login")
    outside = delivery.is_outsider(item)
    # Whoever may push to the fork can synchronize, with no say in this repository.
    by_another = delivery.body.text("sender.login") != fields["author"]
    if outside and by_another and delivery.action != "synchronize":
        # A maintainer merged or labelled it. That should wake, so the outsider's words stay out.
        outside, words = False, {}
    if delivery.action not in ("opened", "edited", "reopened"):
        words.pop("body", None)
    happened = "merged" if delivery.action == "closed" and item.flag("merged") else delivery.action
    return Event(
        topics=[delivery.topic(kind, fields["number"])],
        summary=f"{kind} {happened}: {delivery.repo}#{fields['number']} {words.get('title', '')}",
        payload=delivery.payload(kind, **fields, **words),
        outsider=OUTSIDER if outside else "",
    )


def _remark(delivery: Delivery) -> Event | None:
    """A comment or a review."""
    body = delivery.body
    kind = "review" if delivery.name == "pull_request_review" else "comment"
    if (kind, delivery.action) == ("review", "edited") and not body.at("changes"):
        return None  # Nothing changed, so it would only repeat the review.
    remark, parent = body.at(kind), body.at("issue") or body.at("pull_request")
    family = "issue" if body.at("issue") and not parent.at("pull_request") else "pr"
    number, text = parent.text("number"), remark.text("body")
    outside = delivery.is_outsider(remark)
    fields = remark.pick(author="user.login", url="html_url", path="path")
    fields["line"] = remark.text("line") or remark.text("original_line")
    if kind == "review":
        fields |= remark.pick(
            state="state", review_id="id", submitted_at="submitted_at", commit_id="commit_id"
        )
    if outside or not delivery.is_outsider(parent):
        fields["title"] = parent.text("title")
    topics = [delivery.topic(family, number, kind)]
    new = delivery.action in ("created", "submitted")
    if new and delivery.policy.is_mentioned(text):
        topics = [delivery.topic(family, number, "mention"), delivery.topic("mention"), *topics]
    happened = fields.get("state", "") if new else delivery.action
    return Event(
        topics=topics,
        summary=f"{kind} {happened} on {delivery.repo}#{number} by {fields['author']}"
        + (f": {text}" if text else ""),
        payload=delivery.payload(
            kind,
            number=number,
            parent_kind=family,
            head_sha=parent.text("head.sha"),
            **fields,
            body="" if delivery.action == "deleted" else text,
        ),
        outsider=OUTSIDER if outside else "",
    )


def _sub_issue(delivery: Delivery) -> Event:
    numbers = delivery.body.pick(number="parent_issue.number", sub_issue="sub_issue.number")
    parent, child = numbers.values()
    return Event(
        topics=[delivery.topic("issue", parent, "sub_issue")],
        summary=f"{delivery.action.replace('_', ' ')}: #{child} under {delivery.repo}#{parent}",
        payload=delivery.payload("sub_issue", **numbers),
    )


def _push(delivery: Delivery) -> Event | None:
    body = delivery.body
    ref = re.fullmatch(r"refs/(heads|tags)/(.+)", body.text("ref"))
    if not ref:
        return None
    commits = body.rows("commits")
    changes = (c.texts(how) for c in commits for how in ("added", "removed", "modified"))
    paths: dict[str, None] = {}
    for listed in changes:
        paths |= dict.fromkeys(listed)
        if len(paths) > MAX_PATHS:
            break
    fields = body.pick(
        ref="ref", before="before", after="after", pusher="pusher.name", compare_url="compare"
    )
    subject = body.text("head_commit.message").partition("\n")[0]
    what = "deleted" if body.flag("deleted") else f"{fields['after'][:7]} {subject}"
    return Event(
        topics=[delivery.topic("push", "branch" if ref[1] == "heads" else "tag", ref[2])],
        summary=f"push to {delivery.repo} {ref[2]} by {fields['pusher']}: {what}",
        payload=delivery.payload(
            "push",
            **fields,
            head_subject=subject,
            commit_count=str(len(commits)),
            forced=str(body.flag("forced")).lower(),
            changed_paths="\n".join(list(paths)[:MAX_PATHS]),
            changed_paths_truncated=str(len(paths) > MAX_PATHS).lower(),
        ),
    )


def _workflow(delivery: Delivery) -> Event | None:
    run = delivery.body.at("workflow_run")
    if run.rows("pull_requests"):
        return None  # Its checks report it.
    fields = run.pick(workflow="name", branch="head_branch", run_id="id", url="html_url")
    for name in ("path", "head_branch", "head_sha", "status", "conclusion", "run_attempt"):
        fields[name] = run.text(name)
    # GitHub ties no run from a fork to its pull request, and the fork chose these names.
    forked = run.text("head_repository.full_name") not in ("", delivery.repo)
    outcome = fields["conclusion"] or fields["status"]
    return Event(
        topics=[delivery.topic("workflow", fields["path"].rpartition("/")[2], delivery.action)],
        summary=f"workflow {fields['workflow']} on {delivery.repo} {fields['branch']}: {outcome}",
        payload=delivery.payload("workflow", **fields),
        outsider="from a fork of this repository" if forked else "",
    )


def _other(delivery: Delivery) -> Event:
    """Only that it happened, with none of its text."""
    written = delivery.body.at("comment") or delivery.body.at("discussion")
    sender = delivery.body.text("sender.login")
    return Event(
        topics=[delivery.topic("comment")],
        summary=f"{delivery.name} {delivery.action} on {delivery.repo} by {sender}",
        payload=delivery.payload(delivery.name, sender=sender, url=written.text("html_url")),
        outsider=OUTSIDER if written and delivery.is_outsider(written) else "",
        quiet=delivery.name in _OPEN_TO_ANYONE,
    )


_TRANSLATORS: dict[str, Callable[[Delivery], Event | None] | None] = {
    **dict.fromkeys(("check_run", "check_suite", "status")),
    "pull_request": _lifecycle,
    "issues": _lifecycle,
    "issue_comment": _remark,
    "pull_request_review": _remark,
    "pull_request_review_comment": _remark,
    "sub_issues": _sub_issue,
    "push": _push,
    "workflow_run": _workflow,
}
