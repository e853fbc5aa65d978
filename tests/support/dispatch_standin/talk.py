"""Routes for asks, comments and messages."""

import re
from datetime import UTC, datetime

from support.dispatch_standin.routing import ACTOR, Refused, by_id, cap, found, need, route
from support.dispatch_standin.server import Answer
from support.dispatch_standin.world import now

OWNER = "/(?:issues|artifacts)/{}"
ANCHOR = {"artifact!": str, "quote!": str, "occurrence": int}
WORDING = {
    "options": [{"label!": str, "description": str}],
    "multiple": bool,
    "urgency": ("low", "med", "high", "blocking"),
}


def fields(request, *left_out):
    return {key: value for key, value in request.body.items() if key not in ("actor", *left_out)}


def on(table, owner):
    return [item for item in table.values() if (item["issue_key"] or item["artifact_id"]) == owner]


def anchor_of(world, request):
    if not (wanted := request.body.get("anchor")):
        return None
    document = world.artifacts.get(wanted["artifact"])
    need(document, "the anchor must name a document by id", code="INVALID_ANCHOR")
    text = world.text_of(document["id"])
    places = [match.start() for match in re.finditer(re.escape(wanted["quote"]), text)]
    need(wanted.get("occurrence", 0) < len(places), "quote not found", code="INVALID_ANCHOR")
    if len(places) > 1 and "occurrence" not in wanted:
        candidates = [{"from": place, "context": text[place : place + 30]} for place in places]
        raise Refused(409, "TARGET_AMBIGUOUS", "the quote is ambiguous", candidates=candidates)
    anchor = {"artifact_id": document["id"], "block_id": "p-2", "mark_id": "m-1"}
    return anchor | {
        "version": len(document["versions"]),
        "quote": wanted["quote"],
        "orphaned": False,
    }


def positioned(item):
    path = [{"type": "paragraph", "id": "p-2", "index": 1}]
    return item | ({"anchor_block": {"path": path}} if item["anchor"] else {})


@route("POST", f"{OWNER}/asks", {"question!": str, "anchor": ANCHOR, **WORDING, **ACTOR})
def create_ask(world, request, owner):
    cap(request.body["question"], 2000)
    need(len(request.body.get("options", [])) <= 8, "too many options", code="INVALID_ASK")
    suggestions = world.suggestions(request.body["question"])
    wording = fields(request) | {"anchor": anchor_of(world, request)}
    ask = world.add_ask(owner, actor=request.actor, **wording)
    advice = {"suggestions": suggestions} | world.advice(owner, request.actor)
    return Answer(201, ask | {"advice": advice})


@route("GET", f"{OWNER}/asks", query=["state"])
def list_asks(world, request, owner):
    state = request.one("state", "all")
    need(state in ("all", "open", "answered"), "bad state", code="INVALID_ASK_STATE")
    return [ask for ask in on(world.asks, owner) if state in ("all", ask["state"])]


@route("GET", "/asks/open", query=["author_session", "project", "since"])
def open_asks(world, request):
    session, project = request.one("author_session"), request.one("project")
    need(session or project, "name a scope", code="AUTHOR_SESSION_OR_PROJECT_REQUIRED")
    need(not (session and project), "name one scope", code="AUTHOR_SESSION_OR_PROJECT_CONFLICT")
    rows = []
    for ask in world.asks.values():
        owner = world.issues.get(ask["issue_key"]) or world.artifacts[ask["artifact_id"]]
        if ask["state"] == "open" and (
            ask["author"]["id"] == session or owner["project"] == project
        ):
            age = datetime.now(UTC) - datetime.fromisoformat(ask["created_at"])
            keys = ("id", "question", "kind", "urgency", "created_at", "waiting_on")
            rows.append(
                {key: ask[key] for key in keys}
                | {"ref": world.link_to(ask), "age_seconds": int(age.total_seconds())}
                | {"priority": owner.get("priority"), "owner": world.owner_of(ask)}
                | {"human_replied": ask["waiting_on"] == "agent", "last_reply": None}
            )
    human = sum(row["waiting_on"] == "human" for row in rows)
    counts = {"count": len(rows), "waiting_on_human": human, "waiting_on_agent": len(rows) - human}
    return {
        "session_id": session or "",
        "as_of": now(),
        "opened_since": False,
        "asks": rows,
    } | counts


