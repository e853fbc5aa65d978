"""Keyword search over issues, asks, comments and messages."""

import re
from collections.abc import Sequence
from typing import Any

from envoy_channel.hub.asks.events import answer_text
from envoy_channel.hub.asks.store import Tables
from envoy_channel.protocol.http import Json

_MOST_TERMS = 12
_COMMON = frozenset(
    """about after all and any are been before but can could did does for from had has have how
    into its may not now our out shall should that the their them then there these they this use
    want was were what when where which who why will with would you your""".split()  # noqa: SIM905
)


def add(store: Tables, kind: str, record: Json) -> None:
    """Make `record` findable by its present text."""
    name, issue_key = (
        (record["key"], record["key"]) if kind == "issue" else (record["id"], record["issue_key"])
    )
    project = issue_key.partition("-")[0]
    store.run(
        "INSERT OR IGNORE INTO searchable VALUES (NULL, ?, ?, ?, ?)", name, kind, issue_key, project
    )
    store.run(
        "INSERT OR REPLACE INTO words (rowid, text) SELECT number, ? FROM searchable WHERE id = ?",
        _text(kind, record),
        name,
    )


def _text(kind: str, record: Json) -> str:
    if kind != "ask":
        return str(record["title" if kind == "issue" else "body"])
    if record["answer"]:
        return f"{record['question']} {answer_text(record['answer'])}"
    return " ".join([record["question"], *(option["label"] for option in record["options"])])


def expression(query: str) -> str | None:
    """A person's query in FTS5's language, where only quotes, `-word` and `OR` mean anything."""
    groups: list[list[str]] = [[]]
    unwanted: list[str] = []
    for minus, phrase, word in re.findall(r'(-?)(?:"([^"]*)"|([^\s"]+))', query):
        if word == "OR" and not minus:
            groups.append([])
        elif words := _words(phrase or word):
            (unwanted if minus else groups[-1]).append(f'"{" ".join(words)}"')
    wanted = " OR ".join(f"({' AND '.join(group)})" for group in groups if group)
    if wanted and unwanted:
        return f"({wanted}) NOT ({' OR '.join(unwanted)})"
    return wanted or None


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def terms(text: str) -> list[str]:
    """The words of `text` that say what it is about, each once."""
    words = dict.fromkeys(_words(text.lower()))
    return [word for word in words if word not in _COMMON and (len(word) > 2 or word.isdigit())]


def _matches(match: str, project: str | None, kind: str | None) -> tuple[str, list[Any]]:
    # CROSS JOIN makes SQLite start from the word index and not from every row.
    return (
        "FROM words CROSS JOIN searchable ON number = words.rowid WHERE words MATCH ? "
        "AND project = coalesce(?, project) AND kind = coalesce(?, kind)",
        [match, project, kind],
    )


def count(store: Tables, match: str, project: str | None) -> int:
    source, values = _matches(match, project, None)
    return int(store.value(f"SELECT count(*) {source}", *values))


def find(
    store: Tables,
    match: str,
    project: str | None,
    limit: int,
    offset: int = 0,
    kind: str | None = None,
) -> list[Json]:
    """The best hits first, and the newest among equals."""
    source, values = _matches(match, project, kind)
    best = store.run(
        f"SELECT number, bm25(words) AS score {source} "
        "ORDER BY score, number DESC LIMIT ? OFFSET ?",
        *values,
        limit,
        offset,
    )
    return [_hit(store, match, number, -score) for number, score in best.fetchall()]


def _hit(store: Tables, match: str, number: int, rank: float) -> Json:
    ((name, kind, key, title, status),) = store.run(
        "SELECT id, kind, key, title, status FROM searchable JOIN issues ON key = issue_key "
        "WHERE searchable.number = ?",
        number,
    )
    hit = {
        "kind": kind,
        "id": name,
        "owner": {"kind": "issue", "key": key, "title": title, "status": status},
        "snippet": store.value(
            "SELECT snippet(words, 0, '', '', '…', 32) FROM words "
            "WHERE words MATCH ? AND rowid = ?",
            match,
            number,
        ),
        "href": f"/issues/{key}" + ("" if kind == "issue" else f"/{kind}s/{name}"),
        "rank": rank,
    }
    if kind == "ask" and (ask := store.find("asks", name)):
        hit["ask"] = {key: ask[key] for key in ("state", "answer", "resolution") if ask.get(key)}
    return hit


def alike(store: Tables, wanted: Sequence[str], project: str) -> list[Json]:
    """The issues of `project` whose titles have every one of the terms."""
    match = " AND ".join(f'"{term}"' for term in wanted)
    return find(store, match, project, 20, kind="issue") if wanted else []


def suggestions(store: Tables, text: str, project: str, exclude_issue: str | None = None) -> Json:
    """Up to three things on the subject of `text`, so that an agent sees what was settled."""
    wanted = terms(text)[:_MOST_TERMS]
    match = " OR ".join(f'"{term}"' for term in wanted)
    # A single word in common is chance, unless the text has no other.
    hits = [
        hit
        for hit in (find(store, match, project, 8) if wanted else [])
        if len(_stems(wanted) & _stems(terms(hit["snippet"]))) >= min(2, len(wanted))
    ]
    related = [hit for hit in hits if hit["owner"]["key"] != exclude_issue][:3]
    return {
        "related": related,
        "outcome": "found" if related else "none",
        "search": "keywords_only",
        "search_query": " ".join(wanted),
    }


def _stems(words: Sequence[str]) -> set[str]:
    return {word.removesuffix("s")[:5] for word in words}
