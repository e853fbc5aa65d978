"""The parts of GitHub's objects that we read. Webhooks and the REST API give the same shapes.

Times are in UTC, to the second, and so sort as text.
"""

from envoy_channel.hub.webhooks.payload import Payload


class User(Payload):
    login: str = ""
    type: str = ""


class Repository(Payload):
    id: int = 0
    full_name: str = ""
    private: bool = False


class Named(Payload):
    """A label, a team, an app, or the person who pushed."""

    name: str = ""
    slug: str = ""


class Milestone(Payload):
    title: str = ""


class Branch(Payload):
    ref: str = ""
    sha: str = ""
    repo: Repository = Repository()


class Writing(Payload):
    """Something that a person wrote: an issue, a pull request, a comment or a review."""

    id: int = 0
    user: User = User()
    author_association: str = ""
    body: str = ""
    html_url: str = ""
    created_at: str = ""
    updated_at: str = ""


class Link(Payload):
    url: str = ""


class Item(Writing):
    """An issue or a pull request."""

    number: int = 0
    title: str = ""
    state: str = ""
    closed_at: str = ""
    pull_request: Link = Link()
    """Set on an issue that stands for a pull request."""
    head: Branch = Branch()
    base: Branch = Branch()
    draft: bool = False
    merged: bool = False
    merged_by: User = User()
    merge_commit_sha: str = ""


class Remark(Writing):
    """A comment or a review."""

    path: str = ""
    line: int = 0
    original_line: int = 0
    state: str = ""
    submitted_at: str = ""
    commit_id: str = ""


class Checked(Payload):
    """What check runs, check suites and workflow runs have in common."""

    id: int = 0
    name: str = ""
    head_sha: str = ""
    html_url: str = ""
    status: str = ""
    conclusion: str = ""
    created_at: str = ""
    updated_at: str = ""
    pull_requests: tuple[Item, ...] = ()

    def pulls_into(self, repository: Repository) -> list[int]:
        """GitHub also lists pull requests from this repository to others, with their numbers."""
        here = (0, repository.id)
        return [pull.number for pull in self.pull_requests if pull.base.repo.id in here]


class CheckSuite(Checked):
    app: Named = Named()


class CheckRun(Checked):
    started_at: str = ""
    completed_at: str = ""
    check_suite: CheckSuite = CheckSuite()


class WorkflowRun(Checked):
    path: str = ""
    head_branch: str = ""
    head_repository: Repository = Repository()
    run_attempt: int = 0
    run_started_at: str = ""

    @property
    def file(self) -> str:
        """The workflow's, whose path may end in `@` and a ref."""
        return self.path.partition("@")[0].rpartition("/")[2]

    def is_from_fork(self, repository: Repository) -> bool:
        return self.head_repository.full_name not in ("", repository.full_name)


class Status(Payload):
    """A commit status."""

    id: int = 0
    context: str = ""
    state: str = ""
    target_url: str = ""
    updated_at: str = ""


class Commit(Payload):
    message: str = ""
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    modified: tuple[str, ...] = ()


class Subjects(Payload):
    """What an action such as `labeled` or `assigned` was about."""

    label: Named = Named()
    assignee: User = User()
    requested_reviewer: User = User()
    requested_team: Named = Named()
    milestone: Milestone = Milestone()


class Rename(Payload):
    to: str = ""


class IssueEvent(Subjects):
    """An entry in the history of an issue or a pull request, as the REST API lists it."""

    id: int = 0
    event: str = ""
    created_at: str = ""
    actor: User = User()
    assigner: User = User()
    review_requester: User = User()
    commit_id: str = ""
    rename: Rename = Rename()


class Changes(Payload):
    """What an edit replaced."""

    body: dict[str, object] | None = None


class Body(Subjects, Status):
    """The body of a webhook of any event. A `status` event has its fields at the top."""

    action: str = ""
    repository: Repository = Repository()
    sender: User = User()
    changes: Changes = Changes()

    issue: Item = Item()
    pull_request: Item = Item()
    discussion: Item = Item()
    parent_issue: Item = Item()
    parent_issue_repo: Repository = Repository()
    sub_issue: Item = Item()
    sub_issue_repo: Repository = Repository()
    comment: Remark = Remark()
    review: Remark = Remark()

    check_run: CheckRun = CheckRun()
    check_suite: CheckSuite = CheckSuite()
    workflow_run: WorkflowRun = WorkflowRun()
    sha: str = ""

    ref: str = ""
    before: str = ""
    after: str = ""
    compare: str = ""
    deleted: bool = False
    forced: bool = False
    pusher: Named = Named()
    head_commit: Commit = Commit()
    commits: tuple[Commit, ...] = ()