@route("GET", "/asks/{}")
def get_ask(world, _, ask_id):
    return {
        "ask": positioned(by_id(world.asks, ask_id, "ask")),
        "replies": [comment for comment in world.comments.values() if comment["ask_id"] == ask_id],
        "edits": [],
        "answers": world.answers[ask_id],
        "followers": [{"session_id": one, "since": now()} for one in world.followers[ask_id]],
        **dict.fromkeys(("claimant", "route", "route_status", "route_holder")),
    }


@route("PATCH", "/asks/{}", {"question": str, **WORDING, **ACTOR})
def edit_ask(world, request, ask_id):
    ask = by_id(world.asks, ask_id, "ask")
    need(fields(request), "nothing to change", code="INVALID_ASK")
    need(ask["state"] == "open", "the ask is not open", 409, "ASK_NOT_OPEN")
    need(ask["author"]["id"] == request.actor["id"], "not your ask", 403, "NOT_AUTHOR")
    ask.update(fields(request), edited_at=now())
    return ask


@route("POST", "/asks/{}/resolve", {"kind!": ("retracted", "resolved"), "reason!": str, **ACTOR})
def resolve_ask(world, request, ask_id):
    ask = by_id(world.asks, ask_id, "ask")
    need(ask["state"] == "open", f"the ask is {ask['state']}", 409, f"ASK_{ask['state'].upper()}")
    ask.update(state="resolved", resolution=request.body | {"at": now()})
    return ask


@route("PUT", "/asks/{}/followers/{}", ACTOR)
@route("DELETE", "/asks/{}/followers/{}", ACTOR)
def follow(world, request, ask_id, session):
    followers = world.followers[by_id(world.asks, ask_id, "ask")["id"]]
    need(session == request.actor["id"], "not your session", 403, "FOLLOWER_FORBIDDEN")
    if request.method == "DELETE":
        need(session in followers, "follower not found", 404, "FOLLOWER_NOT_FOUND")
        followers.remove(session)
    elif session not in followers:
        followers.append(session)
    return Answer(204, b"")


@route("GET", "/inbox", query=["project", "assignee"])
def inbox(world, _):
    need(world.identity.get("owner"), "only a person has an inbox", 403, "HUMAN_ONLY")
    rows = [ask for ask in world.asks.values() if ask["state"] == "open"]
    return [{"priority": None, "snoozed_until": None, "thread": {}} | ask for ask in rows]


@route("GET", "/credential-requests", query=["approver"])
def credential_requests(world, _):
    return world.credential_requests and {"pending": world.credential_requests}


@route("GET", "/agents/{}/answers", query=["since", "max_chars"])
def answers(world, request, session):
    since, room = now(72 * 3600), int(request.one("max_chars", 10**9))
    window = [item for item in world.delivered[session] if item["at"] >= since]
    items = []
    for item in sorted(window, key=lambda item: (item["at"], item["id"]), reverse=True):
        items.append(item)
        if (room := room - len(item["text"])) < 0:
            break
    return {"session_id": session, "since": since, "total": len(window), "items": items}


COMMENT = {"body": str, "anchor": ANCHOR, "reply_to": str, "ask_id": str, "reply_to_block": str}
COMMENT |= {"turn": ("agent", "human"), "suggestion": {"replace_with!": str}, **ACTOR}


