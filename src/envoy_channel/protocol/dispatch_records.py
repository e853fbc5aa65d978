"""The records of Dispatch's API, as Legion's Dispatch and our hub both answer with them.

Times are RFC 3339 in UTC. A key that some server or route leaves out is `NotRequired`. Programs
that start on every call import this module for type checking only, as it takes 2 ms to load.
"""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

# Who wrote something, and where it is.


class Origin(TypedDict, total=False):
    """Where a session runs, so that a person can find it."""

    host: str
    machine: str
    cwd: str
    tmux: str
    pane: str
    session_title: str


class Actor(TypedDict):
    kind: Literal["session", "user", "system"]
    """`system` is the server itself."""
    id: str
    origin: NotRequired[Origin]


class IssueName(TypedDict):
    key: str
    title: str


class DocumentName(TypedDict):
    project: str
    slug: str
    name: str


class Owner(TypedDict, total=False):
    """What an ask or a comment is on. It has exactly one of these."""

    issue: IssueName
    document: DocumentName


# Asks, comments and messages.


class Anchor(TypedDict):
    """The passage of a document that an ask or a comment is about."""

    artifact_id: str
    quote: str
    orphaned: NotRequired[bool]


class BlockStep(TypedDict):
    type: str
    id: str


class BlockPosition(TypedDict):
    path: list[BlockStep]
    table: NotRequired[dict[str, object]]
    """The `row`, `column` and `header` of a cell."""


class QuotedBlock(TypedDict):
    block_id: str
    text: str


class Replacement(TypedDict):
    replace_with: str
    accepted: NotRequired[bool]


class Post(TypedDict):
    """What asks, comments and messages have in common."""

    id: str
    issue_key: str | None
    artifact_id: NotRequired[str]
    author: Actor
    created_at: str
    anchor: NotRequired[Anchor | None]
    anchor_block: NotRequired[BlockPosition]
    anchor_block_error: NotRequired[str]
    reply_block: NotRequired[QuotedBlock]
    suggestion: NotRequired[Replacement | None]
    advice: NotRequired["Advice"]


class Option(TypedDict):
    label: str
    description: NotRequired[str]


class AskAnswer(TypedDict):
    user: str
    selected: list[str]
    text: str | None
    at: str


class Resolution(TypedDict):
    kind: str
    """`retracted`, `resolved`, or `withdrawn` when the issue was closed."""
    reason: str
    actor: Actor
    at: str


class AskOutcome(TypedDict):
    state: str
    """`open`, `answered` or `resolved`."""
    answer: NotRequired[AskAnswer | None]
    resolution: NotRequired[Resolution]


class Identified(TypedDict):
    id: str


class Ask(Post, AskOutcome):
    question: str
    options: list[Option]
    multiple: bool
    urgency: str
    edited_at: str | None
    waiting_on: NotRequired[str]
    """`human` or `agent`, on an open ask."""
    block_id: NotRequired[str]
    block_artifact: NotRequired[Identified]


class InboxAsk(Ask):
    priority: int | None
    snoozed_until: NotRequired[str | None]
    document: NotRequired[DocumentName]


class Comment(Post):
    body: str
    reply_to: str | None
    ask_id: str | None
    turn: str | None
    resolved: bool
    ask_waiting_on: NotRequired[str]


class Message(Post):
    body: str
    in_reply_to: str | None
    duplicate: NotRequired[bool]


class Thread(TypedDict):
    """One post with its replies, oldest first. The post is under the key that names its kind."""

    ask: NotRequired[Ask]
    comment: NotRequired[Comment]
    message: NotRequired[Message]
    replies: list[Comment | Message]
    answers: NotRequired[list[AskAnswer]]
    """Every answer that an ask has had."""


class OpenAsk(TypedDict):
    id: str
    ref: str
    """A link relative to the dashboard."""
    question: str
    age_seconds: int
    priority: int | None
    owner: Owner
    waiting_on: NotRequired[str]


class OpenAsks(TypedDict):
    asks: list[OpenAsk]


class Question(TypedDict):
    id: str
    question: str


