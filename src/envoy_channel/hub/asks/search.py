"""Keyword search over issues, asks, comments and messages."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from envoy_channel.hub.asks.call import ApiCall
from envoy_channel.hub.asks.records import Ask
from envoy_channel.hub.asks.tables import ASKS
from envoy_channel.protocol.dispatch_records import AskOutcome, Hit, RelatedCheck

Kind = Literal["issue", "ask", "comment", "message"]

_MOST_TERMS = 12
_NEWEST_FOR_A_TERM = 100
_COMMON = frozenset(
    """about after all and any are been before but can could did does for from had has have how
    into its may not now our out shall should that the their them then there these they this use
    want was were what when where which who why will with would you your""".split()  # noqa: SIM905
)
# CROSS JOIN makes SQLite start from the word index and not from every row.
_MATCHES = (
    "FROM words CROSS JOIN searchable ON number = words.rowid WHERE words MATCH ? "
    "AND member IN ('', ?) AND project = coalesce(?, project) AND kind = coalesce(?, kind)"
)


def add(call: ApiCall, kind: Kind, name: str, issue_key: str, text: str, member: str = "") -> None:
    """Make the record with the id or key `name` findable by its present text."""
    project = issue_key.partition("-")[0]
    call.tables.run(
        "INSERT OR IGNORE INTO searchable VALUES (NULL, ?, ?, ?, ?, ?)",
        *(name, kind, issue_key, project, member),
    )
    call.tables.run(
        "INSERT OR REPLACE INTO words (rowid, text) SELECT number, ? FROM searchable WHERE id = ?",
        text,
        name,
    )


def expression(query: str) -> str | None:
    """A person's query in FTS5's language, where only quotes, `-word` and `OR` mean anything."""
    groups: list[list[str]] = [[]]
    unwanted: list[str] = []
    for minus, phrase, word in re.findall(r'(-?)(?:"([^"]*)"|([^\s"]+))', query):
        words = _words(phrase or word)
        if word == "OR" and not minus:
            groups.append([])
        elif words:
            (unwanted if minus else groups[-1]).append(f'"{" ".join(words)}"')
    wanted = " OR ".join(f"({' AND '.join(group)})" for group in groups if group)
    if wanted and unwanted:
        return f"({wanted}) NOT ({' OR '.join(unwanted)})"
    return wanted or None


def terms(text: str) -> list[str]:
    """The words of `text` that say what it is about, each once."""
    words = dict.fromkeys(_words(text.lower()))
    return [word for word in words if word not in _COMMON and (len(word) > 2 or word.isdigit())]


def count(call: ApiCall, match: str, project: str | None) -> int:
    return int(call.tables.value(f"SELECT count(*) {_MATCHES}", match, call.member, project, None))


def find(
    call: ApiCall,
    match: str,
    project: str | None,
    limit: int,
    offset: int = 0,
    kind: Kind | None = None,
) -> list[Hit]:
    """The best hits first, and the newest among equals."""
    best = call.tables.run(
        f"SELECT number, -bm25(words) AS score {_MATCHES} "
        "ORDER BY score DESC, number DESC LIMIT ? OFFSET ?",
        *(match, call.member, project, kind, limit, offset),
    )
    return list(_hits(call, match, best.fetchall()))


def issues_with_all(call: ApiCall, wanted: Sequence[str], project: str) -> list[Hit]:
    """The issues of `project` whose titles have every one of the terms."""
    match = " AND ".join(f'"{term}"' for term in wanted)
    return find(call, match, project, 20, kind="issue") if wanted else []


def suggestions(
    call: ApiCall, text: str, project: str, exclude_issue: str | None = None
) -> RelatedCheck:
    """Up to three things on the subject of `text`, so that an agent sees what was settled."""
    wanted = terms(text)[:_MOST_TERMS]
    match = " OR ".join(f'"{term}"' for term in wanted)
    # A single word in common is chance, unless the text has no other.
    alike = (
        hit
        for hit in _hits(call, match, _most_alike(call, wanted, project))
        if len(_stems(wanted) & _stems(terms(hit["snippet"]))) >= min(2, len(wanted))
        and hit["owner"].get("key") != exclude_issue
    )
    related = list(itertools.islice(alike, 3))
    return {
        "related": related,
        "outcome": "found" if related else "none",
        "search": "keywords_only",
        "search_query": " ".join(wanted),
    }


def _most_alike(call: ApiCall, wanted: Sequence[str], project: str) -> list[tuple[int, float]]:
    """The rows that share the most and the rarest terms, with their scores.

    Every ask pays for this, and SQLite's own ranking reads all that matches. Taking only the newest
    rows of each term bounds the cost, and a rare term still reaches old ones.
    """
    scores: dict[int, float] = defaultdict(float)
    for term in wanted:
        numbers = call.tables.column(
            f"SELECT number {_MATCHES} ORDER BY words.rowid DESC LIMIT ?",
            *(f'"{term}"', call.member, project, None, _NEWEST_FOR_A_TERM),
        )
        for number in numbers:
            scores[number] += 1 + 1 / len(numbers)
    return sorted(scores.items(), key=lambda row: (row[1], row[0]), reverse=True)[:8]


def _hits(call: ApiCall, match: str, ranked: Sequence[tuple[int, float]]) -> Iterator[Hit]:
    return filter(None, (_hit(call, match, number, rank) for number, rank in ranked))


def _hit(call: ApiCall, match: str, number: int, rank: float) -> Hit | None:
    row = call.tables.run(
        "SELECT id, kind, key, title, status FROM searchable JOIN issues ON key = issue_key "
        "WHERE searchable.number = ?",
        number,
    ).fetchone()
    if row is None:
        return None
    name, kind, key, title, status = row
    hit: Hit = {
        "kind": kind,
        "id": name,
        "owner": {"kind": "issue", "key": key, "title": title, "status": status},
        "snippet": _excerpt(call, match, number),
        "href": f"/issues/{key}" + ("" if kind == "issue" else f"/{kind}s/{name}"),
        "rank": rank,
    }
    if kind == "ask":
        ask = call.find(ASKS, name)
        if ask is None:
            return None
        hit["ask"] = _outcome(ask)
    return hit


def _excerpt(call: ApiCall, match: str, number: int) -> str:
    """Made from a copy of the one row: in `words`, the cost grows with all else that matches."""
    copy = "REPLACE INTO excerpted (rowid, text) SELECT 1, text FROM words WHERE rowid = ?"
    call.tables.run(copy, number)
    sql = "SELECT snippet(excerpted, 0, '', '', '…', 32) FROM excerpted WHERE excerpted MATCH ?"
    return str(call.tables.value(sql, match))


def _outcome(ask: Ask) -> AskOutcome:
    outcome = AskOutcome(state=ask["state"])
    if ask["answer"]:
        outcome["answer"] = ask["answer"]
    if "resolution" in ask:
        outcome["resolution"] = ask["resolution"]
    return outcome


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def _stems(words: Sequence[str]) -> set[str]:
    return {word.removesuffix("s")[:5] for word in words}
