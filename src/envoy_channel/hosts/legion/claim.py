"""A worker's claim on an issue, and which phases are its own."""

from dataclasses import dataclass, field

from envoy_channel.protocol.http import Json

PHASES = (
    "admitted",
    "planning",
    "implementing",
    "testing",
    "reviewing",
    "accepting",
    "retro",
    "merging",
    "done",
    "held",
)
_WORKED = {
    "planner": ("planning",),
    "implementer": ("implementing", "retro"),
    "tester": ("testing",),
    "reviewer": ("reviewing",),
    "architect": ("accepting",),
    "merger": ("merging",),
}


@dataclass(frozen=True, kw_only=True)
class Claim:
    """The daemon's answer to a registration. It is never written anywhere."""

    session_id: str
    token: str
    """Also the name of the Envoy role that the worker holds."""
    tree: str
    """The root of the tree of issues that `issue` belongs to."""
    issue: str
    role: str
    generation: int
    secret: str = field(repr=False)

    @property
    def is_architect(self) -> bool:
        return self.role == "architect"

    def works(self, record: Json) -> bool:
        """Whether the phase that an issue's record is in belongs to this role."""
        return record.get("phase") in _WORKED.get(self.role, ())

    def architect_role(self, project: str, record: Json | None) -> str:
        """The Envoy role of the issue's own architect while it has one, else of the tree's."""
        architect = (record or {}).get("architect")
        own = isinstance(architect, dict) and architect.get("state") not in ("retired", "failed")
        return f"legion-{project}-{(self.issue if own else self.tree).lower()}-architect"
