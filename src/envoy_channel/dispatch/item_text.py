"""How asks, comments, messages, blocks and links are printed.

What others wrote is indented or kept to one line, so it cannot pass for a heading of ours.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from envoy_channel.dispatch.refs import Ref
from envoy_channel.dispatch.summaries import actor_name
from envoy_channel.protocol.asks import choices_text
from envoy_channel.util.text import head, one_line

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records


def section(title: str, rows: Iterable[str] | None) -> list[str]:
    """A list under its title. None is a list that could not be read."""
    return [f"{title}:", *(["- unavailable"] if rows is None else list(rows) or ["- none"])]


def hanging(text: str) -> str:
    """`text` with every line but the first indented."""
    return "\n  ".join(text.splitlines())


def words(item: Mapping[str, object]) -> str:
    """What an ask, a comment or a message says."""
    return str(item.get("question") or item.get("body") or "")


def entry(item: records.Post, kind: str = "") -> str:
    """An ask, comment or message as one item of a list, whole."""
    by = f"{kind} {item['id']} · {actor_name(item['author'])} · {item['created_at']}"
    return hanging("\n".join([f"- {one_line(by)}", *_context(item), words(item)]))


def nested(replies: Iterable[records.Post]) -> list[str]:
    return ["  " + hanging(entry(reply, "reply")) for reply in replies]


def _context(item: records.Post) -> Iterator[str]:
    if anchor := item.get("anchor"):
        gone = " (no longer in the document)" if anchor.get("orphaned") else ""
        yield f"Quote{gone}: {hanging(anchor['quote'])}"
    if block := item.get("anchor_block"):
        steps = " > ".join(f"{one['type']} {one['id']}" for one in block["path"])
        table = block.get("table") or {}
        cell = [
            f"{key} {table[key]}"
            for key in ("row", "column", "header")
            if table.get(key) is not None
        ]
        yield one_line(f"Position: {', '.join([steps, *cell])}")
    elif error := item.get("anchor_block_error"):
        yield f"Position: unavailable ({error})"
    if quoted := item.get("reply_block"):
        yield one_line(f"Answers block {quoted['block_id']}: {quoted['text']}")
    if suggestion := item.get("suggestion"):
        accepted = " (accepted)" if suggestion.get("accepted") else ""
        yield f"Suggested{accepted}: {hanging(suggestion['replace_with'])}"


def ask(thread: records.Thread) -> list[str]:
    asked = thread["ask"]
    answer = asked.get("answer")
    options = (
        hanging("- " + ": ".join(filter(None, [one["label"], one.get("description")])))
        for one in asked.get("options") or []
    )
    turn = f", waiting on {asked['waiting_on']}" if asked.get("waiting_on") else ""
    lines = [
        f"Question: {hanging(asked['question'])}",
        *_context(asked),
        *section("Options", options),
        *(["Several options may be chosen."] if asked.get("multiple") else []),
        f"State: {asked['state']}{turn if asked['state'] == 'open' else ''}",
        f"Ask id: {asked['id']}",
        f"Asked: by {actor_name(asked['author'])} at {asked['created_at']}",
        f"Urgency: {asked['urgency']}",
        *section("Answer", _answer(answer) if answer else []),
    ]
    answered_at = answer["at"] if answer else None
    earlier = [one for one in thread.get("answers") or [] if one["at"] != answered_at]
    if earlier:
        lines += section("Earlier answers", (row for one in earlier for row in _answer(one)))
    if resolution := asked.get("resolution"):
        by = f"by {actor_name(resolution.get('actor'))} at {resolution['at']}"
        lines.append(hanging(f"Resolution: {resolution['kind']} {by}: {resolution['reason']}"))
    return lines + section("Replies", map(entry, thread["replies"]))


def _answer(answer: records.AskAnswer) -> Iterator[str]:
    yield one_line(f"- By: {answer['user']} at {answer['at']}")
    yield one_line(f"- Selected: {choices_text(answer['selected']) or 'none'}")
    if answer.get("text"):
        yield hanging(f"- Text: {answer['text']}")


def conversation(thread: records.Thread, kind: str) -> list[str]:
    """A comment or a message, and its replies."""
    item = thread.get("comment") or thread["message"]
    resolved = " · resolved" if item.get("resolved") else ""
    return [
        f"{kind.title()}:",
        f"{item['id']} · {actor_name(item['author'])} · {item['created_at']}{resolved}",
        *_context(item),
        hanging(f"Body:\n{item['body']}"),
        *section("Reply chain", map(entry, thread["replies"])),
    ]


def document(artifact: records.Artifact, ref: Ref) -> list[str]:
    return [
        one_line(f"Document: {artifact['name']} ({artifact['kind']})"),
        f"Issue: {artifact.get('issue_key') or 'none'}",
        f"Ref: {ref.address}",
        f"Versions: {len(artifact['versions'])}",
        *approval(artifact),
    ]


def approval(artifact: records.Artifact, title: str = "Approval") -> list[str]:
    about = artifact.get("approval")
    if not about:
        return []
    by = about.get("by")
    facts = [
        about["state"].replace("_", " "),
        f"version {about['version']} of {about['latest_version']}" if about.get("version") else "",
        f"by {actor_name(by) if isinstance(by, dict) else by}" if by else "",
        about.get("waiting_on") and f"waiting on {about['waiting_on']}",
        about.get("ask_id") and f"ask {about['ask_id']}",
        about.get("reason"),
    ]
    return [one_line(f"{title}: {' · '.join(filter(None, facts))}")]


def block(node: records.Node) -> list[str]:
    parent = node.get("parent")
    holder = node.get("document") or (parent and parent.get("ref")) or "unknown"
    lines = [f"Block: {node.get('block_id') or node['id']}", f"Document: {holder}"]
    if version := node.get("changed_version"):
        lines.append(f"Last changed: version {version}")
    lines.append(hanging(f"Text:\n{node.get('text') or ''}"))
    if pin := node.get("pin"):
        removed = f" in version {pin['removed_version']}" if pin.get("removed_version") else ""
        lines.append(f"Since version {pin['version']}: {pin['state']}{removed}")
        if pin["state"] != "unchanged":
            lines.append(hanging(f"Text at version {pin['version']}:\n{pin['text']}"))
    return lines


def graph(inward: records.Links | None, outward: records.Links | None) -> list[str]:
    return [*section("Referenced by", _edges(inward)), *section("Links", _edges(outward))]


def _edges(answer: records.Links | None) -> list[str] | None:
    if answer is None:
        return None
    rows = []
    for edge in answer.get("edges") or []:
        node = edge["node"]
        facts = [edge["kind"], node.get("ref") or f"{node['kind']} {node['id']}"]
        if at := edge.get("block"):
            facts.append(f"at block {at.get('block_id') or at['id']}")
        if excerpt := edge.get("excerpt"):
            facts.append(head(one_line(excerpt["text"]), 200))
        rows.append(one_line("- " + " · ".join(facts)))
    return rows
