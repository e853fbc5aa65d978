"""What the page reads from the store."""

from typing import NamedTuple

from envoy_channel.hub.asks.api.inbox import open_asks
from envoy_channel.hub.asks.store import Tables
from envoy_channel.protocol.http import Json

RECENT = 100


class PageRecords(NamedTuple):
    asks: list[Json]
    open_count: int
    writings: list[Json]
    """The latest messages and comments."""
    issue: Json | None
    """The one that the page's address names."""


def read(store: Tables, issue_key: str | None) -> PageRecords:
    asks = open_asks(store, newest=RECENT)
    on_cards = {ask["id"] for ask in asks}
    where, values = ("WHERE issue_key = ?", [issue_key]) if issue_key else ("", [])
    writings = [
        writing
        for table in ("messages", "comments")
        for writing in store.records(
            f"SELECT doc FROM {table} {where} ORDER BY rowid DESC LIMIT ?", *values, RECENT
        )
        if writing.get("ask_id") not in on_cards
    ]
    return PageRecords(
        asks,
        store.value("SELECT count(*) FROM asks WHERE state = 'open'"),
        writings,
        store.find("issues", issue_key) if issue_key else None,
    )
