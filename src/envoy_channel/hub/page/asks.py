"""Asks as the page lists them: filtered, the most urgent first, and a page at a time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from envoy_channel.hub.asks import rules
from envoy_channel.hub.asks.call import ApiCall
from envoy_channel.hub.asks.inputs import Fields
from envoy_channel.hub.asks.records import Ask, Comment, epoch_ms
from envoy_channel.hub.asks.tables import ASKS, COMMENTS
from envoy_channel.hub.history.search import all_of
from envoy_channel.hub.page.messages import author_of, shown_party
from envoy_channel.hub.page.records import AskPage, Outcome, ShownAsk
from envoy_channel.protocol.asks import DEFAULT_ISSUE
from envoy_channel.protocol.dispatch_records import Actor
from envoy_channel.protocol.history import Party
from envoy_channel.util import jsontext
from envoy_channel.util.text import printable

PAGE = 20

Number = Annotated[int, Field(gt=-(2**62), lt=2**62)]

_IN_LIST = "IN (SELECT value FROM json_each(?))"
_URGENCY = """CASE iif(json_valid(asks.doc), json_extract(asks.doc, '$.urgency'), '')
    WHEN 'blocking' THEN 0 WHEN 'high' THEN 1 ELSE 2 END"""
_OPEN_RANK = f"{_URGENCY}, coalesce(priority, 100), asks.rowid"
_CLOSED_RANK = "0, 0, -asks.rowid"


class AsksRequest(Fields):
    state: Literal["open", "urgent", "answered", "resolved"] = "open"
    words: str = Field("", max_length=400)
    issue: str = ""
    # At most one of these three.
    after: list[Number] | None = Field(None, min_length=3, max_length=3)
    """The rank of the last ask of the page before."""
    changed_after: Number | None = None
    ids: list[str] | None = Field(None, max_length=1000)


class _Row(NamedTuple):
    ask_id: str
    issue_title: str | None
    fits: bool
    rank: list[int]


def revision(call: ApiCall) -> int:
    """Every write is an event, so the latest event's id tells whether anything has changed."""
    return call.tables.value("SELECT max(id) FROM events") or 0


def count_waiting(call: ApiCall) -> int:
    """Open asks, but for those where the person has asked back."""
    turn = "SELECT iif(json_valid(doc), json_extract(doc, '$.turn'), NULL) FROM comments "
    turn += "WHERE ask_id = asks.id ORDER BY rowid DESC LIMIT 1"
    sql = "SELECT count(*) FROM asks WHERE state = 'open' AND member IN ('', ?) "
    return int(call.tables.value(f"{sql} AND ({turn}) IS NOT 'agent'", call.member))


def page(call: ApiCall, request: AsksRequest) -> AskPage:
    rank = _OPEN_RANK if request.state in ("open", "urgent") else _CLOSED_RANK
    fits, fits_values = _filters(call, request)
    limit = -1
    values: Sequence[object]
    if request.ids is not None:
        where, values = f"asks.id {_IN_LIST}", [jsontext.compact(request.ids)]
    elif request.changed_after is not None:
        where, values = f"asks.id {_IN_LIST}", [_changed(call, request.changed_after)]
    else:
        where = f"{fits} AND ({rank}) > (?, ?, ?)"
        values = [*fits_values, *(request.after or [-1, 0, 0])]
        limit = PAGE + 1
    found = call.tables.run(
        f"SELECT asks.id, title, {fits}, {rank} FROM asks LEFT JOIN issues ON key = issue_key "
        f"WHERE {where} AND member IN ('', ?) ORDER BY 4, 5, 6 LIMIT ?",
        *(*fits_values, *values, call.member, limit),
    )
    rows = [_Row(ask_id, title, bool(fitting), place) for ask_id, title, fitting, *place in found]
    more = len(rows) == limit
    return {
        "asks": _cards(call, rows[:-1] if more else rows),
        "more": more,
        "revision": revision(call),
    }


def _filters(call: ApiCall, request: AsksRequest) -> tuple[str, list[object]]:
    conditions = ["state = ?"]
    values: list[object] = ["open" if request.state == "urgent" else request.state]
    if request.state == "urgent":
        conditions.append(f"{_URGENCY} < 2")
    if request.issue:
        conditions.append("issue_key = ?")
        values.append(request.issue)
    if words := all_of(request.words):
        typed = request.words.strip().casefold()
        askers = [
            session_id
            for current, row in call.sessions.items()
            if typed in (row.get("name") or row.get("title", "")).casefold()
            for session_id in call.roster.line(current)
        ]
        found = "SELECT id FROM searchable JOIN words ON words.rowid = number WHERE words MATCH ?"
        conditions.append(f"(asks.id IN ({found}) OR author {_IN_LIST})")
        values += [words, jsontext.compact(askers)]
    return f"({' AND '.join(conditions)})", values


def _changed(call: ApiCall, after: int) -> str:
    """The ids of the asks that later events are about, or that got a reply."""
    sql = "SELECT coalesce(ask_id, about) FROM events LEFT JOIN comments ON comments.id = about "
    return jsontext.compact(call.tables.column(f"{sql} WHERE events.id > ?", after))


def _cards(call: ApiCall, rows: list[_Row]) -> list[ShownAsk]:
    ids = jsontext.compact([row.ask_id for row in rows])
    asks = {ask["id"]: ask for ask in call.select(ASKS, f"id {_IN_LIST}", ids)}
    replies = defaultdict(list)
    for reply in call.select(COMMENTS, f"ask_id {_IN_LIST}", ids):
        replies[reply["ask_id"]].append(reply)
    return [
        _card(call, row, asks[row.ask_id], replies[row.ask_id])
        for row in rows
        if row.ask_id in asks
    ]


def _card(call: ApiCall, row: _Row, ask: Ask, replies: list[Comment]) -> ShownAsk:
    title = printable(row.issue_title or "?")
    return {
        "id": ask["id"],
        "rank": row.rank,
        "fits": row.fits,
        "issue_key": ask["issue_key"],
        "issue_title": None if ask["issue_key"] == DEFAULT_ISSUE else title,
        "author": _who(call, ask["author"]),
        "at": epoch_ms(ask["created_at"]),
        "question": printable(ask["question"]),
        "options": [
            {
                "value": option["label"],
                "label": printable(option["label"]),
                "description": printable(option.get("description", "")),
            }
            for option in ask["options"]
        ],
        "multiple": ask["multiple"],
        "urgency": ask["urgency"],
        "edited_at": ask["edited_at"],
        "waiting_on": rules.waiting_on(replies),
        "replies": [
            {"author": _who(call, reply["author"]), "text": printable(reply["body"])}
            for reply in replies
        ],
        "outcome": _outcome(call, ask),
    }


def _outcome(call: ApiCall, ask: Ask) -> Outcome | None:
    if answer := ask["answer"]:
        by = _who(call, {"kind": "user", "id": answer["user"]})
        text = printable(answer["text"] or "")
        return {"kind": "answered", "by": by, "selected": answer["selected"], "text": text}
    if ask["state"] == "resolved":
        resolution = ask["resolution"]
        return {
            "kind": "resolved" if resolution["kind"] == "resolved" else "retracted",
            "by": _who(call, resolution["actor"]),
            "selected": [],
            "text": printable(resolution["reason"]),
        }
    return None


def _who(call: ApiCall, actor: Actor) -> Party:
    return shown_party(author_of(actor), call.principal.name)
