"""Routes for documents, files and the reference graph."""

import re
from urllib.parse import unquote

from support.dispatch_standin.markdown import blocks_of
from support.dispatch_standin.routing import ACTOR, Refused, found, need, route
from support.dispatch_standin.server import Answer
from support.dispatch_standin.world import now, token_of

HOLDER = "/(issues|projects|agents)/{}/artifacts"
UPLOAD = {"name!": str, "content": str, "summary": str, "file": {"mime": str, "data": bytes}}
OPERATION = dict.fromkeys(("find", "with", "markdown", "after", "before", "block", "type"), str)
OPERATION |= {"occurrence": int, "index": int, "attributes": dict}
OPERATION["op!"] = ("replace", "delete", "insert", "retype", "move", "delete_row", "delete_column")
PRECONDITION = {"document": str, "blocks": [{"id!": str, "token!": str}]}


def holder(world, kind, name):
    if kind == "agents":
        return f"agent/{name}"
    return found(world.issues if kind == "issues" else world.projects, name)["key"]


def document(world, artifact_id):
    artifact = found(world.artifacts, artifact_id, "ARTIFACT_NOT_FOUND")
    need(artifact["kind"] == "doc", "not a document", code="NOT_DOCUMENT")
    return artifact


def advice_on(world, artifact, actor):
    advice = world.advice(artifact["issue_key"], actor)
    approval, version = artifact.get("approval", {}), len(artifact["versions"])
    if approval.get("state") == "stale" and approval["version"] == version - 1:
        advice["superseded_approval"] = {"approved_version": version - 1, "version": version}
        advice["superseded_approval"]["approved_by"] = approval["by"]["id"]
    return advice


@route("POST", HOLDER, UPLOAD | ACTOR)
def upload(world, request, kind, name):
    body = request.body
    need(("file" in body) != ("content" in body), "send a file or content")
    content, mime = body.get("content"), body.get("file", {}).get("mime")
    if mime:
        content = body["file"]["data"]
        limit = (1 if mime == "text/markdown" else 25) << 20
        need(len(content) <= limit, f"too large: {len(content)}/{limit}", 413, "CAP_EXCEEDED")
    if mime == "text/markdown":
        content, mime = content.decode(), None
    need(mime or kind != "agents", "a conversation holds files only")
    options = {"mime": mime, "summary": body.get("summary"), "actor": request.actor}
    artifact = world.store(holder(world, kind, name), body["name"], content, **options)
    advice = advice_on(world, artifact, request.actor)
    if not mime:
        advice["decision_blocks"] = len(re.findall(r"(?m)^:::ask\{", content))
        if inline := re.findall(r"[^\n] :::ask\{[^}]*\}", content):
            advice["unparsed_openers"] = {"count": len(inline), "examples": inline[:3]}
    return Answer(
        201, {"artifact": artifact, "version": artifact["versions"][-1], "advice": advice}
    )


@route("GET", "/projects/{}/artifacts", query=["unlinked"])
def project_artifacts(world, request, project):
    rows = [one for one in world.artifacts.values() if one["project"] == project]
    found(world.projects, project)
    return [row for row in rows if not (row["issue_key"] and request.one("unlinked") == "true")]


@route("GET", HOLDER + "/{}")
def by_slug(world, _, kind, name, slug):
    rows = {one["slug"]: one for one in world.artifacts_of(holder(world, kind, name))}
    return found(rows, slug, "ARTIFACT_NOT_FOUND")


@route("GET", "/artifacts/{}")
def get_artifact(world, _, artifact_id):
    return found(world.artifacts, artifact_id, "ARTIFACT_NOT_FOUND")


@route("GET", "/artifacts/{}/text")
def text(world, _, artifact_id):
    version, markdown = len(document(world, artifact_id)["versions"]), world.text_of(artifact_id)
    return {"markdown": markdown, "version": version, "token": token_of(markdown)}


@route("GET", "/artifacts/{}/versions/{}")
def version(world, _, artifact_id, number):
    versions = found(world.artifacts, artifact_id)["versions"]
    about = found({str(one["number"]): one for one in versions}, number)
    content = world.contents[artifact_id][about["number"] - 1]
    if isinstance(content, str):
        return about | {"markdown": content}
    return Answer(200, content, {"Content-Type": about["mime"]})


@route("GET", "/artifacts/{}/blocks")
def blocks(world, _, artifact_id):
    return blocks_of(world.text_of(document(world, artifact_id)["id"]))


def applied(markdown, operation):
    """The text after a replace, a delete or an insert at the end. Others change nothing."""
    if "block" in operation:
        block = {one["id"]: one for one in blocks_of(markdown)}.get(operation["block"])
        need(block, f"no block {operation['block']}", code="INVALID_OP")
        if operation["op"] == "delete":
            data = markdown.encode()
            return (data[: block["from"]] + data[block["to"] :].lstrip()).decode()
    if "find" in operation:
        need(operation["find"] in markdown, "the text was not found", code="INVALID_OP")
        return markdown.replace(operation["find"], operation.get("with", ""), 1)
    if operation["op"] == "insert" and operation.get("after") == "end":
        return f"{markdown.rstrip()}\n\n{operation['markdown']}\n"
    return markdown