@route("POST", f"{OWNER}/comments", COMMENT)
def create_comment(world, request, owner):
    body = request.body
    cap(body.get("body", ""), 32000)
    need(body.get("body") or "suggestion" in body, "a body is required", code="INVALID_COMMENT")
    need("turn" not in body or "ask_id" in body, "turn needs an ask", code="TURN_REQUIRES_ASK")
    for key, table, kind in (
        ("ask_id", world.asks, "ask"),
        ("reply_to", world.comments, "comment"),
    ):
        if key in body:
            parent = by_id(table, body[key], kind)
            need(parent in on(table, owner), f"{key} is elsewhere", code="INVALID_COMMENT")
    given = {"body": ""} | fields(request, "reply_to_block") | {"anchor": anchor_of(world, request)}
    comment = world.add_comment(owner, actor=request.actor, **given)
    extra = {"ask_waiting_on": comment["turn"]} if comment["turn"] else {}
    return Answer(201, comment | extra | {"advice": world.advice(owner, request.actor)})


@route("GET", f"{OWNER}/comments", query=["artifact"])
def list_comments(world, _, owner):
    return on(world.comments, owner)


@route("GET", "/comments/{}")
def get_comment(world, _, comment_id):
    replies = [one for one in world.comments.values() if one["reply_to"] == comment_id]
    return {"comment": positioned(by_id(world.comments, comment_id, "comment")), "replies": replies}


@route("POST", "/comments/{}/resolve", ACTOR)
def resolve_comment(world, request, comment_id):
    comment = by_id(world.comments, comment_id, "comment")
    comment.update(resolved=True, resolved_by=request.actor, resolved_at=now())
    return comment


@route(
    "POST",
    "/issues/{}/messages",
    {"body!": str, "in_reply_to": str, "in_reply_to_block": str, **ACTOR},
)
def create_message(world, request, key):
    cap(request.body["body"], 32000)
    world.place(key)
    if "in_reply_to" in request.body:
        by_id(world.messages, request.body["in_reply_to"], "message")
    message = world.add_message(key, actor=request.actor, **fields(request, "in_reply_to_block"))
    return Answer(201, message | {"advice": world.advice(key, request.actor)})


def thread(world, root):
    ids = {root["id"]}
    for message in world.messages.values():
        if message["in_reply_to"] in ids:
            ids.add(message["id"])
    members = [one for one in world.messages.values() if one["id"] in ids]
    return {"message": root, "replies": members[1:]}


@route("GET", "/issues/{}/messages/{}")
def get_issue_message(world, _, key, message_id):
    message = by_id(world.messages, message_id, "message")
    need(message["issue_key"] == key, "not found", 404, "NOT_FOUND")
    return thread(world, message)


@route("GET", "/messages/{}", query=["session"])
def get_message(world, request, message_id):
    root = by_id(world.messages, message_id, "message")
    while root["in_reply_to"]:
        root = world.messages[root["in_reply_to"]]
    if not root["issue_key"]:
        need(session := request.one("session"), "name the session", code="SESSION_REQUIRED")
        need(root["target"] == f"session:{session}", "not your thread", 403, "THREAD_FORBIDDEN")
    return thread(world, root)


@route(
    "POST",
    "/messages/{}/reply",
    {"attempt!": int, "body": str, "error": str, **ACTOR},
    ["follow_up"],
)
def reply(world, request, message_id):
    message, body = found(world.messages, message_id, "MESSAGE_NOT_FOUND"), request.body
    allowed = message["target"] == f"session:{request.actor['id']}" and body["attempt"] >= 1
    need(allowed and ("body" in body) != ("error" in body), "not yours", 403, "REPLY_FORBIDDEN")
    if "error" in body:
        return {"message_id": message_id, "attempt": 1, "state": "failed", "error": body["error"]}
    earlier = thread(world, message)["replies"]
    for stored in earlier:
        if stored["body"] == body["body"] or request.one("follow_up") != "true":
            return stored | {"duplicate": True}
    parent = earlier[0]["id"] if earlier else message_id
    posted = world.add_message(
        message["issue_key"], body["body"], actor=request.actor, in_reply_to=parent
    )
    return Answer(201, posted)
