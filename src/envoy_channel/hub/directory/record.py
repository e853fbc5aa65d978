"""What the hub knows about one session, and what a registration makes of it."""

from dataclasses import dataclass, field, replace

from envoy_channel.hub.http import fields
from envoy_channel.hub.limits import TOPICS
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json

ACTIVITIES = ("idle", "busy", "dialog", "suspended")
MODES = ("aside", "btw", "steer")
_GITHUB = "notifications.github."
_GITHUB_KINDS = ("pr", "issue", "push", "workflow", "comment", "mention", "*", ">")


@dataclass(frozen=True, kw_only=True)
class SessionRecord:
    id: str
    member: str = ""
    dir: str = ""
    title: str = ""
    host: str = ""
    machine_id: str = ""
    plugin: str = ""
    plugin_version: str = ""
    capabilities: list[str] = field(default_factory=list)
    instance: str = ""
    self_subscribed: bool = False
    presence: Json = field(default_factory=dict)
    has_interests: bool = True
    follows: dict[str, int] = field(default_factory=dict)
    """Each topic, with the sequence in `stream_id` after which it counts."""
    stream_id: str = ""
    registered: bool = False
    last_seen: int = 0
    updated_at: int = 0
    relayed: bool = False
    ever_relayed: bool = False
    epoch: str = ""
    holds: str = ""
    """The fingerprint of the direct mail in its spool when `epoch` began; empty if it gave none."""
    hub: str = ""
    successor: str = ""
    """The session that `/clear` made of this one."""
    cleared_at: int = 0
    """The sequence after which followed topics are the successor's own."""

    @classmethod
    def read(cls, stored: Json) -> "SessionRecord":
        return cls(**{name: stored[name] for name in cls.__dataclass_fields__ if name in stored})

    def write(self) -> Json:
        return vars(self)

    def in_stream(self, stream_id: str) -> "SessionRecord":
        """A stream that was made anew holds only what came after the follows."""
        if stream_id == self.stream_id:
            return self
        follows = dict.fromkeys(self.follows, 0)
        return replace(self, stream_id=stream_id, follows=follows, cleared_at=0)


class RegistrationRequest:
    """A checked body of `POST /v1/interests/subscribe`."""

    def __init__(self, body: Json) -> None:
        self.id = fields.session_id(body)
        if fields.optional(body, "port", 0) > 0:
            raise fields.bad("port", "must be 0: sessions receive over NATS")
        delivery: Json = fields.optional(body, "delivery", {})
        resume: Json = fields.optional(delivery, "resume", {})
        self.resume_stream = fields.short(resume, "stream_id")
        self.resume_seq = fields.optional(resume, "seq", 0)
        self.previous = fields.short(body, "previous_session_id")
        self.core_reason = None
        if not fields.optional(delivery, "consumer", False):
            self.core_reason = "not_requested"
        elif "." in self.id or "/" in self.id:
            self.core_reason = "invalid_session_id"
        self.warnings: list[str] = []
        topics = fields.strings(body, "topics")
        _check_count(len(topics) - 1)
        self.topics = [topic for topic in map(str.strip, topics) if self._accepts(topic)]
        capabilities = fields.strings(body, "capabilities")
        self.entry = SessionRecord(
            id=self.id,
            dir=fields.label(body, "dir"),
            title=fields.label(body, "title"),
            host=fields.label(body, "host"),
            plugin=fields.label(body, "plugin"),
            plugin_version=fields.label(body, "plugin_version"),
            capabilities=[mode for mode in dict.fromkeys(capabilities) if mode in MODES],
            instance=fields.short(body, "client_instance_id"),
            self_subscribed=fields.optional(body, "self_subscribed", False),
            presence=read_presence(body),
            relayed=self.core_reason is None,
            epoch=fields.short(delivery, "epoch"),
            holds=fields.short(delivery, "holds"),
        )
        if not (self.entry.epoch.isascii() and self.entry.epoch.isprintable()):
            raise fields.bad("epoch", "can hold only printable ASCII")  # It goes into a header.

    def start(self, old: SessionRecord, last_seq: int) -> int | None:
        """Where `resume` starts the session. It never moves one that has been relayed before."""
        if old.ever_relayed or not self.entry.relayed or not self.resume_stream:
            return None
        if self.resume_stream != old.stream_id or self.resume_seq > last_seq:
            return 0
        return self.resume_seq if self.resume_seq > 0 else None

    def apply(
        self, old: SessionRecord, *, last_seq: int, now: int, hub: str, machine: str
    ) -> SessionRecord:
        """Topics are merged and the entry is replaced whole."""
        follows = dict.fromkeys(self.topics, last_seq) | old.follows
        _check_count(len(follows))
        if (start := self.start(old, last_seq)) is not None:
            follows = {topic: min(since, start) for topic, since in follows.items()}
        if self.entry.self_subscribed or self.entry.relayed:
            old = replace(
                self.entry,
                stream_id=old.stream_id,
                registered=True,
                last_seen=now,
                ever_relayed=old.ever_relayed or self.entry.relayed,
                hub=hub,
            )
        return replace(
            old,
            dir=self.entry.dir,
            machine_id=machine,
            follows=follows,
            has_interests=True,
            updated_at=now,
        )

    def _accepts(self, topic: str) -> bool:
        if not topic or topic == subjects.inbox(self.id):
            return False
        fields.topic(topic, "topics", pattern=True)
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


def read_presence(body: Json) -> Json:
    given: Json = fields.optional(body, "presence", {})
    checked = {
        "activity": fields.choice(given, "activity", ACTIVITIES),
        "wakeable": fields.optional(given, "wakeable", False),
        "resumable": fields.optional(given, "resumable", True),
        "route": fields.label(given, "route"),
        "note": fields.label(given, "note"),
        "held": min(max(fields.optional(given, "held", 0), 0), 10**9),
        "cut": min(max(fields.optional(given, "cut", 0), 0), 10**9),
    }
    return {name: value for name, value in checked.items() if given.get(name) not in (None, "")}


def _check_count(topics: int) -> None:
    if topics > TOPICS:
        problem = f"can be at most {TOPICS} for one session; unfollow some, or use a wildcard"
        raise fields.bad("topics", problem, 413)
