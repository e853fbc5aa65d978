"""Two rules about the asks inside documents, which the server leaves to its clients."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from envoy_channel.dispatch import lookup
from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.protocol.http import Json

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records


def keep_open_asks(call: Call, where: lookup.Document, operations: list[Json]) -> None:
    """Refuse an edit that would silently withdraw a question that a person has yet to answer."""
    removals = [
        operation
        for operation in operations
        if "block" in operation
        and (
            operation["op"] == "delete"
            or (operation["op"] == "retype" and operation.get("type") != "ask")
        )
    ]
    asks = _open_asks_by_block(call, where) if removals else {}
    if not asks:
        return
    blocks = {block["id"]: block for block in _blocks(call, where)}
    removed = [
        f"- block {name} (ask {ask['id']})"
        for name, ask in asks.items()
        if name in blocks
        and any(_removes(one, blocks.get(one["block"]), blocks[name]) for one in removals)
    ]
    if removed:
        heading = "Nothing was edited: this would remove a question that is still open."
        advice = "Reword it with dispatch edit-ask, or close it with dispatch resolve-ask first."
        raise DispatchError("\n".join([heading, *removed, advice]))


def _removes(operation: Json, target: records.Block | None, ask_block: records.Block) -> bool:
    if target is None or operation["op"] == "retype":
        return target is ask_block
    return target["from"] <= ask_block["from"] and ask_block["to"] <= target["to"]


def require_decided(call: Call, where: lookup.Document) -> None:
    """Refuse to ask for approval of a version that does not yet hold every decision."""
    artifact = where.artifact
    approval = artifact.get("approval")
    if approval and approval["state"] == "approved":
        return
    names = [block["id"] for block in _blocks(call, where) if block["type"] == "ask"]
    if not names:
        return
    number = lookup.version_of(artifact, None)["number"]
    text: records.DocumentText = call.get("artifacts", artifact["id"], "versions", str(number))
    states = ask_states(text["markdown"])
    open_asks = _open_asks_by_block(call, where)
    undecided = []
    for name in names:
        if name not in states:
            undecided.append(f"- block {name} is not in version {number} yet")
        elif states[name] == "open" or (states[name] is None and name in open_asks):
            undecided.append(f"- block {name} is open in version {number}")
    if undecided:
        heading = f"Approval was not requested: {artifact['name']} has undecided questions."
        advice = "Wait for the answers, or close those asks with dispatch resolve-ask."
        raise DispatchError("\n".join([heading, *undecided, advice]))


def ask_states(markdown: str) -> dict[str, str | None]:
    """The ask blocks in `markdown` by id, each with the `state` that its opener gives, if any."""
    states: dict[str, str | None] = {}
    for attributes in re.findall(r"(?m)^[ \t>*+\d.)-]*:::+ask\{(.*)\}", markdown):
        values = dict(re.findall(r'(?<![\w-])([\w-]+)="((?:\\.|[^"\\])*)"', attributes))
        if named := re.match(r"\s*#([^\s}]+)", attributes):
            # A second opener with the same id is a quotation, and must not hide an open one.
            states[named[1]] = "open" if states.get(named[1]) == "open" else values.get("state")
    return states


def _blocks(call: Call, where: lookup.Document) -> list[records.Block]:
    blocks: list[records.Block] = call.get("artifacts", where.artifact["id"], "blocks")
    return blocks


def _open_asks_by_block(call: Call, where: lookup.Document) -> dict[str, records.Ask]:
    found = {}
    for ask in where.open_asks(call):
        holder = ask.get("block_artifact") or where.artifact
        if ask.get("block_id") and holder["id"] == where.artifact["id"]:
            found[ask["block_id"]] = ask
    return found
