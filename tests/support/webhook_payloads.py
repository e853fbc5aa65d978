"""Webhook bodies in the shapes that GitHub and Slack document, and their signatures.

GitHub: "Webhook events and payloads". Slack: "Events API" and its `message` and `app_mention`.
"""

import hashlib
import hmac
import itertools
import json
import time
import uuid

SECRET = "It's a Secret to Everybody"
SHA = "ec26c3e57ca3a959ca5aad62de7213c562f8c821"
REPO = "notifications.github.acme.site_io."
URL = "https://github.com/acme/site.io"
_counter = itertools.count()


def at(second):
    return f"2026-05-15T15:{second // 60:02}:{second % 60:02}Z"


def user(login):
    return {"login": login, "id": 7, "type": "Bot" if login.endswith("[bot]") else "User"}


def event(action, sender="maintainer", **parts):
    repository = {"id": 11, "name": "site.io", "full_name": "acme/site.io", "owner": user("acme")}
    named = {"action": action} if action else {}
    return {**named, **parts, "repository": repository, "sender": user(sender)}


def written(body, login="maintainer", association="COLLABORATOR", **more):
    """The fields that comments, reviews, issues and pull requests share."""
    fields = {"id": 5, "user": user(login), "body": body, "html_url": f"{URL}/pull/7#x"}
    return {**fields, "author_association": association, **more}


def pull(number=7, *, repo="acme/site.io", title="Stream the export", **more):
    head = {"ref": "stream", "sha": SHA, "repo": {"full_name": repo}}
    fields = {"merged": False, "merged_by": None, "merge_commit_sha": "f" * 40, **more}
    return written(None, number=number, title=title, head=head, base={"ref": "main"}, **fields)


def review(body, number=7, state="changes_requested", **who):
    given = written(body, **who, state=state, commit_id=SHA, submitted_at=at(0))
    return event("submitted", given["user"]["login"], review=given, pull_request=pull(number))


def comment(body, *, on_pull=True, action="created", **who):
    issue = written("", number=7, title="Stream the export")
    if on_pull:
        issue["pull_request"] = {"url": "https://api.github.com/repos/acme/site.io/pulls/7"}
    given = written(body, **who)
    return event(action, given["user"]["login"], comment=given, issue=issue)


def _pulls(number):
    return [{"number": number, "base": {"repo": {"id": 11}}}] if number else []


def _suite(suite, conclusion, created, updated, number):
    return {
        "id": suite,
        "head_sha": SHA,
        "status": "completed" if conclusion else "in_progress",
        "conclusion": conclusion,
        "app": {"id": 15368, "slug": "github-actions", "name": "GitHub Actions"},
        "pull_requests": _pulls(number),
        "created_at": at(created),
        "updated_at": at(updated),
    }


def check_suite(conclusion, *, suite=1, created=0, updated=60, number=7):
    action = "completed" if conclusion else "requested"
    return event(action, check_suite=_suite(suite, conclusion, created, updated, number))


def check_run(run, name, conclusion, *, suite=1, created=0, number=7):
    """A run that starts a second after its suite was `created`, and takes ten."""
    fields = {
        "id": run,
        "name": name,
        "head_sha": SHA,
        "html_url": f"{URL}/runs/{run}",
        "status": "completed" if conclusion else "queued",
        "conclusion": conclusion,
        "started_at": at(created + 1),
        "completed_at": at(created + 11) if conclusion else None,
        "check_suite": _suite(suite, None, created, created, number),
        "pull_requests": _pulls(number),
    }
    return event("completed" if conclusion else "created", check_run=fields)


def status(number, context, state):
    fields = {"id": number, "sha": SHA, "context": context, "state": state, "branches": []}
    return event(None, "ci[bot]", **fields, target_url=f"https://ci.example.com/{number}")


def name_of(body):
    """The `X-GitHub-Event` of a body about a commit's checks."""
    return next(
        (name for name in ("check_run", "check_suite", "pull_request") if name in body), "status"
    )


def slack(text="Is it out?", *, type="message", **more):
    ts = f"1515449522.{next(_counter):06}"
    message = {"type": type, "user": "U1", "text": text, "ts": ts, "channel": "C1"}
    return {
        "type": "event_callback",
        "team_id": "T1",
        "api_app_id": "A1",
        "event": {**message, **more},
        "event_id": f"Ev{uuid.uuid4().hex[:10].upper()}",
        "event_time": 1515449522,
        "authorizations": [{"team_id": "T1", "user_id": "UBOT", "is_bot": True}],
    }


def _hex(secret, data):
    return hmac.new(secret.encode(), data, hashlib.sha256).hexdigest()


def _encoded(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def from_github(name, body, *, secret=SECRET, delivery=None):
    """The keywords of `httpx.post`."""
    content = _encoded(body)
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": name,
        "X-GitHub-Delivery": delivery or str(uuid.uuid4()),
        "X-Hub-Signature-256": "sha256=" + _hex(secret, content),
    }
    return {"content": content, "headers": headers}


def from_slack(body, *, secret=SECRET, age=0):
    content, sent = _encoded(body), str(int(time.time()) - age)
    headers = {
        "Content-Type": "application/json",
        "X-Slack-Request-Timestamp": sent,
        "X-Slack-Signature": "v0=" + _hex(secret, f"v0:{sent}:".encode() + content),
    }
    return {"content": content, "headers": headers}
