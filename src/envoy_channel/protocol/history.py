"""Our hub's history of mail, asks, answers and topic events: its records, and the calls."""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict
from urllib.parse import quote

from envoy_channel.protocol.envelope import SHORT_ID_LENGTH
from envoy_channel.protocol.http import Exchange
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.protocol.records import Count, Key, Milliseconds, Origin

Kind: TypeAlias = Literal["mail", "ask", "answer", "event"]
"""`answer` includes the replies under an ask. `event` is anything published on a topic."""
CONVERSATION: tuple[Kind, ...] = ("mail", "ask", "answer")
ANSWER_SECONDS = 10.0


class Party(TypedDict):
    """One end of an entry, as it was called at the time."""

    kind: Literal["session", "person", "script", "service", "topic"]
    name: str
    inbox: NotRequired[str]
    """An address that leads to it."""
    member: NotRequired[str]
    """Whose it is on a team. To anyone else, `name` starts with that."""


class Entry(TypedDict):
    event_id: str
    """For an ask, the ask's id."""
    position: int
    """Later entries have higher ones."""
    kind: Kind
    at: Milliseconds
    sender: Party
    recipient: Party
    text: str
    length: int
    """Of the whole text, which is more than `text` has if the request set a `text_limit`."""
    thread: str
    """The id of the entry that began the conversation."""
    state: NotRequired[str]
    """A receipt's state; for an ask `open`, `answered` or `resolved`. An event has none."""
    settled_at: NotRequired[Milliseconds]
    in_reply_to: NotRequired[str]
    urgency: NotRequired[str]
    issue_key: NotRequired[str]
    about: NotRequired[str]
    """The question that an answer is to."""


class HistoryRequest(Origin, total=False):
    """Every field narrows the search. The answer has the latest entries, unless `after` is set."""

    between: list[Key]
    """One address for all that it sent and was sent, or two for what they sent each other."""
    own: bool
    """Only the mail of `source_session` and its name, and only what its model may see by now."""
    kinds: list[Kind]
    """By default, all but events."""
    thread: Key
    """The id of any entry of the conversation."""
    topic: Key
    words: str
    """Each must be in the text, in some form. `word*` matches the start of one."""
    since: Milliseconds
    pending: bool
    before: Count
    after: Count
    """A position. The answer then has the earliest entries past it."""
    changed_after: Count
    """A `revision`: only entries that were added, or whose state changed, since."""
    limit: Count
    text_limit: Count
    wait: Count
    """Seconds to wait for an entry, if there is none."""


class HistoryPage(TypedDict):
    entries: list[Entry]
    """Oldest first."""
    more: bool
    """Whether the limit left some out."""
    revision: int
    complete: bool
    """False while the hub is still taking in what its stream holds, or cannot read it."""


def short_id(entry: Entry) -> str:
    """Enough of its id to find it by. Those of Dispatch's events all start alike."""
    event_id = entry["event_id"]
    return event_id if event_id.startswith("dispatch-") else event_id[:SHORT_ID_LENGTH]


def page(hub: HubApi, question: HistoryRequest) -> Exchange[HistoryPage]:
    timeout = question.get("wait", 0) + ANSWER_SECONDS
    return _if_kept(hub.call("POST", "/v1/history", question, timeout=timeout))


def entry(hub: HubApi, event_id: str) -> Exchange[Entry]:
    """One entry, whole. The start of its id will do."""
    path = f"/v1/history/{quote(event_id, safe='', errors='replace')}"
    return _if_kept(hub.call("GET", path, timeout=ANSWER_SECONDS))


def _if_kept(call: Exchange[Any]) -> Exchange[Any]:
    try:
        return (yield from call)
    except HubError as error:
        # Our hub's own 404 says which name or id it does not know.
        if error.status == 404 and error.body.get("error", "not found") == "not found":
            raise HubError("this listener keeps no history; our hub does", status=404) from error
        raise
