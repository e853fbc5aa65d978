"""What each of GitHub's events becomes. Checks are folded together elsewhere, in `checks`.

Topics and payload keys are those of Legion's listener, and so every value is a string.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from envoy_channel.hub.webhooks.config import Policy
from envoy_channel.hub.webhooks.events import Event, topic
from envoy_channel.hub.webhooks.github.payloads import Body, Subjects, Writing

OUTSIDER = "not a collaborator on this repository"
FORK = "from a fork of this repository"
MAX_PATHS = 100

_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
_OPEN_TO_ANYONE = (
    *("ping", "star", "watch", "fork", "gollum"),
    *("pull_request_review_thread", "workflow_job"),
)


@dataclass(frozen=True)
class Delivery:
    """One of GitHub's events, with what the hub knows of whom to trust."""

    name: str
    """As in the header `X-GitHub-Event`."""
    body: Body
    policy: Policy
    pushers: frozenset[str] = frozenset()
    """Those of its authors who are known to have pushed to the repository."""
    branch_followed: bool = False
    """Whether a session follows the branch of its workflow run by name."""

    @property
    def repo(self) -> str:
        return self.body.repository.full_name

    @property
    def checked_commit(self) -> str:
        """The commit whose checks this event bears on, if any."""
        commits = {
            "pull_request": self.body.pull_request.head.sha,
            "check_run": self.body.check_run.head_sha,
            "check_suite": self.body.check_suite.head_sha,
            "status": self.body.sha,
        }
        return commits.get(self.name, "") if self.repo else ""

    @property
    def pusher(self) -> str:
        """The person whom this event shows to have write access, if any."""
        sender = self.body.sender
        return sender.login.lower() if self.name == "push" and sender.type == "User" else ""

    def is_outsider(self, writing: Writing) -> bool:
        """Whether its author is no collaborator.

        The association is not enough. A webhook says CONTRIBUTOR or NONE for a member who keeps
        their membership of the organisation private, as is the default.
        """
        login = writing.user.login.lower()
        let_in = self.body.repository.private and writing.user.type == "User"
        known = login in self.policy.trusted or login in self.pushers
        return not (let_in or known or writing.author_association in _INSIDERS)

    def outsiders(self) -> set[str]:
        """The logins of the authors that the event does not vouch for."""
        body = self.body
        writings = (body.comment, body.review, body.issue, body.pull_request, body.discussion)
        return {each.user.login.lower() for each in writings if each and self.is_outsider(each)}

    def topic(self, *names: str) -> str:
        return repo_topic(self.repo, *names)

    def payload(self, kind: str, **fields: str) -> dict[str, str]:
        return {"kind": kind, "action": self.body.action, "repo": self.repo, **fields}


def repo_topic(repo: str, *names: str) -> str:
    owner, _, name = repo.partition("/")
    return topic("github", owner, name, *names)


def translate(delivery: Delivery) -> Event | None:
    """None for an event that has no topic."""
    translator = _TRANSLATORS.get(delivery.name, _other)
    return translator(delivery) if translator and delivery.repo else None


def subjects_of(action: Subjects) -> dict[str, str]:
    """The label, person, team or milestone that an action was about."""
    named = {
        "label": action.label.name,
        "assignee": action.assignee.login,
        "requested_reviewer": action.requested_reviewer.login,
        "requested_team": action.requested_team.slug or action.requested_team.name,
        "milestone": action.milestone.title,
    }
    return {key: name for key, name in named.items() if name}


def _lifecycle(delivery: Delivery) -> Event:
    """A pull request or an issue was opened, pushed to, labelled, closed and so on."""
    body = delivery.body
    kind = "pr" if delivery.name == "pull_request" else "issue"
    item = body.pull_request if kind == "pr" else body.issue
    fields = {"number": str(item.number), "author": item.user.login, "url": item.html_url}
    if kind == "pr":
        fields["head_sha"] = item.head.sha
        fields["base_ref"] = item.base.ref
        fields["updated_at"] = item.updated_at
        fields["merged"] = _word(item.merged)
    if item.merged:  # Until then, the commit is GitHub's trial merge.
        fields["merge_commit_sha"] = item.merge_commit_sha
        fields["merged_by"] = item.merged_by.login

    happened = "merged" if body.action == "closed" and item.merged else body.action
    subjects = subjects_of(body)
    if subjects:
        happened += f" {', '.join(subjects.values())} by {body.sender.login}"
        fields |= {**subjects, "sender": body.sender.login}

    words = {"title": item.title, "head_ref": item.head.ref}
    if body.action in ("opened", "edited", "reopened"):
        words["body"] = item.body
    elif body.action == "deleted":
        words = {}
    outside = delivery.is_outsider(item)
    # Whoever may push to the fork can synchronize, with no say in this repository.
    if outside and body.sender.login != item.user.login and body.action != "synchronize":
        # A maintainer merged or labelled it. That should wake, so the outsider's words stay out.
        outside = False
        words = {}
    return Event(
        topics=[delivery.topic(kind, fields["number"])],
        summary=f"{kind} {happened}: {delivery.repo}#{item.number} {words.get('title', '')}",
        payload=delivery.payload(kind, **fields, **words),
        outsider=OUTSIDER if outside else "",
    )


