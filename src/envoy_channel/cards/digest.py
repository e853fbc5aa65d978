"""One card that stands for a flood of topic events, or of one sender's direct mail."""

from collections.abc import Sequence
from typing import NamedTuple

from envoy_channel.cards import layout

BUDGET = 3000
"""Characters, however many messages there are."""
ROWS = 8


class Flood(NamedTuple):
    size: int
    topics: Sequence[tuple[str, int]]
    """The busiest topics, with their counts."""
    notable: Sequence[tuple[int, str, str]]
    """The spool row, sender and summary of the urgent messages and then the newest."""


def of_events(flood: Flood) -> str:
    for shown in range(ROWS, -1, -1):
        text = layout.card(
            {
                "notice": "digest",
                "events": flood.size,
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


def of_direct(flood: Flood) -> str:
    _, sender, _ = flood.notable[0]
    return layout.card(
        {
            "notice": "digest",
            "from": sender,
            "messages": flood.size,
            "newest": [{"item": row, "summary": summary} for row, _, summary in flood.notable],
            "detail": "This sender wrote too many messages to show each. envoy_read pages "
            "through them in order, or shows one by its item.",
        }
    )
