"""A stand-in for GitHub's REST API, for the real `gh`, with one repository in it.

Its routes, parameters and objects come from GitHub's published description, npm's
`@octokit/openapi`: each object is the description's example, with values replaced only where the
schema has that field. Paging, ETags and rate limits follow GitHub's "Using the REST API". `gh`
reaches it through its `http_unix_socket` setting, so any host name stays on this machine.

Each change to the repository also adds the webhooks that GitHub documents for it to `webhooks`.
"""

import contextlib
import copy
import functools
import hashlib
import itertools
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from support.sandbox import ROOT, program

DESCRIPTION = ROOT / ".cache" / "octokit-openapi-24.0.0" / "api.github.com.json"
TOKEN = "gho_madeUpToken"
REPO = "Acme/site.io"
FORMER_NAME = "founder/site"
TOPICS = "notifications.github.Acme.site_io."
# Each schema that is used, and the example that shows it.
_EXAMPLES = {
    "full-repository": "full-repository-default-response",
    "pull-request": "pull-request",
    "issue": "issue",
    "issue-comment": "issue-comment",
    "issue-event": "issue-event-for-issue-items",
    "pull-request-review": "pull-request-review-items",
    "pull-request-review-comment": "pull-request-review-comment-items",
    "check-run": "check-run",
    "check-suite": "check-suite",
    "status": "status",
    "workflow-run": "workflow-run",
}


@functools.cache
def description():
    assert DESCRIPTION.exists(), "GitHub's API description is missing; scripts/test installs it"
    return json.loads(DESCRIPTION.read_bytes())


def make(schema, /, **fields):
    components = description()["components"]
    assert fields.keys() <= components["schemas"][schema]["properties"].keys()
    example = components["examples"][_EXAMPLES[schema]]["value"]
    return copy.deepcopy(example[0] if isinstance(example, list) else example) | fields


def operation_at(path):
    """The description of the GET route that `path` fits, and the values in the path."""
    for template, methods in description()["paths"].items():
        if template.startswith("/repos/{owner}/{repo}") and "get" in methods:
            pattern = re.sub(r"\{(\w*_number|\w*_id)\}", r"(\\d+)", template)
            if found := re.fullmatch(re.sub(r"\{[\w-]+\}", "([^/]+)", pattern), path):
                return methods["get"], found.groups()
    return None, ()


def user(login):
    return {"login": login, "id": 7, "type": "User"}


class Asked(NamedTuple):
    host: str
    path: str
    status: int
    time: float


