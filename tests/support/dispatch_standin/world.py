"""What the stand-in holds, and what a person can do to it. Tests may edit any of it directly."""

import hashlib
import re
import uuid
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from support.dispatch_standin.markdown import blocks_of
from support.dispatch_standin.routing import found, need

PERSON = {"kind": "user", "id": "user@example.com"}


def now(seconds_ago=0):
    moment = datetime.now(UTC) - timedelta(seconds=seconds_ago)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%f123Z")


def session_actor(session):
    return {"kind": "session", "id": session}


def token_of(text):
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


class World:
    """Starts with project OPS and its issue OPS-1, in status `todo`."""

    def __init__(self):
        self.projects, self.issues, self.artifacts = {}, {}, {}
        self.asks, self.comments, self.messages, self.handoffs = {}, {}, {}, {}
        self.contents = {}
        """By artifact id: each version's markdown or bytes."""
        self.live = {}
        """By artifact id: a document's text, where it is ahead of its latest version."""
        self.events, self.followers, self.answers = (defaultdict(list) for _ in range(3))
        self.delivered, self.sources, self.checks = (defaultdict(list) for _ in range(3))
        self.edges = []
        """(source address, kind, target address)"""
        self.agents, self.credential_requests = [], None
        self.identity = {"kind": "agent", "owner": PERSON["id"]}
        self.extra_advice = {}
        self._numbers = defaultdict(int)
        self.add_project("OPS", "Operations")
        self.add_issue("OPS", "Key rotation", status="todo")

    def add_project(self, key, name):
        self.projects[key] = {"key": key, "name": name, "created_at": now()}
        return self.projects[key]

    def add_issue(self, project, title, *, spec="# Spec\n", actor=PERSON, **fields):
        found(self.projects, project)
        self._numbers[project] += 1
        key = f"{project}-{self._numbers[project]}"
        self.issues[key] = issue = {
            "key": key,
            "project": project,
            "number": self._numbers[project],
            "title": title,
            "status": "triage",
            "rank": "U",
            "labels": [],
            "blocked_by": [],
            "external_links": [],
            "assignee": PERSON["id"],
            "components": {"mode": "inherit", "ids": [], "unknown": [], "reason": None},
            "created_by": actor,
            "created_at": now(),
            "updated_at": now(),
            "last_seq": 0,
            "progress": {"tasks": None, "children": None},
            **dict.fromkeys(("priority", "parent", "claim", "route", "repo", "resolved_repo")),
            **dict.fromkeys(("closed_at", "route_status", "route_holder", "primary_artifact_id")),
            **fields,
        }
        if spec is not None:
            document = self.store(key, "spec.md", spec, actor=actor)
            document["primary"], issue["primary_artifact_id"] = True, document["id"]
        self.log(key, "issue.created", actor, {"key": key, "title": title})
        return issue

    def store(self, owner, name, content, *, mime=None, summary=None, actor=PERSON):
        """The next version of `name`. `owner` is an issue, a project or `agent/<session>`."""
        artifact = next((one for one in self.artifacts_of(owner) if one["name"] == name), None)
        if not artifact:
            file_kind = "image" if (mime or "").startswith("image/") else "file"
            artifact = {
                "id": str(uuid.uuid4()),
                "issue_key": owner if owner in self.issues else None,
                "project": self.issues[owner]["project"] if owner in self.issues else owner,
                "slug": re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-"),
                "name": name,
                "kind": "doc" if isinstance(content, str) else file_kind,
                "primary": False,
                "versions": [],
            }
            self.artifacts[artifact["id"]] = artifact
        self.contents.setdefault(artifact["id"], []).append(content)
        self.live.pop(artifact["id"], None)
        number = len(artifact["versions"]) + 1
        version = {"number": number, "named": bool(summary), "summary": summary}
        version |= {"authors": [actor], "created_at": now()}
        artifact["versions"].append(
            version | ({"size": len(content), "mime": mime} if mime else {})
        )
        if artifact["kind"] == "doc":
            self._settle(artifact, content, actor)
        return artifact

    def _settle(self, document, text, actor):
        approval = document.setdefault("approval", {"state": "draft"})
        approval["latest_version"] = len(document["versions"])
        if approval["state"] == "approved":
            approval["state"] = "stale"
        for block in blocks_of(text) if ":::ask" in text else []:
            where = {key: document[key] for key in ("id", "slug", "primary")}
            known = any(ask.get("block_id") == block["id"] for ask in self.asks.values())
            if block["type"] == "ask" and not known:
                ask = self.add_ask(document["issue_key"] or document["id"], "Decide", actor=actor)
                ask.update(block_id=block["id"], block_artifact=where)

    def artifacts_of(self, owner):
        return [a for a in self.artifacts.values() if (a["issue_key"] or a["project"]) == owner]

    def text_of(self, artifact_id):
        return self.live.get(artifact_id, self.contents[artifact_id][-1])

    def place(self, owner):
        """The keys that put an item on an issue, or on the project document with that id."""
        if owner in self.artifacts:
            need(not self.artifacts[owner]["issue_key"], "use the issue's route")
            return {"issue_key": None, "artifact_id": owner}
        need(found(self.issues, owner)["status"] != "done", "issue is closed", 409, "ISSUE_CLOSED")
        return {"issue_key": owner}

    def add_ask(self, owner, question, *, session="s-1", actor=None, **fields):
        ask = {"id": str(uuid.uuid4()), **self.place(owner), "kind": "question", "state": "open"}
        ask |= {"author": actor or session_actor(session), "question": question, "options": []}
        ask |= {"multiple": False, "urgency": "med", "anchor": None, "answer": None}
        ask |= {"opened_event_id": 1, "created_at": now(), "edited_at": None}
        ask |= {"waiting_on": "human", **fields}
        self.asks[ask["id"]] = ask
        self.followers[ask["id"]].append(ask["author"]["id"])
        self.log(owner, "ask.opened", ask["author"], ask)
        return ask

    def add_comment(self, owner, body, *, actor=PERSON, **fields):
        comment = {"id": str(uuid.uuid4()), **self.place(owner), "author": actor, "body": body}
        comment |= dict.fromkeys(("anchor", "reply_to", "ask_id", "turn", "suggestion"))
        comment |= dict.fromkeys(("resolved_by", "resolved_at", "edited_at"))
        comment |= {"resolved": False, "created_at": now(), "mentions": [], "deliveries": []}
        self.comments[comment["id"]] = comment = comment | fields
        if ask := self.asks.get(comment["ask_id"]):
            turn = "agent" if actor["kind"] == "user" else comment["turn"] or "human"
            comment["turn"] = turn if ask["state"] == "open" else None
            if comment["turn"]:
                ask["waiting_on"] = turn
        self.log(owner, "comment.created", actor, comment)
        return comment

    def add_message(self, issue, body, *, actor=PERSON, **fields):
        message = {"id": str(uuid.uuid4()), "issue_key": issue, "author": actor, "body": body}
        message |= {"target": None, "in_reply_to": None, "deliveries": [], "created_at": now()}
        self.messages[message["id"]] = message = message | fields
        self.log(issue, "message.created", actor, message)
        return message

    def add_handoff(self, issue, phase, body, *, session="s-1"):
        earlier = [
            h for h in self.handoffs.values() if (h["issue_key"], h["phase"]) == (issue, phase)
        ]
        handoff = {"id": str(uuid.uuid4()), "issue_key": issue, "phase": phase, "body": body}
        handoff |= {"version": len(earlier) + 1, "author": session_actor(session)}
        self.handoffs[handoff["id"]] = handoff = handoff | {"created_at": now()}
        return handoff

    def answer(self, ask_id, *selected, text=None, seconds_ago=0):
        """A person answers, and the ask's followers get it."""
        ask, at = self.asks[ask_id], now(seconds_ago)
        answer = {"user": PERSON["id"], "selected": list(selected), "text": text, "at": at}
        item = {"kind": "answer", "relation": "answered_your_ask", "id": ask_id, "at": at}
        item |= {"author": PERSON, "text": text or "", "owner": self.owner_of(ask)}
        item |= {"ask": {"id": ask_id, "question": ask["question"]}}
        item |= {"ref": f"{self.address_of(ask)}/ask/{ask_id}", "href": self.link_to(ask)}
        item |= {"selected": list(selected)} if selected else {}
        item |= {"replaced": True} if ask["answer"] else {}
        ask.update(state="answered", answer=answer)
        ask.pop("waiting_on", None)
        self.answers[ask_id].append(answer)
        self.log(ask["issue_key"], "ask.answered", PERSON, ask)
        for session in self.followers[ask_id]:
            self.delivered[session] = [i for i in self.delivered[session] if i["id"] != ask_id]
            self.delivered[session].append(item)

    def write_to(self, session, body, *, seconds_ago=0):
        """A person sends a session a direct message."""
        message = self.add_message(None, body, target=f"session:{session}")
        self.delivered[session].append(
            {"kind": "message", "relation": "sent_you_a_message", "id": message["id"]}
            | {"at": now(seconds_ago), "author": PERSON, "text": body, "owner": None, "ref": None}
            | {"href": f"/agents/{session}/live"}
        )
        return message

    def owner_of(self, item):
        if key := item["issue_key"]:
            return {"issue": {"key": key, "title": self.issues[key]["title"]}}
        document = self.artifacts[item["artifact_id"]]
        return {"document": {key: document[key] for key in ("project", "slug", "name")}}

    def address_of(self, item):
        if key := item["issue_key"]:
            return f"dispatch://{key}"
        return "dispatch://{project}/artifact/{slug}".format(**self.owner_of(item)["document"])

    def link_to(self, ask):
        if key := ask["issue_key"]:
            return f"/issues/{key}/asks/{ask['id']}"
        document = self.owner_of(ask)["document"]
        return f"/projects/{document['project']}/documents/{document['slug']}?ask={ask['id']}"

    def log(self, owner, kind, actor, payload):
        if issue := self.issues.get(owner):
            issue["last_seq"] = seq = issue["last_seq"] + 1
            self.events[owner].append(
                {"id": seq, "issue_key": owner, "seq": seq, "type": kind, "actor": actor}
                | {"notify": actor["kind"] == "user", "created_at": now(), "payload": dict(payload)}
            )

    def advice(self, owner, actor):
        if owner not in self.issues:
            return dict(self.extra_advice)
        writes = 0
        for event in self.events[owner]:
            counts = event["type"] in ("ask.opened", "comment.created", "message.created")
            own = counts and event["actor"]["id"] == actor["id"]
            writes = 0 if event["actor"]["kind"] == "user" else writes + own
        asks = [
            {"id": ask["id"], "question": ask["question"]}
            for ask in self.asks.values()
            if (ask["issue_key"], ask["state"], ask["author"]["id"]) == (owner, "open", actor["id"])
        ]
        advice = {"issue_status": self.issues[owner]["status"], "your_open_asks": asks}
        return advice | {"session_writes_since_human": writes} | self.extra_advice

    def search(self, text, project=None):
        """Issues and asks that share a word of four letters or more with `text`."""
        words = set(re.findall(r"\w{4,}", text.lower()))
        hits = []
        for item in [*self.issues.values(), *self.asks.values()]:
            issue = self.issues.get(item.get("key") or item["issue_key"])
            content = item.get("title") or item["question"]
            shared = words & set(re.findall(r"\w+", content.lower()))
            if not (issue and shared and project in (None, issue["project"])):
                continue
            content = content.replace("&", "&amp;").replace("<", "&lt;")
            snippet = re.sub(rf"(?i)\b({'|'.join(shared)})\b", r"<mark>\1</mark>", content)
            owner = {"kind": "issue", **{key: issue[key] for key in ("key", "title", "status")}}
            hit = {"kind": "issue", "id": issue["key"], "href": f"/issues/{issue['key']}"}
            if item is not issue:
                hit = {"kind": "ask", "id": item["id"], "href": self.link_to(item)}
                hit["ask"] = {k: item[k] for k in ("state", "answer", "resolution") if item.get(k)}
            hits.append(hit | {"owner": owner, "snippet": snippet})
        return hits

    def suggestions(self, text, project=None, search="meaning_and_keywords"):
        related = self.search(text, project)[:3]
        return {"related": related, "outcome": "found" if related else "none", "search": search}
