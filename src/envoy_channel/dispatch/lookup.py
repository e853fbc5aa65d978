"""Finds on the server what a checked reference names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from envoy_channel.dispatch import refs
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.refs import Ref

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_LISTED = 8


class Place:
    """What asks and comments can be on: an issue, or a document of a project."""

    def __init__(self, owner: Ref, path: tuple[str, str]) -> None:
        self.owner = owner
        self.path = path
        """The route that its asks and comments are under."""


class Document(Place):
    """A document or a file. One that belongs to an issue has that issue as its place."""

    def __init__(
        self, owner: Ref, artifact: records.Artifact, issue: records.IssueDetails | None = None
    ) -> None:
        super().__init__(owner, ("issues", owner.issue) if issue else ("artifacts", artifact["id"]))
        self.artifact = artifact
        self.ref = owner._replace(document=artifact["slug"])
        self._issue = issue

    def open_asks(self, call: Call) -> list[records.Ask]:
        """The open asks of its place, which may be about other documents too."""
        if self._issue:
            return self._issue["open_asks"]
        asks: list[records.Ask] = call.get(*self.path, "asks", state="open")
        return asks


def place(call: Call, target: Ref, *, from_ref: bool = True) -> Place:
    """The owner of `target`. An issue costs no request, unless a document of it is named."""
    if target.document:
        return document(call, target, from_ref=from_ref)
    key = call.issue_key(target.issue)
    return Place(Ref(issue=key), ("issues", key))


def document(call: Call, target: Ref, *, from_ref: bool) -> Document:
    """The document of `target`, or its issue's own. An address prefers a slug, a flag an id."""
    if target.issue:
        issue: records.IssueDetails = call.get("issues", call.issue_key(target.issue))
        artifact = in_issue(issue, target.document, from_ref)
        found = Document(Ref(issue=issue["key"]), artifact, issue)
    else:
        artifact = _in_holder(call, target, from_ref)
        found = Document(target.owner._replace(document=artifact["slug"]), artifact)
        call.details |= {"project": target.project, "document": found.owner.label}
    call.details["artifact"] = found.artifact["id"]
    return found


def in_issue(issue: records.IssueDetails, name: str, from_ref: bool) -> records.Artifact:
    if sentence := issue.get("documents_not_served"):
        raise DispatchError(sentence)
    artifacts = issue["artifacts"]
    if name in ("", refs.SPEC):
        for artifact in artifacts:
            if artifact.get("primary") or artifact["id"] == issue.get("primary_artifact_id"):
                return artifact
    return _match(artifacts, name or refs.SPEC, issue["key"], from_ref)


def _in_holder(call: Call, target: Ref, from_ref: bool) -> records.Artifact:
    try:
        artifact: records.Artifact = call.get(*target.holder_path, "artifacts", target.document)
    except DispatchError as error:
        if target.agent or not error.not_found:
            raise
        listed = call.get(*target.holder_path, "artifacts", unlinked="true")
        return _match(listed, target.document, target.project, from_ref)
    return artifact


def _match(
    artifacts: list[records.Artifact], name: str, holder: str, from_ref: bool
) -> records.Artifact:
    for key in ("slug", "id", "name") if from_ref else ("id", "slug", "name"):
        wanted = (refs.uuid(name) or name) if key == "id" else name
        matches = [artifact for artifact in artifacts if artifact.get(key) == wanted]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise DispatchError(f"{holder} has several named {name}; use a slug: {_some(matches)}")
    raise DispatchError(f"{holder} has no document {name}; it has {_some(artifacts) or 'none'}")


def _some(artifacts: list[records.Artifact]) -> str:
    names = ", ".join(f"{one['slug']} ({one['name']})" for one in artifacts[:_LISTED])
    return names + (f" and {len(artifacts) - _LISTED} more" if len(artifacts) > _LISTED else "")


def version_of(artifact: records.Artifact, number: int | None) -> records.Version:
    """A stored version of a document or file: the latest, unless `number` is given."""
    versions = {one["number"]: one for one in artifact["versions"]}
    latest = max(versions, default=0)
    if (number or latest) not in versions:
        raise DispatchError(
            f"{artifact['name']} has no version {number or 1}; the latest is {latest}"
        )
    return versions[number or latest]


def file_bytes(call: Call, artifact: records.Artifact, version: records.Version) -> bytes:
    path = "artifacts", artifact["id"], "versions", str(version["number"])
    return call.run(call.client.download(*path)).body


def owner_of(call: Call, item: records.Post) -> Ref:
    """The issue or project document that holds an ask or a comment.

    It may follow a write, which must not then look as if it had failed.
    """
    if key := item.get("issue_key"):
        return Ref(issue=call.issue_key(key))
    artifact: records.Artifact | None = call.get_if_possible("artifacts", item["artifact_id"])
    if artifact:
        return Ref(project=artifact["project"], document=artifact["slug"])
    return Ref(document=f"document {item['artifact_id']}")


def read_thread(call: Call, ref: Ref) -> records.Thread:
    """An ask or a comment with its replies. It must be where its address says."""
    where = place(call, ref.owner)
    identifier = refs.uuid(ref.item)
    if not identifier:
        listed = call.get(*where.path, f"{ref.kind}s")
        identifier = _only(listed, ref, f"on {where.owner.label}")
    thread: records.Thread = call.get(f"{ref.kind}s", identifier)
    item = first_post(thread)
    if (item.get("issue_key") or item.get("artifact_id")) != where.path[1]:
        raise DispatchError(
            f"{ref.kind} {identifier} is on {owner_of(call, item).label}, not on {ref.label}"
        )
    call.details[ref.kind] = identifier
    return thread


def first_post(thread: records.Thread) -> records.Ask | records.Comment | records.Message:
    return thread.get("ask") or thread.get("comment") or thread["message"]


def item_id(call: Call, ref: Ref) -> str:
    """The full id of an ask or comment. A bare prefix is one of this session's open asks."""
    if ref.issue or ref.project:
        identifier = first_post(read_thread(call, ref))["id"]
    else:
        identifier = refs.uuid(ref.item) or _only(
            call.run(call.client.open_asks(call.session_id))["asks"],
            ref,
            "among this session's open asks",
        )
    call.details[ref.kind] = identifier
    return identifier


def _only(items: Sequence[records.Identified], ref: Ref, where: str) -> str:
    ids = [item["id"] for item in items if item.get("block_id") == ref.item]
    if not ids and refs.is_prefix(ref.item):
        ids = [item["id"] for item in items if refs.starts(item["id"], ref.item)]
    if len(ids) == 1:
        return ids[0]
    if ids:
        raise DispatchError(f"{ref.item} matches several {ref.kind}s {where}: {', '.join(ids)}")
    raise DispatchError(f"no {ref.kind} {where} matches {ref.item}; give its full id")
