"""What the hub knows about one session, and what a registration makes of it. No I/O."""

from dataclasses import dataclass, field, replace

from envoy_channel.hub.directory import names
from envoy_channel.hub.limits import TOPICS
from envoy_channel.hub.refusals import bad_field, check_topic
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.records import PresenceReport, RegisterRequest

MODES = ("aside", "btw", "steer")
_GITHUB = "notifications.github."
_GITHUB_KINDS = ("pr", "issue", "push", "branch", "workflow", "comment", "mention", "*", ">")


@dataclass(frozen=True, kw_only=True)
class SessionRecord:
    id: str
    member: str = ""
    """Whose it is on a team's hub. Its first registration decides."""

    # What it says about itself. Each registration replaces all of this.
    dir: str = ""
    title: str = ""
    name: str = ""
    """The name that a person gave it. It has that name only while no other session does."""
    host_name: str = ""
    project_id: str = ""
    project_name: str = ""
    clone: str = ""
    branch: str = ""
    program: str = ""
    host: str = ""
    plugin: str = ""
    plugin_version: str = ""
    capabilities: list[str] = field(default_factory=list)
    withdraws: bool = False
    instance: str = ""
    self_subscribed: bool = False
    presence: PresenceReport = field(default_factory=PresenceReport)
    relayed: bool = False
    epoch: str = ""
    holds: str = ""
    """The fingerprint of the direct mail in its spool when `epoch` began; empty if it gave none."""

    # What the hub keeps for it.
    name_inbox: str = ""
    """That of `name`. Only a relay can bring it that mail, so without one this is empty."""
    alias: str = ""
    """A name that stays with this conversation."""
    machine_id: str = ""
    has_interests: bool = True
    follows: dict[str, int] = field(default_factory=dict)
    """Each topic, with the sequence in `stream_id` after which it counts."""
    followed_at: int = 0
    """When the newest of them began. In a cluster, a new leader's sequences may be lower."""
    stream_id: str = ""
    lost_from: int = 0
    """Topic events from this sequence on may be gone from its spool, and are to be sent again."""
    registered: bool = False
    """True until it says goodbye, so also for a session that was killed."""
    last_seen: int = 0
    updated_at: int = 0
    ever_relayed: bool = False
    hub: str = ""
    """The hub that relays to it, while that one is at work."""
    successor: str = ""
    """The session that `/clear` made of this one."""
    cleared_at: int = 0
    """The sequence after which followed topics are the successor's own."""

    @classmethod
    def read(cls, stored: Json) -> "SessionRecord":
        return cls(**{name: stored[name] for name in cls.__dataclass_fields__ if name in stored})

    def write(self) -> Json:
        return vars(self)

    @property
    def viewpoint(self) -> names.Viewpoint:
        return names.Viewpoint(self.member, self.project_id)

    @property
    def list_bytes(self) -> int:
        """The size of the parts that have no small limit of their own."""
        lists = (self.follows, self.presence.get("tasks", ()), self.presence.get("promised", ()))
        return sum(len(text) + 8 for texts in lists for text in texts)

    def in_stream(self, stream_id: str) -> "SessionRecord":
        """A stream that was made anew holds only what came after the follows."""
        if stream_id == self.stream_id:
            return self
        follows = dict.fromkeys(self.follows, 0)
        return replace(self, stream_id=stream_id, follows=follows, cleared_at=0, lost_from=0)


