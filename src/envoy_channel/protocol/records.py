"""The JSON records of the hub's HTTP API: requests first, then answers.

They are plain dictionaries, so a hook can use them without loading a library. The hub checks
every request against these same definitions. An absent field is left out, and null counts as
absent. Legion's listener ignores the fields marked "ours", and never answers with them.
"""

from typing import Annotated, Literal, NotRequired, Required, TypeAlias, TypedDict

from envoy_channel.protocol.envelope import Envelope

# The second argument of each names the rule by which the hub checks it.
SessionId: TypeAlias = Annotated[str, "session id"]
RoleName: TypeAlias = Annotated[str, "role"]
Key: TypeAlias = Annotated[str, "key"]
"""A short text that would mean something else if it were cut, so a long one is refused."""
Label: TypeAlias = Annotated[str, "label"]
"""A text that is only shown, so a long one is cut."""
Text: TypeAlias = Annotated[str, "text"]
"""Any text that is not blank."""
Milliseconds: TypeAlias = Annotated[int, "time"]
"""Since the Unix epoch."""
Count: TypeAlias = Annotated[int, "count"]
Sequence: TypeAlias = Annotated[int, "count"]
"""A message's place in the hub's stream."""

Urgency: TypeAlias = Literal["low", "med", "high", "blocking"]
ReplyWish: TypeAlias = Literal["none", "optional", "required"]
Source: TypeAlias = Literal[
    "agent", "human", "envoy", "github", "slack", "whatsapp", "ghostwispr", "dispatch"
]
Activity: TypeAlias = Literal["idle", "busy", "dialog", "suspended"]
ReceiptState: TypeAlias = Literal[
    "stored", "cut", "delivered", "refused", "expired", "cancelled", "lost"
]
CancelResult: TypeAlias = Literal["in_time", "maybe_seen", "stopped", "too_late"]
Outcome: TypeAlias = Literal[
    "woken", "busy", "dialog", "quiet", "unwakeable", "closed", "person", "stored"
]
"""What a stored message will do. `quiet` waits for the next turn, as its sender asked; `person`
waits for a person or their script; `stored` went to a client that does not say what it is doing."""


class Project(TypedDict):
    """A git repository with all its worktrees and clones; outside git, a folder."""

    id: Label
    """The same wherever the project is checked out."""
    name: Label
    """What people write after the `@` of an address."""
    former_id: NotRequired[Label]
    """The id that this checkout had, or would have had, before it got an origin."""


class PresenceReport(TypedDict, total=False):
    """What a session is doing, and whether mail reaches its model. Ours."""

    activity: Activity
    wakeable: bool
    route: Label
    note: Label
    resumable: bool
    """False while its host has no conversation that `--resume` would find."""
    peers: Label
    """Whose messages the host's own messaging would let in."""
    held: Count
    """How many messages wait in its spool."""
    cut: Count
    """How many more it holds, of which the model has seen only a part."""
    events_from: Count
    """The sequence of the first topic event that waits in its spool, or an earlier one."""
    promised: list[Key]
    """The messages that require a reply, and that no finished turn has read."""
    tasks: list[Label]
    """What a seat's workers are on."""


class ResumePoint(TypedDict, total=False):
    stream_id: Key
    seq: int


class DeliveryRequest(TypedDict, total=False):
    consumer: bool
    epoch: Key
    resume: ResumePoint
    holds: Key
    """Ours: a fingerprint of the direct mail in the session's spool."""
    lost_from: Count
    """Ours: its spool may have lost topic events from this sequence on."""


class RegisterRequest(TypedDict, total=False):
    session_id: Required[SessionId]
    dir: Label
    """The folder that the session is in now."""
    title: Label
    topics: list[str]
    port: int
    capabilities: list[str]
    driving: bool
    self_subscribed: bool
    client_instance_id: Key
    host: Label
    plugin: Label
    plugin_version: Label
    delivery: DeliveryRequest
    # Ours from here on.
    presence: PresenceReport
    previous_session_id: Key
    name: Label
    """The name that a person gave it. Mail to this name outlives the conversation."""
    host_name: Label
    """The name that the host made up for it, which stays with the conversation."""
    project: Project
    clone: Key
    """Marks its clone of the project, whose names stay with it when its origin changes."""
    branch: Label
    program: Label
    """The host: `claude-code`, `codex`, or what an MCP client calls itself."""
    withdraws: bool
    """Whether it answers a request to withdraw a message."""


class UnsubscribeRequest(TypedDict, total=False):
    session_id: Required[SessionId]
    topics: list[str]


class TurnEnd(TypedDict):
    read: list[Key]
    """The messages that require a reply, and that the turn read."""
    last_words: str


class ReportRequest(TypedDict, total=False):
    """Ours. Each list has event ids."""

    presence: PresenceReport
    taken: list[str]
    cut: list[str]
    expired: list[str]
    refused: list[str]
    """Tasks that a seat will not run."""
    reason: Label
    """Why it refused them."""
    turn: TurnEnd
    holding: list[str]
    """Direct mail in the session's spool. The answer says which of it to drop unshown."""


class ReadRequest(TypedDict):
    """Ours: the messages to a person that they have read."""

    event_ids: list[str]


class SessionPath(TypedDict):
    """The part of a route's path that names a session."""

    session_id: SessionId


class RolePath(TypedDict):
    role: RoleName


