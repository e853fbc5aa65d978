"""Chooses what goes into one parcel."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from envoy_channel.delivery.brakes import FloodBrake
from envoy_channel.delivery.digest import BUDGET, digest
from envoy_channel.delivery.letters import SEPARATOR, Lane, Letter, cut, fitting
from envoy_channel.session.backlog import DIRECT, EVENTS, Backlog

MOST_LETTERS = 200

Hold = Callable[[Sequence[Letter]], None]
"""Moves letters to the spool."""


class Packed(NamedTuple):
    texts: list[str]
    letters: list[Letter]
    covered: list[int]


def for_wake(backlog: Backlog, room: int, floods: FloodBrake, hold: Hold, now: float) -> Packed:
    packed = Packed([], [], [])
    direct = backlog.first(DIRECT, MOST_LETTERS)
    room, count = _fill(packed, direct, room, hold)
    waiting = backlog.count(events=True)
    if count < len(direct) or not waiting or floods.due(waiting, now) > now:
        return packed
    if not floods.is_flood(waiting, now):
        _, count = _fill(packed, backlog.first(EVENTS, MOST_LETTERS), room, hold)
        floods.shown(count, now)
    elif room >= BUDGET or not packed.texts:
        hold([letter for letter in backlog.memory if letter.lane is Lane.EVENTS])
        if backlog.spool:
            flood = backlog.spool.flood(backlog.out)
            packed.texts.append(digest(flood))
            packed.covered.extend(flood.rows)
            floods.digested(now)
    return packed


def for_reading(backlog: Backlog, room: int, hold: Hold) -> Packed:
    """What is pending, with no brake; once that is gone, what digests and cuts stood for."""
    packed = Packed([], [], [])
    letters = backlog.first(list(Lane), MOST_LETTERS)
    if not letters and backlog.spool:
        # One that is too large must not stand in the way of those behind it for ever.
        covered = backlog.spool.covered(backlog.out, MOST_LETTERS)
        letters = sorted(covered, key=lambda letter: len(letter.text) > room)
    _fill(packed, letters, room, hold)
    return packed


def _fill(packed: Packed, letters: Sequence[Letter], room: int, hold: Hold) -> tuple[int, int]:
    """Add as many as fit. Returns the room left, and how many that was."""
    whole, left = fitting(letters, room)
    packed.texts.extend(letter.text for letter in whole)
    packed.letters.extend(whole)
    if packed.texts or not letters:
        return left, len(whole)
    large = letters[0]
    if large.row is None:
        hold([large])
    assert large.row is not None
    packed.texts.append(cut(large, room))
    packed.covered.append(large.row)
    return -len(SEPARATOR), 1
