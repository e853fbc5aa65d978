"""A Slack message, and the words that a reader in Slack sees in it."""

import re
from collections.abc import Iterable

from envoy_channel.hub.webhooks.payload import Payload

_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">"}
_INLINE = ("rich_text_section", "rich_text_quote", "rich_text_preformatted")


class Block(Payload):
    """A Block Kit block, element or text object. They nest, and share these names."""

    type: str = ""
    text: "str | Block" = ""
    title: "str | Block" = ""
    label: "str | Block" = ""
    description: "str | Block" = ""
    alt_text: str = ""
    url: str = ""
    name: str = ""
    range: str = ""
    fallback: str = ""
    user_id: str = ""
    channel_id: str = ""
    usergroup_id: str = ""
    fields: "tuple[Block, ...]" = ()
    elements: "tuple[Block, ...]" = ()
    options: "tuple[Block, ...]" = ()
    rows: "tuple[tuple[Block | None, ...], ...]" = ()
    accessory: "Block | None" = None

    def words(self) -> str:
        if self.type in _INLINE:
            return "".join(element._inline() for element in self.elements)
        if self.type == "rich_text_list":
            return _lines(f"- {element.words()}" for element in self.elements)
        own = (self.title, self.label, self.text, self.description, self.alt_text, self.url)
        inner = (*self.fields, *self.elements, *self.options, self.accessory)
        table = (" | ".join(map(_words, row)) for row in self.rows)
        return _lines([*map(_words, (*own, *inner)), *table])

    def _inline(self) -> str:
        """A piece of rich text, which has no entities, in the markup of a message's `text`."""
        text = self.text if isinstance(self.text, str) else ""
        markup = {
            "link": f"<{self.url}|{text}>" if text else f"<{self.url}>",
            "user": f"<@{self.user_id}>",
            "channel": f"<#{self.channel_id}>",
            "usergroup": f"<!subteam^{self.usergroup_id}>",
            "broadcast": f"<!{self.range}>",
            "emoji": f":{self.name}:",
        }
        return markup.get(self.type, text or self.fallback)


class Field(Payload):
    title: str = ""
    value: str = ""


class Attachment(Payload):
    """Alerts and other apps' posts often have their words here only."""

    pretext: str = ""
    author_name: str = ""
    title: str = ""
    title_link: str = ""
    text: str = ""
    fields: tuple[Field, ...] = ()
    blocks: tuple[Block, ...] = ()
    footer: str = ""
    fallback: str = ""

    def words(self) -> str:
        heading = (self.pretext, self.author_name, self.title, self.title_link, self.text)
        fields = (f"{field.title}: {field.value}" for field in self.fields)
        parts: list[str | Block] = [*heading, *fields, *self.blocks, self.footer]
        return _lines(map(_words, parts)) or _words(self.fallback)


class File(Payload):
    name: str = ""
    filetype: str = ""
    user_team: str = ""


class Bot(Payload):
    name: str = ""
    team_id: str = ""


class Message(Payload):
    ts: str = ""
    thread_ts: str = ""
    user: str = ""
    username: str = ""
    bot_id: str = ""
    bot_profile: Bot = Bot()
    team: str = ""
    user_team: str = ""
    text: str = ""
    blocks: tuple[Block, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    files: tuple[File, ...] = ()

    @property
    def author_home(self) -> str:
        """The id of the author's workspace or Enterprise organisation, if the message says."""
        uploader = self.files[0].user_team if self.files else ""
        return self.user_team or self.team or self.bot_profile.team_id or uploader

    def words(self) -> str:
        text = _words(self.text)
        # What a person types comes twice, as text and as rich text.
        typed = all(block.type == "rich_text" for block in self.blocks)
        blocks = "" if text and typed and not self.bot_id else _lines(map(_words, self.blocks))
        if text in blocks:
            text = ""
        return _lines([text, blocks, *(attachment.words() for attachment in self.attachments)])


def _words(part: str | Block | None) -> str:
    if isinstance(part, Block):
        return part.words()
    return re.sub("&(?:amp|lt|gt);", lambda entity: _ENTITIES[entity[0]], part or "")


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))