class PersonsWords(TypedDict):
    """One answer, comment or message that a person wrote to a session."""

    kind: str
    relation: str
    id: str
    at: str
    author: Actor
    text: str
    owner: Owner | None
    ref: str | None
    href: NotRequired[str]
    selected: NotRequired[list[str]]
    ask: NotRequired[Question]
    replaced: NotRequired[bool]
    edited_at: NotRequired[str]


class AnswersListing(TypedDict):
    items: list[PersonsWords]
    """Newest first. A limit on characters may leave the oldest out."""
    total: int


# Documents and files.


class Version(TypedDict):
    number: int
    size: NotRequired[int]
    mime: NotRequired[str]


class Approval(TypedDict):
    state: str
    latest_version: int
    version: NotRequired[int]
    by: NotRequired[Actor | str]
    reason: NotRequired[str]
    ask_id: NotRequired[str]
    waiting_on: NotRequired[str]


class Artifact(TypedDict):
    id: str
    issue_key: str | None
    project: str
    slug: str
    name: str
    kind: str
    """`doc`, `image` or `file`."""
    primary: bool
    versions: list[Version]
    approval: NotRequired[Approval]


class Upload(TypedDict):
    artifact: Artifact
    version: Version
    advice: NotRequired["Advice"]


class DocumentText(TypedDict):
    markdown: str
    token: NotRequired[str]


class Cell(TypedDict):
    id: str
    column: int
    header: NotRequired[str]
    text: str


class TableRow(TypedDict):
    id: str
    index: int
    cells: list[Cell]


class Table(TypedDict):
    rows: list[TableRow]


# `from` and `to` are offsets into the document's text, in UTF-8 bytes.
Block = TypedDict(
    "Block",
    {
        "id": str,
        "type": str,
        "from": int,
        "to": int,
        "token": NotRequired[str],
        "references": NotRequired[dict[str, int]],
        "table": NotRequired[Table],
    },
)


class Edited(TypedDict):
    applied: int
    version: Version | None
    changed: NotRequired[bool]
    unchanged_ops: NotRequired[list[int]]
    lost_ops: NotRequired[list[int] | None]
    """None when the server cannot tell."""
    token: NotRequired[str]
    advice: NotRequired["Advice"]


class ApprovalRequest(TypedDict):
    ask: Ask | None
    version: int
    advice: NotRequired["Advice"]


# Projects and issues.


class Project(TypedDict):
    key: str
    name: str
    created_at: str


class ArchitectureSource(TypedDict):
    repo: str
    branch: str
    last_commit: str | None
    last_sync_at: str | None
    last_error: str | None


class Claim(TypedDict):
    actor: Actor
    at: str


class Components(TypedDict, total=False):
    mode: str
    ids: list[str]
    unknown: list[str]
    reason: str | None
    inherited_from: str | None


class ExternalLink(TypedDict):
    url: str


class Count(TypedDict):
    done: int
    total: int


class Progress(TypedDict, total=False):
    tasks: Count | None
    children: Count | None


class Issue(TypedDict):
    key: str
    project: str
    title: str
    status: str
    priority: int | None
    labels: list[str]
    parent: str | None
    assignee: str | None
    claim: Claim | None
    external_links: list[ExternalLink]
    route: str | None
    last_seq: int
    blocked_by: NotRequired[list[str]]
    components: NotRequired[Components]
    repo: NotRequired[str | None]
    resolved_repo: NotRequired[str | None]
    progress: NotRequired[Progress]
    route_status: NotRequired[str | None]
    route_holder: NotRequired[str | None]
    legion_managed_status: NotRequired[bool]
    created: NotRequired[bool]
    """False when a request to create it found that it exists."""
    advice: NotRequired["Advice"]


class IssueRow(Issue):
    open_asks: NotRequired[int]


class IssuePage(TypedDict):
    issues: list[IssueRow]
    total: int


class IssueDetails(Issue):
    artifacts: list[Artifact]
    open_asks: list[Ask]
    children: list[IssueRow]
    primary_artifact_id: NotRequired[str]
    plan_artifact_id: NotRequired[str]
    documents_not_served: NotRequired[str]
    """Why our hub lists no documents."""