class Repository:
    """What is in the repository, and what people do to it. Each act takes 15 s of GitHub's time."""

    def __init__(self):
        self.clock = time.time() - 3000
        self.webhooks = []
        self.about = make("full-repository", id=11, full_name=REPO, private=False)
        self.items, self.logs = {}, {}
        self.comments, self.reviews, self.review_comments, self.events = [], [], [], []
        self.suites, self.runs, self.statuses, self.workflow_runs = [], [], [], []
        self._ids = itertools.count(100)

    def open(self, number, *, branch=None, login="maintainer", association="OWNER"):
        """A pull request from `branch`, or with none an issue."""
        fields = self._written("Please look", login, association)
        fields |= {"number": number, "title": "Stream the export", "state": "open"}
        fields["html_url"] = f"https://github.com/{REPO}/{'pull' if branch else 'issues'}/{number}"
        if branch:
            here = {"repo": self.about, "user": user("Acme")}
            head = {**here, "ref": branch, "label": f"Acme:{branch}", "sha": self._new_sha()}
            fields |= {"head": head, "base": {**here, "ref": "main", "sha": "0" * 40}}
            fields |= {"merged": False, "merged_by": None, "draft": False}
        self.items[number] = make("pull-request" if branch else "issue", **fields, closed_at=None)
        self.items[number].pop("pull_request", None)

    def as_issue(self, number):
        item = self.items[number]
        if "head" not in item:
            return item
        shared = description()["components"]["schemas"]["issue"]["properties"].keys() & item.keys()
        return make("issue", **{name: item[name] for name in shared})

    def comment(self, number, text, login="maintainer", association="OWNER"):
        made = make("issue-comment", **self._written(text, login, association))
        self.comments.append((number, made))
        self._touch(number)
        self._hook("issue_comment", "created", login, comment=made, issue=self.as_issue(number))
        return made

    def edit_comment(self, number, made, text):
        changes = {"body": {"from": made["body"]}}
        made.update(body=text, updated_at=self._tick())
        parts = {"comment": made, "issue": self.as_issue(number), "changes": changes}
        self._hook("issue_comment", "edited", made["user"]["login"], **parts)

    def delete_comment(self, number, made):
        self.comments.remove((number, made))
        self._tick()
        self._touch(number)
        self._hook("issue_comment", "deleted", comment=made, issue=self.as_issue(number))

    def review(self, number, state, text, login="reviewer"):
        pull = self.items[number]
        fields = self._written(text, login, "MEMBER")
        fields |= {"submitted_at": fields.pop("created_at"), "commit_id": pull["head"]["sha"]}
        del fields["updated_at"]
        made = make("pull-request-review", **fields, state=state)
        self.reviews.append((number, made))
        if state != "PENDING":
            self._touch(number)
            review = {**made, "state": state.lower()}
            self._hook("pull_request_review", "submitted", login, review=review, pull_request=pull)

    def comment_on_line(self, number, text):
        made = make("pull-request-review-comment", **self._written(text, "reviewer", "MEMBER"))
        self.review_comments.append((number, made))
        self._touch(number)
        parts = {"comment": made, "pull_request": self.items[number]}
        self._hook("pull_request_review_comment", "created", "reviewer", **parts)

    def act(self, number, event, **subject):
        """`labeled`, `review_requested`, `closed` and the like, by the maintainer."""
        self._record(number, event, **subject)
        if event == "closed":
            self.items[number].update(state="closed", closed_at=self._now())
        self._item_hook(number, event, **subject)

    def rename(self, number, title):
        self._record(number, "renamed", rename={"from": self.items[number]["title"], "to": title})
        self.items[number]["title"] = title
        self._item_hook(number, "edited")

    def transfer(self, number, repo):
        """As `gh` sees an issue that has moved, once it has followed the redirect."""
        self.items[number].update(number=1, html_url=f"https://github.com/{repo}/issues/1")
        self._tick()
        self._touch(number)

    def merge(self, number):
        sha = self._new_sha()
        self._record(number, "merged", commit_id=sha)
        self.events.append(
            (number, {**self.events[-1][1], "id": next(self._ids), "event": "closed"})
        )
        merged = {"merged": True, "merged_by": user("maintainer"), "merge_commit_sha": sha}
        self.items[number].update(merged, state="closed", closed_at=self._now())
        self._item_hook(number, "closed")

    def force_push(self, number):
        sha = self.items[number]["head"]["sha"] = self._new_sha()
        self._record(number, "head_ref_force_pushed", commit_id=sha)
        self._item_hook(number, "synchronize")

    def start_check(self, number, name):
        """A job of GitHub Actions on the head commit. One of a name that is there is a rerun."""
        sha = self.items[number]["head"]["sha"]
        pulls = [{"number": number, "base": {"repo": {"id": self.about["id"]}}}]
        running = {"head_sha": sha, "status": "in_progress", "conclusion": None}
        running |= {"pull_requests": pulls, "app": {"slug": "github-actions"}}
        at = self._tick()
        suite = next((suite for suite in self.suites if suite["head_sha"] == sha), None)
        if suite is None:
            suite = make("check-suite", id=next(self._ids), created_at=at)
            self.suites.append(suite)
        suite.update(running, updated_at=at)
        job = next(self._ids)
        run = make("check-run", **running, id=job, name=name, check_suite={"id": suite["id"]})
        url = f"https://github.com/{REPO}/actions/runs/1/job/{job}"
        run.update(started_at=at, completed_at=None, html_url=url)
        self.runs = [old for old in self.runs if (old["head_sha"], old["name"]) != (sha, name)]
        self.runs.append(run)
        self._hook("check_run", "created", check_run={**run, "check_suite": suite})
        return run

    def end_check(self, run, conclusion, log=b""):
        run.update(status="completed", conclusion=conclusion, completed_at=self._tick())
        self.logs[run["id"]] = log
        (suite,) = (suite for suite in self.suites if suite["id"] == run["check_suite"]["id"])
        self._hook("check_run", "completed", check_run={**run, "check_suite": suite})
        ends = [other["conclusion"] for other in self.runs if other["head_sha"] == run["head_sha"]]
        if all(ends):
            suite.update(status="completed", conclusion=min(ends), updated_at=self._now())
            self._hook("check_suite", "completed", check_suite=suite)

    def set_status(self, number, context, state):
        sha = self.items[number]["head"]["sha"]
        fields = {"id": next(self._ids), "context": context, "state": state}
        made = make("status", **fields, updated_at=self._tick())
        self.statuses = [old for old in self.statuses if old[1]["context"] != context]
        self.statuses.append((sha, made))
        self._hook("status", None, **made, sha=sha)

    def run_workflow(self, branch, conclusion, rerun=None):
        """From its request to its end."""
        run = rerun
        if run is None:
            fields = {"id": next(self._ids), "head_branch": branch, "created_at": self._tick()}
            fields |= {"head_repository": self.about, "pull_requests": [], "run_attempt": 0}
            run = make("workflow-run", **fields, path=".github/workflows/ci.yml")
            self.workflow_runs.insert(0, run)
        run.update(run_attempt=run["run_attempt"] + 1, status="queued", conclusion=None)
        if rerun is None:
            self._hook("workflow_run", "requested", workflow_run=run)
        run.update(status="in_progress", run_started_at=self._tick())
        self._hook("workflow_run", "in_progress", workflow_run=run)
        run.update(status="completed", conclusion=conclusion, updated_at=self._tick())
        self._hook("workflow_run", "completed", workflow_run=run)
        return run

    def answer(self, operation, values, query):
        """What a route has: an object, a list, or a list with the key that it goes under."""

        def of(rows):
            return [row for owner, row in rows if str(owner) == values[0]]

        def on_commit(rows):
            return [row for row in rows if row["head_sha"] == values[0]]

        pulls = {str(number): item for number, item in self.items.items() if "head" in item}
        runs = self.workflow_runs
        return {
            "repos/get": lambda: self.about,
            "pulls/get": lambda: pulls[values[0]],
            "pulls/list": lambda: [
                pull
                for pull in pulls.values()
                if pull["state"] == "open" and query.get("head") in (None, pull["head"]["label"])
            ],
            "issues/get": lambda: self.as_issue(int(values[0])),
            "issues/list-comments": lambda: of(self.comments),
            "issues/list-events": lambda: of(self.events),
            "pulls/list-reviews": lambda: of(self.reviews),
            "pulls/list-review-comments": lambda: of(self.review_comments),
            "checks/list-for-ref": lambda: ("check_runs", on_commit(self.runs)),
            "checks/list-suites-for-ref": lambda: ("check_suites", on_commit(self.suites)),
            "repos/get-combined-status-for-ref": lambda: ("statuses", of(self.statuses)),
            "actions/list-workflow-runs-for-repo": lambda: (
                "workflow_runs",
                [run for run in runs if query.get("branch") in (None, run["head_branch"])],
            ),
        }[operation]()

    def _written(self, text, login, association):
        at = self._tick()
        fields = {"id": next(self._ids), "body": text, "user": user(login)}
        return fields | {"author_association": association, "created_at": at, "updated_at": at}

    def _record(self, number, event, **fields):
        fields |= {"id": next(self._ids), "actor": user("maintainer"), "created_at": self._tick()}
        made = make("issue-event", event=event, **{"commit_id": None, "label": None, **fields})
        self.events.append((number, made))
        self._touch(number)

    def _item_hook(self, number, action, **parts):
        item = self.items[number]
        if "head" in item:
            self._hook("pull_request", action, pull_request=item, **parts)
        else:
            self._hook("issues", action, issue=item, **parts)

    def _hook(self, event, action, sender="maintainer", /, **parts):
        body = {"action": action, "repository": self.about, "sender": user(sender), **parts}
        self.webhooks.append((event, copy.deepcopy(body)))

    def _touch(self, number):
        self.items[number]["updated_at"] = self._now()

    def _new_sha(self):
        return hashlib.sha1(str(next(self._ids)).encode()).hexdigest()

    def _tick(self):
        self.clock += 15
        return self._now()

    def _now(self):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.clock))