class RoleRequest(TypedDict, total=False):
    session_id: Required[SessionId]
    role: Required[RoleName]
    soft: bool
    previous_session_id: Key


class Origin(TypedDict, total=False):
    """Who a request says that it comes from. The hub decides what to believe."""

    source: Source
    source_session: Key
    project: Project
    """Ours: where a person or a script is. A session's project is the one that it registered."""


class MessageRequest(Origin, total=False):
    message: Required[Text]
    payload: str
    in_reply_to: Key
    supersedes: Key
    urgency: Urgency
    expects_reply: ReplyWish
    expires_at: Milliseconds
    idempotency_key: Key


class SendRequest(MessageRequest, total=False):
    """Our hub takes any address for either target, or neither if `in_reply_to` is given."""

    target_session: Key
    to: list[Key]
    """Ours: several addresses, which may include `all`. The answer is then a `SentToSeveral`."""


class PublishRequest(MessageRequest, total=False):
    topic: Required[Text]
    dedupe_key: Key
    keep: bool


class ResolveRequest(Origin, total=False):
    """Ours."""

    address: Required[Key]


class ReplaySubject(TypedDict, total=False):
    subject: Required[Text]
    after: Sequence


class ReplayRequest(TypedDict, total=False):
    session_id: Required[SessionId]
    subjects: list[ReplaySubject]
    max_messages: int


class Interests(TypedDict):
    session_id: str
    machine_id: str
    dir: str
    topics: list[str]
    updated_at: Milliseconds
    last_seen: NotRequired[Milliseconds]


class DeliveryGrant(TypedDict, total=False):
    mode: Required[Literal["consumer", "core"]]
    reason: str
    subject: str
    stream_id: str
    gap: bool


class HubAdditions(TypedDict):
    version: int
    """1 has receipts and presence. 2 adds addresses, replies and cancelling."""


class Registered(Interests, total=False):
    delivery: DeliveryGrant
    warnings: list[str]
    # Ours from here on.
    hub: HubAdditions
    name: str
    """What others write to reach it: not the name that it asked for, if another has that."""
    member: str


class SessionRow(Interests, total=False):
    port: int
    title: str
    host: str
    self_subscribed: bool
    capabilities: list[str]
    roles: list[str]
    plugin: str
    plugin_version: str
    # Ours from here on.
    name: str
    project: str
    project_id: str
    branch: str
    program: str
    member: str
    pending: int
    activity: Activity | Literal["stopped"]
    wakeable: bool
    route: str
    note: str
    peers: str
    resumable: bool
    signed_off: bool
    """False for a stopped session that said no goodbye."""
    tasks: list[str]


class RoleHolder(TypedDict):
    role: str
    holder: str
    last_seen: Milliseconds
    title: str
    dir: str
    machine_id: str
    host: str
    capabilities: list[str]
    member: NotRequired[str]


class ReportAnswer(TypedDict, total=False):
    drop: list[str]
    """Of `holding`, what was cancelled or has gone to another session."""


class Sent(Envelope, total=False):
    """The stored envelope, and what is known of its recipient."""

    recipient: str
    """A session's id. For a name, that of its present or last holder."""
    duplicate: bool
    # Ours from here on.
    state: Literal["connected", "stopped"]
    kept_days: int
    outcome: Outcome
    note: str
    """Why the recipient cannot be woken."""
    program: str
    by_name: bool
    """Whether the next session of that name gets it, if this one does not."""


class SentToSeveral(TypedDict):
    sent: list[Sent]


class Published(Envelope, total=False):
    duplicate: bool
    holder: str
    recipients: int
    kept: bool
    kept_reason: str
    kept_until: Milliseconds


class Resolved(TypedDict, total=False):
    """Where an address leads."""

    inbox: Required[str]
    """Mail to the address has this in its `topic`, and mail from it in its `reply_to`."""
    address: Required[str]
    session: SessionRow
    """Absent for a person, and for a name whose last holder is forgotten."""


class Receipt(TypedDict):
    event_id: str
    recipient: str
    state: ReceiptState
    stored_at: Milliseconds
    settled_at: NotRequired[Milliseconds]
    reason: NotRequired[str]


class Replies(TypedDict):
    replies: list[Envelope]
    next_after: Sequence


class PendingMail(TypedDict):
    seq: Sequence
    inbox: str
    envelope: Envelope


class Cancelled(TypedDict):
    result: CancelResult
    """`maybe_seen`: withdrawn, but the session was killed while it had the message. `stopped`: a
    seat had begun the task, and has stopped it. After `too_late` the receipt is unchanged."""
    receipt: Receipt


class ReplayedMessage(TypedDict):
    seq: Sequence
    subject: str
    time: str
    data: str


class ReplayedSubject(TypedDict):
    subject: str
    next_after: Sequence
    more: bool
    messages: list[ReplayedMessage]
    refused: NotRequired[str]


class ReplayedStream(TypedDict):
    id: str
    created: str
    first_seq: Sequence
    last_seq: Sequence


class Replayed(TypedDict):
    stream: ReplayedStream
    subjects: list[ReplayedSubject]


class Damage(TypedDict):
    """Waiting mail that the store dropped in the last seven days."""

    recovered: int
    lost: int
    at: Milliseconds


class Health(TypedDict, total=False):
    status: Required[Literal["healthy", "degraded", "unhealthy"]]
    error: str
    idempotency_keys: bool
    # Ours from here on.
    hub: HubAdditions
    release: str
    damage: Damage