def _remark(delivery: Delivery) -> Event | None:
    """A comment or a review."""
    body = delivery.body
    kind = "review" if delivery.name == "pull_request_review" else "comment"
    if kind == "review" and body.action == "edited" and not body.changes:
        return None  # Nothing changed, so it would only repeat the review.
    remark = body.review if kind == "review" else body.comment
    parent = body.issue or body.pull_request
    family = "issue" if body.issue and not body.issue.pull_request else "pr"
    number = str(parent.number)
    # A comment is often deleted because it held a secret, or abuse.
    text = "" if body.action == "deleted" else remark.body
    outside = delivery.is_outsider(remark)

    fields = {
        "number": number,
        "parent_kind": family,
        "head_sha": parent.head.sha,
        "author": remark.user.login,
        "url": remark.html_url,
        "path": remark.path,
        "line": str(remark.line or remark.original_line or ""),
    }
    if kind == "review":
        fields["state"] = remark.state.lower()  # The REST API writes it in capitals.
        fields["review_id"] = str(remark.id)
        fields["submitted_at"] = remark.submitted_at
        fields["commit_id"] = remark.commit_id
    if outside or not delivery.is_outsider(parent):
        fields["title"] = parent.title

    topics = [delivery.topic(family, number, kind)]
    is_new = body.action in ("created", "submitted")
    if is_new and delivery.policy.is_mentioned(text):
        topics = [delivery.topic(family, number, "mention"), delivery.topic("mention"), *topics]
    happened = fields.get("state", "") if is_new else body.action
    summary = f"{kind} {happened} on {delivery.repo}#{number} by {remark.user.login}"
    return Event(
        topics=topics,
        summary=f"{summary}: {text}" if text else summary,
        payload=delivery.payload(kind, **fields, body=text),
        outsider=OUTSIDER if outside else "",
    )


def _sub_issue(delivery: Delivery) -> Event | None:
    """The two issues may be in two repositories, each of which gets an event."""
    body = delivery.body
    if body.parent_issue_repo.full_name not in ("", delivery.repo):
        return None  # Here the parent's number is another issue's.
    parent = str(body.parent_issue.number)
    child = str(body.sub_issue.number)
    child_repo = body.sub_issue_repo.full_name
    elsewhere = "" if child_repo == delivery.repo else child_repo
    happened = body.action.replace("_", " ")
    return Event(
        topics=[delivery.topic("issue", parent, "sub_issue")],
        summary=f"{happened}: {elsewhere}#{child} under {delivery.repo}#{parent}",
        payload=delivery.payload("sub_issue", number=parent, sub_issue=child),
    )


def _push(delivery: Delivery) -> Event | None:
    body = delivery.body
    ref = re.fullmatch(r"refs/(heads|tags)/(.+)", body.ref)
    if not ref:
        return None
    paths: dict[str, None] = {}
    for commit in body.commits:
        paths |= dict.fromkeys((*commit.added, *commit.removed, *commit.modified))
        if len(paths) > MAX_PATHS:
            break
    subject = body.head_commit.message.partition("\n")[0]
    what = "deleted" if body.deleted else f"{body.after[:7]} {subject}"
    return Event(
        topics=[delivery.topic("push", "branch" if ref[1] == "heads" else "tag", ref[2])],
        summary=f"push to {delivery.repo} {ref[2]} by {body.pusher.name}: {what}",
        payload=delivery.payload(
            "push",
            ref=body.ref,
            before=body.before,
            after=body.after,
            pusher=body.pusher.name,
            compare_url=body.compare,
            head_subject=subject,
            commit_count=str(len(body.commits)),
            forced=_word(body.forced),
            changed_paths="\n".join(list(paths)[:MAX_PATHS]),
            changed_paths_truncated=_word(len(paths) > MAX_PATHS),
        ),
    )


def _workflow(delivery: Delivery) -> Event | None:
    body = delivery.body
    run = body.workflow_run
    # GitHub ties no run from a fork to its pull request, and the fork chose these names.
    forked = run.is_from_fork(body.repository)
    topics = []
    if delivery.branch_followed and body.action == "completed" and not forked:
        topics.append(delivery.topic("branch", run.head_branch, "workflow"))
    if not run.pulls_into(body.repository):  # Otherwise its checks report it.
        topics.append(delivery.topic("workflow", run.file, body.action))
    if not topics:
        return None
    outcome = run.conclusion or run.status
    return Event(
        topics=topics,
        summary=f"workflow {run.name} on {delivery.repo} {run.head_branch}: {outcome}",
        payload=delivery.payload(
            "workflow",
            workflow=run.name,
            branch=run.head_branch,
            run_id=str(run.id),
            url=run.html_url,
            path=run.path,
            head_branch=run.head_branch,
            head_sha=run.head_sha,
            status=run.status,
            conclusion=run.conclusion,
            run_attempt=str(run.run_attempt or ""),
        ),
        outsider=FORK if forked else "",
    )


def _other(delivery: Delivery) -> Event:
    """Only that it happened, with none of its text."""
    body = delivery.body
    writing = body.comment or body.discussion
    sender = body.sender.login
    return Event(
        topics=[delivery.topic("comment")],
        summary=f"{delivery.name} {body.action} on {delivery.repo} by {sender}",
        payload=delivery.payload(
            delivery.name, sender=sender, url=writing.html_url, **subjects_of(body)
        ),
        outsider=OUTSIDER if writing and delivery.is_outsider(writing) else "",
        quiet=delivery.name in _OPEN_TO_ANYONE,
    )


def _word(flag: bool) -> str:
    return "true" if flag else "false"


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