@route(
    "POST",
    "/artifacts/{}/edits",
    {"ops!": [OPERATION], "summary": str, "precondition": PRECONDITION, **ACTOR},
)
def edit(world, request, artifact_id):
    artifact, operations = document(world, artifact_id), request.body["ops"]
    states = [world.text_of(artifact_id)]
    current = token_of(states[0])
    if request.body.get("precondition", {}).get("document", current) != current:
        raise Refused(
            409, "PRECONDITION_FAILED", "the document changed", current={"document": current}
        )
    for operation in operations:
        states.append(applied(states[-1], operation))
    changed = states[0] != states[-1]
    if changed:
        owner = artifact["issue_key"] or artifact["project"]
        world.store(owner, artifact["name"], states[-1], actor=request.actor)
    advice = advice_on(world, artifact, request.actor)
    for block in blocks_of(states[-1]):
        if block["type"] == "ask" and f"#{block['id']}" not in states[0]:
            question = states[-1].encode()[block["from"] :].decode().split("\n")[1]
            check = {"block_id": block["id"], "question": question}
            check["suggestions"] = world.suggestions(question)
            advice.setdefault("decision_block_checks", []).append(check)
    return {
        "applied": len(operations),
        "version": artifact["versions"][-1] if changed else None,
        "changed": changed,
        "unchanged_ops": [n for n in range(len(operations)) if states[n] == states[n + 1]],
        "lost_ops": [],
        "token": token_of(states[-1]),
        "advice": advice,
    }


@route(
    "POST",
    "/artifacts/{}/approval-requests",
    {"summary!": str, "include_verification": bool, **ACTOR},
)
def request_approval(world, request, artifact_id):
    artifact = document(world, artifact_id)
    approval, status = artifact["approval"], 200
    if approval["state"] not in ("approved", "awaiting"):
        owner, question = artifact["issue_key"] or artifact_id, f"Approve {artifact['name']}?"
        ask = world.add_ask(owner, question, actor=request.actor, kind="approval")
        approval.update(state="awaiting", ask_id=ask["id"], waiting_on="human")
        status = 201
    ask = world.asks[approval["ask_id"]] if approval["state"] == "awaiting" else None
    about = {"artifact_id": artifact_id, "version": approval["latest_version"]}
    return Answer(status, about | {"ask": ask, "approval": approval})


@route("POST", "/artifacts/{}/plan-reviews", {"version!": int, **ACTOR})
def review_plan(world, request, artifact_id):
    issue = world.issues.get(document(world, artifact_id)["issue_key"], {})
    need(issue.get("plan_artifact_id") == artifact_id, "not the plan", 409, "NOT_PLAN_DOCUMENT")
    return Answer(201, {"artifact_id": artifact_id, "version": request.body["version"]})


@route("GET", "/issues/{}/references", query=["versions"])
def issue_references(world, _, key):
    members = [
        {"artifact": artifact, "depth": 1, "via": {"kind": "artifact", "id": "spec"}}
        for artifact in world.artifacts.values()
        if (f"dispatch://{key}", "mentions", address(artifact)) in world.edges
    ]
    return {"members": members, "truncated": False}


def address(artifact):
    return f"dispatch://{artifact['issue_key'] or artifact['project']}/artifact/{artifact['slug']}"


@route("GET", "/references", query=["to", "from"])
def graph(world, request):
    need(len(request.query) == 1, "name to or from", code="INVALID_QUERY")
    ref = request.one("to") or request.one("from")
    need(ref.startswith("dispatch://"), "not a reference", code="INVALID_QUERY")
    node = {"kind": "issue", "id": ref, "ref": ref}
    if match := re.fullmatch(r"(.*)#b-([^@]+)(?:@v(\d+))?", ref):
        node = block_node(world, match[1], unquote(match[2]), match[3])
    edges = [
        {"kind": kind, "node": {"kind": "issue", "id": other, "ref": other}, "created_at": now()}
        | {"excerpt": {"text": f"See {target}"}}
        for source, kind, target in world.edges
        for this, other in [(target, source) if request.one("to") else (source, target)]
        if this == ref
    ]
    return {"node": node, "edges": edges}


def block_node(world, holder_address, block_id, pinned):
    documents = {address(one): one for one in world.artifacts.values()}
    documents |= {
        f"dispatch://{a['issue_key']}/spec": a for a in documents.values() if a["primary"]
    }
    versions = world.contents[found(documents, holder_address)["id"]]

    def text_in(markdown):
        block = found({one["id"]: one for one in blocks_of(markdown)}, block_id)
        return markdown.encode()[block["from"] : block["to"]].decode()

    node = {"kind": "block", "id": block_id, "block_id": block_id, "document": holder_address}
    node |= {"text": text_in(versions[-1]), "changed_version": len(versions)}
    if pinned:
        then = text_in(versions[int(pinned) - 1])
        state = "unchanged" if then == node["text"] else "changed"
        node["pin"] = {"version": int(pinned), "text": then, "state": state}
    return node
