"""What a command declares, and the checks that it passes before anything is sent."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from envoy_channel.dispatch import refs
from envoy_channel.dispatch.fields import Field, Text, shown
from envoy_channel.dispatch.grammar import ReadFile
from envoy_channel.dispatch.refs import Ref
from envoy_channel.protocol.asks import DEFAULT_ISSUE, DEFAULT_PROJECT

if TYPE_CHECKING:
    from envoy_channel.dispatch.call import Call

ISSUE_FORM = f"{refs.ISSUE}|{refs.EXTERNAL}", "an issue key such as OPS-7, or owner/repo#12"
PROJECT_FORM = refs.PROJECT, "a project key such as OPS"
REPOSITORY_FORM = refs.REPOSITORY, "owner/name"

EXAMPLE_ID = "5f0c1a7e-3b52-4c8d-9e61-2a7d4b9c0e13"
MAX_BODY = 32_000
STATUSES = "triage icebox backlog todo in_progress testing needs_review retro done"

THE_ISSUE = Text("issue", "The issue", required=True, form=ISSUE_FORM)
THE_PROJECT = Text("project", "The project", required=True, form=PROJECT_FORM)
ISSUE = Text("issue", "The issue", form=ISSUE_FORM)
PROJECT = Text("project", "The project, for a document on no issue", form=PROJECT_FORM)
ARTIFACT = Text("artifact", "A document, by id, slug or file name; `spec` is the issue's own")
OWNER = (ISSUE, PROJECT, ARTIFACT, Text("ref", "A dispatch:// address or a dashboard URL"))


class Surroundings(NamedTuple):
    """All that local checks know of the world."""

    read_file: ReadFile
    dashboards: Sequence[str] | None = None
    """Where dashboard URLs may point; None when no server is known."""
    local: bool = False
    """Whether the server is our hub, local or a team's, which has a default project and issue."""
    assigned_issue: Callable[[], str | None] = lambda: None
    """The issue that the environment names. Raises ValueError if it is unusable."""


class Command:
    """A subclass is one command. The first line of its docstring sums it up; the rest is help."""

    fields: ClassVar[Sequence[Field]] = ()
    example: ClassVar[str] = ""
    """The flags of a typical call."""
    local_default: ClassVar[str] = ""
    """`issue` or `project`: what the local hub's default fills in when no owner is given."""
    names_code: ClassVar[bool] = False
    """Whether a refusal is printed with its code, which callers of this command act on."""

    def __init__(self, args: dict[str, Any], surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.problems: list[str] = []
        self.args = dict(args)
        """The arguments that passed their own checks."""
        self.given = set(args)
        """The names of all the arguments, those that failed included."""
        self._fill_in_owner()
        for field in self.fields:
            if field.name in self.args:
                if found := list(field.problems(self.args[field.name], field.flag)):
                    self.problems += found
                    del self.args[field.name]
            elif field.required and field.name not in self.given:
                self.problems.append(f"{field.flag} is required")
        self.check()

    def check(self) -> None:
        """Add the problems that lie between arguments, and prepare what `run` needs."""

    def run(self, call: Call) -> list[str]:
        """Do it, and return the lines to print. Only called when there are no problems."""
        raise NotImplementedError

    def needs_owner(self) -> bool:
        return not self.given & {"issue", "project", "ref"}

    def _fill_in_owner(self) -> None:
        if not self.needs_owner():
            return
        try:
            takes_issue = any(field.name == "issue" for field in self.fields)
            if takes_issue and (issue := self.surroundings.assigned_issue()):
                self.args["issue"] = issue
            elif self.surroundings.local and self.local_default:
                defaults = {"issue": DEFAULT_ISSUE, "project": DEFAULT_PROJECT}
                self.args[self.local_default] = defaults[self.local_default]
        except ValueError as error:
            self.problems.append(str(error))
            self.given.add("issue")
        self.given |= set(self.args)

    def pick(self, *names: str) -> dict[str, Any]:
        """Those of the arguments `names` that were given."""
        return {name: self.args[name] for name in names if name in self.args}

    def flag(self, name: str) -> str:
        return next(field.flag for field in self.fields if field.name == name)

    def uses(self, name: str) -> bool:
        """Whether `name` was given, other than as a switch turned off."""
        return name in self.given and self.args.get(name) is not False

    def refuse_together(self, one: str, *others: str) -> None:
        for other in others:
            if self.uses(one) and self.uses(other):
                flags = f"{self.flag(one)} and {self.flag(other)}"
                self.problems.append(f"{flags} exclude each other; give one")

    def require_any(self, *names: str) -> None:
        if not self.given.intersection(names):
            self.problems.append(f"give at least one of {', '.join(map(self.flag, names))}")

    def require_for(self, name: str, needed: str) -> None:
        if self.uses(name) and not self.uses(needed):
            self.problems.append(f"{self.flag(name)} needs {self.flag(needed)}")

    def reference(self, name: str) -> Ref | None:
        """The argument `name` as a reference, unless it is absent or a problem."""
        try:
            if name in self.args:
                return refs.parse(self.args[name], self.surroundings.dashboards)
        except ValueError as error:
            self.problems.append(f"{self.flag(name)} {error}")
        return None

    def item(self, name: str, kind: str, *, prefix: str = "", blocks: bool = False) -> Ref | None:
        """The argument `name` as an ask, comment or message. A bare id gives a Ref with no holder.

        `prefix` says where the start of an id is enough: `anywhere`, or in a `reference`.
        """
        if (text := self.args.get(name)) is None:
            return None
        if is_ref := refs.looks_like_ref(text):
            if (ref := self.reference(name)) is None:
                return None
        else:
            ref = Ref(kind=kind, item=refs.uuid(text) or text)
        short = prefix == "anywhere" or (prefix == "reference" and is_ref)
        known = refs.is_prefix(ref.item) if short else refs.uuid(ref.item)
        if ref.kind == kind and known and (blocks or not ref.block):
            return ref
        size = "8 or more characters of its id" if prefix == "anywhere" else "its full id"
        block = ", which may end in #b-<block id>" if blocks else ""
        self.problems.append(
            f"{self.flag(name)} must name one {kind}, by {size} or as "
            f"dispatch://KEY/{kind}/<id>{block}; {shown(text)} does not"
        )
        return None


def issue_from_variable(value: str, repository: Callable[[], str | None]) -> str | None:
    """What `LEGION_ISSUE` names. A bare number is an issue of the checkout's GitHub repository."""
    value = value.strip()
    if re.fullmatch("#?[0-9]+", value):
        if name := repository():
            return f"{name}#{value.lstrip('#')}"
        raise ValueError(f"LEGION_ISSUE is {value}, but no GitHub repository is checked out here")
    if value and not re.fullmatch(ISSUE_FORM[0], value):
        raise ValueError(f"LEGION_ISSUE must be {ISSUE_FORM[1]}, not {shown(value)}")
    return value or None
