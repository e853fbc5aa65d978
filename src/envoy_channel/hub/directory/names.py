"""The rules of names: which ones an address such as `ann:reviewer@api` can mean. No I/O.

A name that a person gave has an inbox of its own, so its mail outlives any one conversation.
Every other name is an alias for one session's id.
"""

import functools
import hashlib
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envoy_channel.util.text import one_line, printable

# No session's id has a colon, so these inboxes are never a session's own.
NAME = "name:"
ROLE = "role:"
PERSON = "person:"

EVERYONE = "all"
PERSON_WORDS = ("person", "script")
"""A script acts for its person, so both are answered in one inbox."""
NAME_LENGTH = 100

_ADJECTIVES = """amber bold brave brisk calm clever cosy crisp eager early fair fancy fleet fond
frank fresh gentle glad golden grand happy hardy honest jolly keen kind lively loyal lucky mellow
merry mild neat nimble plucky proud quick quiet rapid ready rosy shiny silver snug steady sunny
swift tidy warm witty"""
_ANIMALS = """badger bear beaver bison camel crane deer dove eagle falcon ferret finch fox gecko
goose hare hawk heron horse koala lark lemur lion llama lynx magpie moose newt otter owl panda
parrot pony puffin rabbit raven robin salmon seal sparrow stork swan tiger toad trout turtle walrus
whale wolf zebra"""


class Viewpoint(NamedTuple):
    """Where an address is written. What it leaves out is taken from here."""

    member: str = ""
    project_id: str = ""


class Name(NamedTuple):
    text: str
    inbox: str
    member: str
    project_id: str
    project_name: str

    @property
    def given(self) -> bool:
        return self.inbox.startswith(NAME)

    def spellings(self, viewpoint: Viewpoint) -> Iterator[str]:
        """The ways to write it, shortest first."""
        name = self.text if self.member == viewpoint.member else f"{self.member}:{self.text}"
        if not self.project_id or viewpoint.project_id in ("", self.project_id):
            yield name
        if self.project_id:
            yield f"{name}@{self.project_name}"
            yield f"{name}@{self.project_id}"


class NameIndex:
    """Every name that the hub knows, found by its folded text."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, Name]] = {}

    def __contains__(self, text: str) -> bool:
        return fold(text) in self._names

    def add(self, name: Name) -> None:
        self._names.setdefault(fold(name.text), {})[name.inbox] = name

    def remove(self, name: Name) -> None:
        key = fold(name.text)
        same = self._names.get(key, {})
        same.pop(name.inbox, None)
        if not same:
            self._names.pop(key, None)

    def all_given(self, text: str, member: str) -> list[Name]:
        """That name wherever the member has given it."""
        same = self._names.get(fold(text), {}).values()
        return [name for name in same if name.given and name.member == member]

    def given(self, text: str, place: Viewpoint) -> Name | None:
        """The name that a person gave in exactly that project."""
        same = self.all_given(text, place.member)
        return next((name for name in same if name.project_id == place.project_id), None)

    def lookup(self, address: str, viewpoint: Viewpoint) -> list[Name]:
        """What `address` can mean. The writer's own project hides all the others."""
        for member, text, project in _readings(fold(address), fold(viewpoint.member)):
            found = [
                name
                for name in self._names.get(text, {}).values()
                if fold(name.member) == member and _is_in(name, project)
            ]
            own = [name for name in found if name.project_id == viewpoint.project_id]
            if own and viewpoint.project_id:
                return [name for name in own if name.given] or own
            if found:
                return found
        return []


def fold(text: str) -> str:
    """`text` without what does not count in an address: case, Unicode form and spacing."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return one_line(text).lower()


def tidy(text: str) -> str:
    return one_line(printable(text))[:NAME_LENGTH].strip()


@functools.lru_cache(256)
def usable(text: str) -> str:
    """`text` as a name. Empty for a word that is another address, so that none can pose as it."""
    name = tidy(text)
    folded = fold(name)
    return "" if folded in (EVERYONE, *PERSON_WORDS) or folded.startswith(ROLE) else name


def name_inbox(text: str, viewpoint: Viewpoint) -> str:
    identity = "\0".join((*viewpoint, fold(text)))
    return NAME + hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:24]


def person_inbox(member: str) -> str:
    return PERSON + (member or "~")


def made_up(session_id: str) -> Iterator[str]:
    """Names that a person can say, for a session that has none. The first is often free."""
    adjectives = _ADJECTIVES.split()
    animals = _ANIMALS.split()
    digest = hashlib.sha256(session_id.encode()).digest()
    for first, second in zip(digest[::2], digest[1::2], strict=True):
        pair = f"{adjectives[first % len(adjectives)]}-{animals[second % len(animals)]}"
        yield pair
    yield f"{pair}-{digest.hex()[:6]}"


def nearest(address: str, names: Iterable[Name]) -> list[Name]:
    """The names that someone who wrote `address` may have meant, the likeliest first."""
    import difflib  # Only a refusal needs it.

    wanted = fold(address).partition("@")[0].rpartition(":")[2]
    matcher = difflib.SequenceMatcher(b=wanted)
    scored = []
    for name in names:
        text = fold(name.text)
        matcher.set_seq1(text)
        is_part = len(wanted) > 2 and wanted in text
        if is_part or (matcher.quick_ratio() > 0.65 and matcher.ratio() > 0.65):
            scored.append((-matcher.ratio(), name))
    return [name for _, name in sorted(scored)]


def _readings(address: str, own_member: str) -> Iterator[tuple[str, str, str]]:
    """Each member, name and project that `address` can stand for. A name may hold `:` or `@`."""
    splits = [(own_member, address)]
    member, colon, rest = address.partition(":")
    if colon:
        splits.append((member, rest))
    for member, rest in splits:
        yield member, rest, ""
        for at, character in enumerate(rest[:-1]):
            if character == "@":
                yield member, rest[:at], rest[at + 1 :]


def _is_in(name: Name, project: str) -> bool:
    """A project is written as its name, or as the end of its id: `api`, `acme/api`."""
    if not project or project == fold(name.project_name):
        return True
    return f"/{fold(name.project_id)}".endswith(f"/{project}")
