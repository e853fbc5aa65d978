"""What the page reads from the store."""

from typing import NamedTuple

from envoy_channel.hub.asks.api.inbox import open_asks
from envoy_channel.hub.asks.call import ApiCall
from envoy_channel.hub.asks.tables import COMMENTS, ISSUES, MESSAGES
from envoy_channel.protocol.http import Json

RECENT = 100


class PageRecords(NamedTuple):
    asks: list[Json]
    open_count: int
    writings: list[Json]
    """The latest messages and comments."""
    issue: Json | None
    """The one that the page's address names."""


def read(call: ApiCall, issue_key: str | None) -> PageRecords:
    asks = open_asks(call, newest=RECENT)
    on_cards = {ask["id"] for ask in asks}
    which = ("issue_key = ?", issue_key) if issue_key else ("1",)
    messages = call.select(MESSAGES, *which, order="rowid DESC", limit=RECENT)
    comments = call.select(COMMENTS, *which, order="rowid DESC", limit=RECENT)
    writings = [*messages, *(each for each in comments if each["ask_id"] not in on_cards)]
    issue = call.find(ISSUES, issue_key) if issue_key else None
    return PageRecords(
        [dict(ask) for ask in asks],
        call.tables.value("SELECT count(*) FROM asks WHERE state = 'open'"),
        [dict(writing) for writing in writings],
        dict(issue) if issue else None,
    )
