"""What the page is sent. `static/records.d.ts` has the same records, and explains their fields."""

from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

from envoy_channel.protocol.approvals import Prompt
from envoy_channel.protocol.history import Kind, Party

if TYPE_CHECKING:
    from envoy_channel.hub.page.markup import Node


class ShownMessage(TypedDict):
    id: str
    position: int
    kind: Kind
    at: int
    sender: Party
    recipient: Party
    body: list["Node"]
    folded: bool
    length: int
    thread: str
    about: str
    state: NotRequired[str]
    urgency: NotRequired[str]


class MailPage(TypedDict):
    messages: list[ShownMessage]
    more: bool
    revision: int
    title: NotRequired[str]
    has_direct: NotRequired[bool]


class AskOption(TypedDict):
    value: str
    label: str
    description: str


class Outcome(TypedDict):
    kind: Literal["answered", "retracted", "resolved"]
    by: Party
    selected: list[str]
    text: str


class Reply(TypedDict):
    author: Party
    text: str


class ShownAsk(TypedDict):
    id: str
    rank: list[int]
    fits: bool
    issue_key: str
    issue_title: str | None
    author: Party
    at: int
    question: str
    options: list[AskOption]
    multiple: bool
    urgency: str
    edited_at: str | None
    waiting_on: str
    replies: list[Reply]
    outcome: Outcome | None


class AskPage(TypedDict):
    asks: list[ShownAsk]
    more: bool
    revision: int


class ShownSession(TypedDict):
    id: str
    address: str
    inboxes: list[str]
    name: str
    project: str
    branch: str
    host: str
    dir: str
    activity: str
    wakeable: bool
    note: str
    pending: int
    roles: list[str]
    tasks: list[str]


class SessionPage(TypedDict):
    sessions: list[ShownSession]
    hidden: int


class News(TypedDict):
    mail: int
    asks: int
    waiting_asks: int
    unread: int
    prompts: list[Prompt]