class Event(TypedDict):
    seq: int
    type: str
    actor: Actor
    created_at: str
    payload: dict[str, Any] | None
    """The record that the event is about, whose keys depend on `type`."""


class Handoff(TypedDict):
    id: str
    issue_key: str
    phase: str
    version: int
    author: Actor
    created_at: str
    body: str


class CheckResult(TypedDict):
    id: str
    verdict: str
    check_block_id: str
    check_issue_key: str
    commit_sha: str
    role: str
    currency: NotRequired[str]


class RecordedResult(TypedDict):
    result: CheckResult
    line: str


class Check(TypedDict):
    block_id: str
    when: str
    text: str
    results: NotRequired[list[CheckResult]]
    """Newest first."""


class Checks(TypedDict):
    verification_artifact_id: str
    checks: list[Check] | None


class Coverage(TypedDict, total=False):
    gaps: list[str]


# What links to what.


class Pin(TypedDict):
    version: int
    state: str
    text: str
    removed_version: NotRequired[int]


class Node(TypedDict):
    """Anything that can be linked to. The optional keys but `ref` are a block's."""

    kind: str
    id: str
    ref: NotRequired[str]
    block_id: NotRequired[str]
    document: NotRequired[str]
    parent: NotRequired["Node"]
    text: NotRequired[str]
    changed_version: NotRequired[int]
    pin: NotRequired[Pin]


class Excerpt(TypedDict):
    text: str


class Edge(TypedDict):
    kind: str
    node: Node
    block: NotRequired[Node]
    excerpt: NotRequired[Excerpt]


class Links(TypedDict):
    node: Node
    edges: NotRequired[list[Edge]]


class Reference(TypedDict):
    artifact: Artifact
    depth: int
    via: NotRequired[Node]


class References(TypedDict, total=False):
    members: list[Reference]
    truncated: bool


# Search, and what comes back with a write.


class OnIssue(IssueName):
    kind: Literal["issue"]
    status: str


class OnDocument(DocumentName):
    kind: Literal["document"]


class Hit(TypedDict):
    kind: str
    owner: OnIssue | OnDocument
    href: str
    snippet: NotRequired[str]
    """HTML, with the matches in `<mark>`."""
    ask: NotRequired[AskOutcome]
    id: NotRequired[str]
    rank: NotRequired[float]


class SearchResults(TypedDict):
    results: list[Hit]
    total: NotRequired[int]
    reachable: NotRequired[int]
    offset: NotRequired[int]
    degraded: NotRequired[str]


class Candidate(IssueName):
    status: str
    href: str


class RelatedCheck(TypedDict, total=False):
    """What the server found when it looked for things like the one being written."""

    related: list[Hit]
    decision: Hit
    title_matches: list[Candidate]
    outcome: str
    search: str
    search_note: str
    search_query: str
    missing: str
    """Why it did not look."""


class PlainOpeners(TypedDict):
    count: int
    examples: NotRequired[list[str]]


class StaleApproval(TypedDict):
    version: int
    approved_version: int
    approved_by: str


class DecisionCheck(TypedDict):
    block_id: str
    question: str
    suggestions: NotRequired[RelatedCheck]


class Advice(TypedDict, total=False):
    issue_status: str
    legion_managed_status: bool
    session_writes_since_human: int
    your_open_asks: list[Question]
    decision_blocks: int
    unparsed_openers: PlainOpeners
    superseded_approval: StaleApproval
    suggestions: RelatedCheck
    decision_block_checks: list[DecisionCheck]


Written: TypeAlias = Post | Issue | Upload | Edited | ApprovalRequest
"""An answer to a write, which may come with `advice`."""

# Who is there.


class Agent(TypedDict):
    session_id: str
    title: NotRequired[str]


class Identity(TypedDict, total=False):
    """Whom a token acts for."""

    owner: str | None
    login: str
    service: str
    session: str
    project: str


class CredentialRequest(TypedDict):
    kind: str
    record_id: str
    requested_at: str
    identifiers: NotRequired[list[str]]
    approve_url: NotRequired[str]
    state: NotRequired[str]
