"""What a callback from Slack's Events API becomes. Payload keys are those of Legion's listener."""

from envoy_channel.hub.webhooks.events import Event, topic
from envoy_channel.hub.webhooks.payload import Payload
from envoy_channel.hub.webhooks.slack.messages import Message

OUTSIDER = "not a member of this workspace"
UNKNOWN_AUTHOR = "in a shared channel, from an unknown workspace"
MAX_FILES = 10

_KINDS = {"message": "message", "app_mention": "mention"}
# The other subtypes are edits, link previews, joins and the like.
_NEWS = ("", "bot_message", "file_share", "me_message", "thread_broadcast")


class Installation(Payload):
    """Where our app is installed. One for a whole organisation has no workspace."""

    team_id: str = ""
    enterprise_id: str = ""
    user_id: str = ""
    is_bot: bool = False


class Edit(Payload):
    user: str = ""


class MessageEvent(Message):
    type: str = ""
    subtype: str = ""
    channel: str = ""
    channel_type: str = ""
    edited: Edit = Edit()
    deleted_ts: str = ""
    # An edit or a deletion wraps the message that it is about.
    message: Message = Message()
    previous_message: Message = Message()


class Callback(Payload):
    """What Slack sends, to a webhook or over Socket Mode."""

    type: str = ""
    event_id: str = ""
    team_id: str = ""
    """In a channel that is shared by Slack Connect, this can be the other side's."""
    enterprise_id: str = ""
    is_ext_shared_channel: bool = False
    authorizations: tuple[Installation, ...] = ()
    event: MessageEvent = MessageEvent()

    @property
    def installation(self) -> Installation:
        return self.authorizations[0] if self.authorizations else Installation()

    @property
    def our_team(self) -> str:
        """The same for all of a channel's messages, whichever side wrote them."""
        organisation = self.installation.enterprise_id if self.is_ext_shared_channel else ""
        return self.installation.team_id or organisation or self.team_id

    @property
    def identity(self) -> str:
        """The same for each retry, and for the `message` and the `app_mention` of one new message.

        Those two have an `event_id` each, and a session that saw both would reply twice.
        """
        event = self.event
        if event.ts and event.subtype in _NEWS and not event.edited:
            return f"{self.our_team}:{event.channel}:{event.ts}"
        return self.event_id


def translate(callback: Callback) -> Event | None:
    """None for anything but a message or a mention."""
    event = callback.event
    kind = _KINDS.get(event.type)
    if kind is None:
        return None
    message = event.message or event.previous_message or event
    is_deleted = event.subtype == "message_deleted"
    text = "" if is_deleted else message.words()
    files = [] if is_deleted else [f"{file.name}|{file.filetype}" for file in message.files]
    author = message.user or message.username or message.bot_id
    # Waking a session with the reply that it has just posted would start a loop.
    is_own = any(each.is_bot and each.user_id == author for each in callback.authorizations)

    channel = ("slack", callback.our_team, event.channel)
    topics = [topic(*channel, kind)]
    if message.thread_ts:
        topics.insert(0, topic(*channel, "thread", message.thread_ts, kind))
    happened = event.subtype.replace("_", " ") or kind
    return Event(
        topics=topics,
        summary=f"slack {happened} in {event.channel} from {author}: {text}",
        payload={
            "kind": kind,
            "team_id": callback.our_team,
            "channel_id": event.channel,
            "event_type": event.type,
            "subtype": event.subtype,
            "channel_type": event.channel_type,
            "user_id": message.user,
            "bot_id": message.bot_id,
            "ts": message.ts,
            "thread_ts": message.thread_ts,
            "bot_name": message.username or message.bot_profile.name,
            "deleted_ts": event.deleted_ts,
            "file_count": str(len(files) or ""),
            "files": ",".join(files[:MAX_FILES]),
            "text": text,
        },
        outsider="" if is_own else _outsider_label(callback, message.author_home),
        quiet=is_own or event.subtype not in _NEWS,
    )


def _outsider_label(callback: Callback, author_home: str) -> str:
    if not callback.is_ext_shared_channel:
        return ""
    if not author_home:
        return UNKNOWN_AUTHOR
    organisation = callback.installation.enterprise_id
    ours = {callback.our_team, organisation}
    if organisation and callback.enterprise_id == organisation:
        ours.add(callback.team_id)  # Another workspace of our own organisation.
    return "" if author_home in ours else OUTSIDER
