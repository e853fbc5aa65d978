"""One card that stands for a flood of topic events."""

from collections.abc import Sequence
from typing import NamedTuple

from envoy_channel.cards import layout

BUDGET = 3000
"""Characters, however many events there are."""
ROWS = 8


class Flood(NamedTuple):
    rows: Sequence[int]
    """The spool rows that it covers."""
    topics: Sequence[tuple[str, int]]
    """The busiest topics, with their counts."""
    notable: Sequence[tuple[int, str, str]]
    """The row, sender and summary of the urgent events and then the newest."""


def digest(flood: Flood) -> str:
    for shown in range(ROWS, -1, -1):
        text = layout.card(
            {
                "notice": "digest",
                "events": len(flood.rows),
                "busiest": [{"topic": layout.head(t), "count": n} for t, n in flood.topics[:shown]],
                "notable": [
                    {"item": row, "from": sender, "summary": summary}
                    for row, sender, summary in flood.notable[:shown]
                ],
                "detail": "Too many topic events came to show each. envoy_read pages through "
                "them, or shows one by its item. envoy_unsubscribe stops a noisy topic.",
            }
        )
        if len(text) <= BUDGET:
            break
    return text
