"""What people wrote to a session, for it to read back after its context was compacted."""

import sys
from datetime import timedelta

from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.fields import session_id, stamp
from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.protocol.http import Json
from envoy_channel.util.text import utf16_length

endpoints = Endpoints()


@endpoints.add("GET /agents/*/answers")
def answers(call: ApiCall, session: str) -> Json:
    since = call.query.moment("since") or stamp(call.moment - timedelta(hours=72))
    if not stamp(call.moment - timedelta(days=7)) <= since <= call.now:
        raise Refusal(400, "INVALID_QUERY", "since must be within the last 7 days")
    room = call.query.number("max_chars", 1, 100_000, sys.maxsize)
    rows = call.store.run(
        "SELECT kind, id, relation, replaced, at FROM heard WHERE session_id = ? AND at >= ? "
        "ORDER BY at DESC, id DESC",
        session_id(session),
        since,
    ).fetchall()
    items = []
    for kind, name, relation, replaced, at in rows:
        item = {"id": name, "relation": relation, "at": at, **_content(call, session, kind, name)}
        items.append({**item, "replaced": True} if replaced else item)
        if (room := room - utf16_length(item["text"])) < 0:
            break
    return {"session_id": session, "since": since, "total": len(rows), "items": items}


def _content(call: ApiCall, session: str, kind: str, name: str) -> Json:
    ask = None
    if kind == "ask":
        record = ask = call.load("asks", name)
        answer = ask["answer"]
        author = {"kind": "user", "id": answer["user"]}
        item: Json = {"kind": "answer", "author": author, "text": answer["text"] or ""}
        if answer["selected"]:
            item["selected"] = answer["selected"]
    else:
        record = call.load("comments" if kind == "comment" else "messages", name)
        item = {"kind": kind, "author": record["author"], "text": record["body"]}
        if record.get("edited_at"):
            item["edited_at"] = record["edited_at"]
        if record.get("ask_id"):
            ask = call.load("asks", record["ask_id"])
    if ask:
        item["ask"] = {"id": ask["id"], "question": ask["question"]}
    if (key := record["issue_key"]) is None:
        return {**item, "owner": None, "ref": None, "href": f"/agents/{session}/live"}
    return {
        **item,
        "owner": {"issue": {"key": key, "title": call.load("issues", key)["title"]}},
        "ref": f"dispatch://{key}/{kind}/{name}",
        "href": f"/issues/{key}/{kind}s/{name}",
    }
