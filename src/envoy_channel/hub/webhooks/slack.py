"""What a callback from Slack's Events API becomes. Payload keys are those of Legion's listener."""

from envoy_channel.hub.webhooks.events import Event, topic
from envoy_channel.hub.webhooks.fields import Fields

OUTSIDER = "not a member of this workspace"
MAX_FILES = 10

_KINDS = {"message": "message", "app_mention": "mention"}
# The other subtypes are edits, link previews, joins and the like.
_NEWS = ("", "bot_message", "file_share", "me_message", "thread_broadcast")


def identity(body: Fields) -> str:
    """The same for each retry, and for the `message` and the `app_mention` of one new message.

    Those two have an `event_id` each, and a session that saw both would reply twice.
    """
    event = body.at("event")
    if event.text("ts") and event.text("subtype") in _NEWS and not event.at("edited"):
        return ":".join((body.text("team_id"), event.text("channel"), event.text("ts")))
    return body.text("event_id")


def translate(body: Fields) -> Event | None:
    """None for anything but a message or a mention."""
    event = body.at("event")
    kind, subtype = _KINDS.get(event.text("type")), event.text("subtype")
    if kind is None:
        return None
    # An edit or a deletion wraps the message that it is about.
    message = event.at("message") or event.at("previous_message") or event
    team, channel, thread = body.text("team_id"), event.text("channel"), message.text("thread_ts")
    text = "" if subtype == "message_deleted" else _text(message)
    author = message.text("user") or message.text("username") or message.text("bot_id")
    files = [f"{file.text('name')}|{file.text('filetype')}" for file in message.rows("files")]
    topics = [topic("slack", team, channel, "thread", thread, kind)] if thread else []
    home = message.text("user_team") or message.text("team")
    # Waking a session with the reply that it has just posted would start a loop.
    own = [row.text("user_id") for row in body.rows("authorizations") if row.flag("is_bot")]
    return Event(
        topics=[*topics, topic("slack", team, channel, kind)],
        summary=f"slack {subtype.replace('_', ' ') or kind} in {channel} from {author}: {text}",
        payload={
            "kind": kind,
            "team_id": team,
            "channel_id": channel,
            **event.pick(event_type="type", subtype="subtype", channel_type="channel_type"),
            **message.pick(user_id="user", bot_id="bot_id", ts="ts", thread_ts="thread_ts"),
            "bot_name": message.text("username") or message.text("bot_profile.name"),
            "deleted_ts": event.text("deleted_ts"),
            "file_count": str(len(files) or ""),
            "files": ",".join(files[:MAX_FILES]),
            "text": text,
        },
        outsider=OUTSIDER if body.flag("is_ext_shared_channel") and home not in ("", team) else "",
        quiet=subtype not in _NEWS or author in own,
    )


def _text(message: Fields) -> str:
    """Alerts and other apps' posts often have their words in attachments only."""
    attached = (row.text("text") or row.text("fallback") for row in message.rows("attachments"))
    return message.text("text") or "\n".join(filter(None, attached))