class GitHubStandin(ThreadingUnixStreamServer):
    """Serves inside a `with` block. Creating one signs the sandbox's `gh` in to `hosts`."""

    daemon_threads = True

    def __init__(self, sandbox, hosts=("github.com",)):
        super().__init__(str(sandbox.tmp / "github.sock"), _Handler)
        self.repo = Repository()
        self.asked = []
        self.hourly_limit = 5000
        self.refusal = None
        """A status, its headers and its message, to give in place of every answer."""
        self.paused = threading.Lock()
        """Hold it while making changes that must be read together."""
        self.reset_at = int(time.time()) + 3600
        self._hosts = sandbox.folder("home/.config/gh") / "hosts.yml"
        settings = f'version: "1"\nhttp_unix_socket: {self.server_address}\n'
        self._hosts.with_name("config.yml").write_text(settings)
        (sandbox.bin / "gh").symlink_to(program("gh"))
        self.sign_in(*hosts)

    def sign_in(self, *hosts):
        entries = (f"{host}:\n  user: maintainer\n  oauth_token: {TOKEN}\n" for host in hosts)
        self._hosts.write_text("".join(entries))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with self.server.paused:
            status, headers, body = self._answer()
            if not isinstance(body, bytes):
                headers["Content-Type"] = "application/json; charset=utf-8"
                body = json.dumps(body).encode()
            etag = f'W/"{hashlib.sha256(body).hexdigest()}"'
            if status == 200 and self.headers["If-None-Match"] == etag:
                status, headers, body = 304, {}, b""
            self.server.asked.append(Asked(self.headers["Host"], self.path, status, time.time()))
        used = sum(asked.status != 304 for asked in self.server.asked)
        limits = {
            "X-RateLimit-Limit": self.server.hourly_limit,
            "X-RateLimit-Remaining": self.server.hourly_limit - used,
            "X-RateLimit-Reset": self.server.reset_at,
        }
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {**limits, "ETag": etag, **headers}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    def _answer(self):
        repo = self.server.repo
        url = urlsplit(self.path)
        if self.headers["Host"] == "logs.example.com":
            assert "Authorization" not in self.headers
            return 200, {"Content-Type": "text/plain"}, repo.logs[int(url.path[1:])]
        if self.headers["Authorization"] != f"token {TOKEN}":
            return 401, {}, {"message": "Bad credentials"}
        if self.server.refusal:
            status, headers, message = self.server.refusal
            return status, dict(headers), {"message": message}

        prefix = "" if self.headers["Host"] == "api.github.com" else "/api/v3"
        if f"/{FORMER_NAME}" in url.path:
            moved = f"https://{self.headers['Host']}{self.path.replace(FORMER_NAME, REPO)}"
            return 301, {"Location": moved}, {"message": "Moved Permanently"}
        operation, values = operation_at(url.path.removeprefix(prefix))
        if not url.path.startswith(prefix) or "/".join(values[:2]).lower() != REPO.lower():
            return 404, {}, {"message": "Not Found"}
        query = dict(parse_qsl(url.query))
        if not query.keys() <= _parameters(operation):
            return 422, {}, {"message": "Validation Failed"}
        if operation["operationId"] == "actions/download-job-logs-for-workflow-run":
            return 302, {"Location": f"https://logs.example.com/{values[2]}"}, b""
        try:
            found = repo.answer(operation["operationId"], values[2:], query)
        except KeyError:
            return 404, {}, {"message": "Not Found"}
        return (200, {}, found) if isinstance(found, dict) else self._page(found, url.path, query)

    def _page(self, found, path, query):
        key, rows = found if isinstance(found, tuple) else (None, found)
        size = min(int(query.get("per_page", 30)), 100)
        number = int(query.get("page", 1))
        page = rows[(number - 1) * size : number * size]
        following = (
            f"https://{self.headers['Host']}{path}?{urlencode({**query, 'page': number + 1})}"
        )
        headers = {"Link": f'<{following}>; rel="next"'} if len(rows) > number * size else {}
        return 200, headers, {"total_count": len(rows), key: page} if key else page

    def log_message(self, *_):
        pass


def _parameters(operation):
    shared = description()["components"]["parameters"]
    listed = operation["parameters"]
    return {(shared[p["$ref"].rpartition("/")[2]] if "$ref" in p else p)["name"] for p in listed}
