"""What a write tells the session beyond its result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.refs import Ref
from envoy_channel.protocol import subjects
from envoy_channel.protocol.asks import DEFAULT_ISSUE
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.settings import envoy
from envoy_channel.settings.outcomes import Deployment
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import counted, head, one_line

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_LISTENER_SECONDS = 1.5
_MANY_WRITES, _TOO_MANY_WRITES = 3, 6


def after_write(call: Call, owner: Ref, answer: records.Written, *kinds: str) -> list[str]:
    """The hint to subscribe, then the server's advice of these `kinds`, in a fixed order."""
    advice = answer.get("advice") or {}
    lines = list(_subscribe_hint(call, owner))
    for kind, say in _ADVICE.items():
        if kind in kinds:
            lines += say(call, owner, advice)
    return lines


def note_following(call: Call, ask_id: str, owner: Ref) -> None:
    call.details |= {"ask": ask_id, "follows": {"ask": ask_id}}
    if call.shown.first_time("follows", ask_id):
        call.notices.append(
            f"Following ask {ask_id} on {owner.label}: its answer and replies come straight to "
            f"this session, so do not poll. To stop: dispatch follow --ask {ask_id} "
            "--action unfollow"
        )


def _plain_openers(_call: Call, _owner: Ref, advice: records.Advice) -> Iterator[str]:
    openers = advice.get("unparsed_openers")
    if openers and openers["count"]:
        examples = "; ".join(map(one_line, openers.get("examples", [])))
        yield (
            f"{counted(openers['count'], ':::ask{…} opener')} stored as plain text, asking nobody. "
            f"An opener must start its own line, unescaped. Found: {examples}"
        )


def _no_decisions(_call: Call, _owner: Ref, advice: records.Advice) -> Iterator[str]:
    if advice.get("decision_blocks") == 0:
        yield (
            "This spec asks nobody anything. Add an :::ask block for each open decision, "
            "or run dispatch request-approval when it is ready."
        )


def _triage(call: Call, owner: Ref, advice: records.Advice) -> Iterator[str]:
    in_triage = advice.get("issue_status") == "triage"
    ours_to_move = not advice.get("legion_managed_status")
    if in_triage and ours_to_move and call.shown.first_time("advice", owner.label):
        yield (
            f"{owner.label} is still in triage. If you are working on it: "
            f"dispatch issue-update --issue {owner.label} --status in_progress"
        )


def _open_asks(_call: Call, owner: Ref, advice: records.Advice) -> Iterator[str]:
    if asks := advice.get("your_open_asks"):
        listed = (f'"{head(one_line(ask["question"]), 80)}" ({ask["id"]})' for ask in asks[:2])
        more = f" and {len(asks) - 2} more" if len(asks) > 2 else ""
        yield (
            f"You still have open on {owner.label}: {', '.join(listed)}{more}. "
            "If this settles one, close it with dispatch resolve-ask."
        )


def _stale_approval(_call: Call, _owner: Ref, advice: records.Advice) -> Iterator[str]:
    if stale := advice.get("superseded_approval"):
        yield (
            f"Version {stale['version']} makes the approval of version {stale['approved_version']} "
            f"by {stale['approved_by']} stale. Ask again with dispatch request-approval."
        )


def _unanswered_writes(_call: Call, owner: Ref, advice: records.Advice) -> Iterator[str]:
    count = advice.get("session_writes_since_human") or 0
    if count >= _MANY_WRITES:
        stop = count >= _TOO_MANY_WRITES
        next_step = "Stop posting there until one replies." if stop else "Post only what is new."
        yield f"Posted. That is {count} posts on {owner.label} since a person wrote. {next_step}"


_ADVICE = {
    "openers": _plain_openers,
    "decisions": _no_decisions,
    "triage": _triage,
    "asks": _open_asks,
    "approval": _stale_approval,
    "writes": _unanswered_writes,
}


def _subscribe_hint(call: Call, owner: Ref) -> Iterator[str]:
    # Every session shares the local hub's default issue, and needs only its own asks there.
    if (
        owner.agent
        or not (owner.issue or owner.project)
        or (call.our_hub and owner.issue == DEFAULT_ISSUE)
    ):
        return
    about = f"issue.{owner.issue}" if owner.issue else f"document.{owner.project}.{owner.document}"
    topic = f"{subjects.ROOT}dispatch.{about}"
    followed = _followed_topics(call)
    if followed is not None and not any(
        subjects.overlap(one, f"{topic}.any.event") for one in followed
    ):
        yield f"For every event on {owner.label}: envoy_subscribe {topic}.>"


def _followed_topics(call: Call) -> list[str] | None:
    """None when that cannot be learned."""
    try:
        if call.local:
            from envoy_channel.net import local_hub

            found: object = local_hub.find(call.env)
        else:
            in_claude = call.host == "claude"
            found = envoy.resolve(
                call.env, rule="claude" if in_claude else "command", inbound=False
            )
        if not isinstance(found, Deployment):
            return None
        listener = HubApi(found.url, found.token)
        path = f"/v1/interests/{call.session_id}"
        answer = call.run(listener.call("GET", path, attempts=1, timeout=_LISTENER_SECONDS))
    except EnvoyError as error:
        return [] if isinstance(error, HubError) and error.status == 404 else None
    return [str(topic) for topic in answer.get("topics") or []]
