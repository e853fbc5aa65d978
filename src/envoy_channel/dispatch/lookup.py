"""Finds on the server what a checked reference names."""

from typing import NamedTuple

from envoy_channel.dispatch import refs
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.refs import Ref
from envoy_channel.protocol.http import Json

_LISTED = 8


class Place(NamedTuple):
    """An issue or a project document, with the document that was named if there is one."""

    owner: Ref
    artifact: Json
    issue: Json

    @property
    def path(self) -> tuple[str, str]:
        """What its asks and comments are under."""
        return (
            ("issues", self.owner.issue) if self.owner.issue else ("artifacts", self.artifact["id"])
        )

    @property
    def document(self) -> Ref:
        return self.owner._replace(document=self.artifact["slug"])


def place(call: Call, target: Ref, *, from_ref: bool = True) -> Place:
    """The owner of `target`. An issue costs no request, unless a document of it is named."""
    if target.document:
        return document(call, target, from_ref=from_ref)
    return Place(Ref(issue=call.issue_key(target.issue)), {}, {})


def document(call: Call, target: Ref, *, from_ref: bool) -> Place:
    """The document of `target`, or its issue's own. An address prefers a slug, a flag an id."""
    if target.issue:
        issue = call.get("issues", call.issue_key(target.issue))
        found = Place(Ref(issue=issue["key"]), in_issue(issue, target.document, from_ref), issue)
    else:
        artifact = _in_holder(call, target, from_ref)
        found = Place(target.owner._replace(document=artifact["slug"]), artifact, {})
        call.details |= {"project": target.project, "document": found.owner.label}
    call.details["artifact"] = found.artifact["id"]
    return found


def in_issue(issue: Json, name: str, from_ref: bool) -> Json:
    if sentence := issue.get("documents_not_served"):
        raise DispatchError(sentence)
    artifacts: list[Json] = issue["artifacts"]
    if name in ("", refs.SPEC):
        for artifact in artifacts:
            if artifact.get("primary") or artifact["id"] == issue.get("primary_artifact_id"):
                return artifact
    return _match(artifacts, name or refs.SPEC, issue["key"], from_ref)


def _in_holder(call: Call, target: Ref, from_ref: bool) -> Json:
    try:
        artifact: Json = call.get(*target.holder_path, "artifacts", target.document)
    except DispatchError as error:
        if target.agent or not error.not_found:
            raise
        listed = call.get(*target.holder_path, "artifacts", unlinked="true")
        return _match(listed, target.document, target.project, from_ref)
    return artifact


def _match(artifacts: list[Json], name: str, holder: str, from_ref: bool) -> Json:
    for key in ("slug", "id", "name") if from_ref else ("id", "slug", "name"):
        wanted = (refs.uuid(name) or name) if key == "id" else name
        matches = [artifact for artifact in artifacts if artifact[key] == wanted]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise DispatchError(f"{holder} has several named {name}; use a slug: {_some(matches)}")
    raise DispatchError(f"{holder} has no document {name}; it has {_some(artifacts) or 'none'}")


def _some(artifacts: list[Json]) -> str:
    names = ", ".join(f"{one['slug']} ({one['name']})" for one in artifacts[:_LISTED])
    return names + (f" and {len(artifacts) - _LISTED} more" if len(artifacts) > _LISTED else "")


def version_of(artifact: Json, number: int | None) -> Json:
    """A stored version of a document or file: the latest, unless `number` is given."""
    versions: dict[int, Json] = {one["number"]: one for one in artifact["versions"]}
    latest = max(versions, default=0)
    if (number or latest) not in versions:
        raise DispatchError(
            f"{artifact['name']} has no version {number or 1}; the latest is {latest}"
        )
    return versions[number or latest]


def file_bytes(call: Call, artifact: Json, version: Json) -> bytes:
    path = "artifacts", artifact["id"], "versions", str(version["number"])
    return call.run(call.client.download(*path)).body


def owner_of(call: Call, item: Json) -> Ref:
    """The issue or project document that holds an ask or a comment.

    It may follow a write, which must not then look as if it had failed.
    """
    if item.get("issue_key"):
        return Ref(issue=call.issue_key(item["issue_key"]))
    if artifact := call.get_if_possible("artifacts", item["artifact_id"]):
        return Ref(project=artifact["project"], document=artifact["slug"])
    return Ref(document=f"document {item['artifact_id']}")


def read_item(call: Call, ref: Ref) -> Json:
    """The answer to reading an ask or a comment, which must be where its address says."""
    where = place(call, ref.owner)
    identifier = refs.uuid(ref.item)
    if not identifier:
        listed = call.get(*where.path, f"{ref.kind}s")
        identifier = _only(listed, ref, f"on {where.owner.label}")
    answer: Json = call.get(f"{ref.kind}s", identifier)
    item = answer[ref.kind]
    if (item.get("issue_key") or item.get("artifact_id")) != where.path[1]:
        raise DispatchError(
            f"{ref.kind} {identifier} is on {owner_of(call, item).label}, not on {ref.label}"
        )
    call.details[ref.kind] = identifier
    return answer


def item_id(call: Call, ref: Ref) -> str:
    """The full id of an ask or comment. A bare prefix is one of this session's open asks."""
    if ref.issue or ref.project:
        identifier: str = read_item(call, ref)[ref.kind]["id"]
    else:
        identifier = refs.uuid(ref.item) or _only(
            call.run(call.client.open_asks(call.session_id))["asks"],
            ref,
            "among this session's open asks",
        )
    call.details[ref.kind] = identifier
    return identifier


def _only(items: list[Json], ref: Ref, where: str) -> str:
    ids: list[str] = [item["id"] for item in items if item.get("block_id") == ref.item]
    if not ids and refs.is_prefix(ref.item):
        ids = [item["id"] for item in items if refs.starts(item["id"], ref.item)]
    if len(ids) == 1:
        return ids[0]
    if ids:
        raise DispatchError(f"{ref.item} matches several {ref.kind}s {where}: {', '.join(ids)}")
    raise DispatchError(f"no {ref.kind} {where} matches {ref.item}; give its full id")
