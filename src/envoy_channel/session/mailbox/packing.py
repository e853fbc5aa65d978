"""Chooses what goes into one batch."""

from collections.abc import Sequence
from typing import NamedTuple

from envoy_channel.cards.digest import BUDGET, digest
from envoy_channel.session.mailbox.brakes import FloodBrake
from envoy_channel.session.mailbox.messages import SEPARATOR, PendingMessage, Priority, cut, fitting
from envoy_channel.session.mailbox.queue import DIRECT, EVENTS, MessageQueue

MOST_MESSAGES = 200


class Packed(NamedTuple):
    texts: list[str]
    messages: list[PendingMessage]
    covered: list[int]


def for_wake(backlog: MessageQueue, room: int, floods: FloodBrake, now: float) -> Packed:
    packed = Packed([], [], [])
    room, all_in = _fill(packed, backlog.first(DIRECT, MOST_MESSAGES, room), room, backlog)
    waiting = backlog.count(events=True)
    if not (all_in and waiting) or floods.due(waiting, now) > now:
        return packed
    if not floods.is_flood(waiting, now):
        direct = len(packed.texts)
        _fill(packed, backlog.first(EVENTS, MOST_MESSAGES, room), room, backlog)
        floods.shown(len(packed.texts) - direct, now)
    elif room >= BUDGET or not packed.texts:
        if flood := backlog.flood():
            packed.texts.append(digest(flood))
            packed.covered.extend(flood.rows)
        else:  # With nowhere to keep the rest, one page of events takes the digest's turn.
            _fill(packed, backlog.first(EVENTS, MOST_MESSAGES, room), room, backlog)
        floods.digested(now)
    return packed


def for_reading(backlog: MessageQueue, room: int) -> Packed:
    """What is pending, with no brake; once that is gone, what digests and cuts stood for."""
    packed = Packed([], [], [])
    messages = backlog.first(list(Priority), MOST_MESSAGES, room) or backlog.passed_over(room)
    _fill(packed, messages, room, backlog)
    return packed


def _fill(
    packed: Packed, messages: Sequence[PendingMessage], room: int, backlog: MessageQueue
) -> tuple[int, bool]:
    """Add as many as fit. Returns the room left, and whether that was all of them."""
    whole, left = fitting(messages, room)
    packed.texts.extend(message.text for message in whole)
    packed.messages.extend(whole)
    if packed.texts or not messages:
        return left, len(whole) == len(messages)
    large = messages[0]
    if large.row is None and not backlog.hold([large]):
        # A cut would point at nothing. It stays pending, and does not hold up the others.
        others = [x for x in messages if x.row is not None or len(x.text) <= room]
        return _fill(packed, others, room, backlog)
    assert large.row is not None
    packed.texts.append(cut(large, room))
    packed.covered.append(large.row)
    return -len(SEPARATOR), len(messages) == 1