class CheckedRegistration:
    """One registration that the hub accepts, and its effect on the session's record."""

    def __init__(self, request: RegisterRequest) -> None:
        if request.get("port", 0) > 0:
            raise bad_field("port", "must be 0: sessions receive over NATS")
        delivery = request.get("delivery", {})
        epoch = delivery.get("epoch", "")
        if not (epoch.isascii() and epoch.isprintable()):  # It goes into a header.
            raise bad_field("epoch", "can hold only printable ASCII")
        self.id = request["session_id"]
        self.previous = request.get("previous_session_id", "")
        self.core_reason = ""
        """Why it gets no relay, and has to listen for itself."""
        if not delivery.get("consumer"):
            self.core_reason = "not_requested"
        elif "." in self.id or "/" in self.id:
            self.core_reason = "invalid_session_id"
        self.warnings: list[str] = []
        topics = request.get("topics", [])
        _check_count(len(topics) - 1)
        self.topics = [topic for topic in map(str.strip, topics) if self._accepts(topic)]
        self._resume = delivery.get("resume", {})
        self._lost_from = delivery.get("lost_from", 0)
        project = request.get("project", {"id": "", "name": ""})
        self.former_project_id = project.get("former_id", "")
        capabilities = dict.fromkeys(request.get("capabilities", []))
        self.entry = SessionRecord(
            id=self.id,
            dir=request.get("dir", ""),
            title=request.get("title", ""),
            name=names.usable(request.get("name", "")),
            host_name=names.usable(request.get("host_name", "")),
            project_id=project["id"],
            project_name=names.tidy(project["name"]),
            clone=request.get("clone", ""),
            branch=request.get("branch", ""),
            program=names.tidy(request.get("program", "")),
            host=request.get("host", ""),
            plugin=request.get("plugin", ""),
            plugin_version=request.get("plugin_version", ""),
            capabilities=[mode for mode in capabilities if mode in MODES],
            withdraws=request.get("withdraws", False),
            instance=request.get("client_instance_id", ""),
            self_subscribed=request.get("self_subscribed", False),
            presence=request.get("presence", {}),
            relayed=not self.core_reason,
            epoch=epoch,
            holds=delivery.get("holds", ""),
        )

    def start(self, old: SessionRecord, last_seq: int) -> int | None:
        """Where `resume` starts the session. It never moves one that has been relayed before."""
        stream_id = self._resume.get("stream_id")
        seq = self._resume.get("seq", 0)
        if old.ever_relayed or not self.entry.relayed or not stream_id:
            return None
        if stream_id != old.stream_id or seq > last_seq:
            return 0
        return seq if seq > 0 else None

    def apply(self, old: SessionRecord, *, last_seq: int, now: int) -> SessionRecord:
        """Topics are merged and the entry is replaced whole."""
        follows = dict.fromkeys(self.topics, last_seq) | old.follows
        _check_count(len(follows))
        followed_at = now if len(follows) > len(old.follows) else old.followed_at
        start = self.start(old, last_seq)
        if start is not None:
            follows = {topic: min(since, start) for topic, since in follows.items()}
        if self.entry.self_subscribed or self.entry.relayed:
            old = replace(
                self.entry,
                member=old.member,
                hub=old.hub,
                stream_id=old.stream_id,
                lost_from=self._first_lost(old),
                registered=True,
                last_seen=now,
                ever_relayed=old.ever_relayed or self.entry.relayed,
            )
        return replace(
            old,
            dir=self.entry.dir,
            follows=follows,
            followed_at=followed_at,
            has_interests=True,
            updated_at=now,
        )

    def _first_lost(self, old: SessionRecord) -> int:
        """A session that was last known to hold topic events, and now holds none, may have lost
        them. If it read them instead, it knows the second copies for repeats."""
        marks = [old.lost_from, self._lost_from]
        if old.epoch != self.entry.epoch and not self.entry.presence.get("events_from"):
            marks.append(old.presence.get("events_from", 0))
        return min(filter(None, marks), default=0)

    def _accepts(self, topic: str) -> bool:
        if not topic or topic == subjects.inbox(self.id):
            return False
        check_topic(topic, "topics", pattern=True)
        if subjects.is_private(topic, self.id):
            self.warnings.append(f"{topic} was left out: it would reach other sessions' mail")
            return False
        kind = topic.split(".")[4:5]
        if topic.startswith(_GITHUB) and kind and kind[0] not in _GITHUB_KINDS:
            self.warnings.append(
                f"{topic} matches no GitHub event: after the owner and the repository (with _ for "
                f"a dot in either) comes one of {', '.join(_GITHUB_KINDS[:-2])}"
            )
        return not subjects.is_role(topic)  # A role is claimed, not followed.


def _check_count(topics: int) -> None:
    if topics > TOPICS:
        problem = f"can be at most {TOPICS} for one session; unfollow some, or use a wildcard"
        raise bad_field("topics", problem, 413)
