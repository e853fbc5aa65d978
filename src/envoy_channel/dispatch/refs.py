"""The ways to name something in Dispatch: keys, ids, `dispatch://` addresses and dashboard URLs."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from envoy_channel.dispatch.fields import shown

PROJECT = "[A-Z][A-Z0-9]{1,9}"
ISSUE = PROJECT + "-[0-9]+"
REPOSITORY = r"[\w.-]+/[\w.-]+"
EXTERNAL = REPOSITORY + "#[0-9]+"
SPEC = "spec"

_ITEMS = ("ask", "comment", "message")
_FORMS = (
    "dispatch://KEY, then /spec, /log, /children, /artifact/<slug>, /ask/<id>, /comment/<id> or "
    "/message/<id>; or dispatch://PROJECT/artifact/<slug>"
)


class Ref(NamedTuple):
    """Something in Dispatch. Its holder is an `issue`, a `project` or an `agent`'s conversation."""

    issue: str = ""
    project: str = ""
    agent: str = ""
    document: str = ""
    """A slug or `spec`; when it came from a flag, an id or a file name too."""
    kind: str = ""
    """`log`, `children`, or the kind of `item`: `ask`, `comment` or `message`."""
    item: str = ""
    block: str = ""
    version: int | None = None
    """Of the block if there is one, else of the document."""

    @property
    def address(self) -> str:
        parts = [self.issue or self.project or f"agent/{self.agent}"]
        if self.issue and self.document == SPEC:
            parts.append(SPEC)
        elif self.document:
            parts += ["artifact", quote(self.document, safe="")]
        text = "dispatch://" + "/".join(filter(None, [*parts, self.kind, self.item]))
        if self.block:
            text += "#b-" + re.sub(r"[_.~]", _percent, quote(self.block, safe=""))
        return f"{text}@v{self.version}" if self.version else text

    @property
    def owner(self) -> "Ref":
        """The issue, or the project document, that takes asks and comments."""
        if self.issue:
            return Ref(issue=self.issue)
        return Ref(project=self.project, agent=self.agent, document=self.document)

    @property
    def label(self) -> str:
        return self.issue or "/".join(filter(None, [self.project or self.agent, self.document]))

    @property
    def holder_path(self) -> tuple[str, str]:
        if self.issue:
            return "issues", self.issue
        return ("projects", self.project) if self.project else ("agents", self.agent)


def looks_like_ref(text: str) -> bool:
    return "://" in text


def parse(text: str, dashboards: Sequence[str] | None) -> Ref:
    """Raises ValueError with words to follow the name of a flag.

    A URL must be under one of `dashboards`; None takes any, for when no server is known.
    """
    if text.startswith("dispatch://"):
        return _from_address(text, text.removeprefix("dispatch://"))
    if not text.lower().startswith(("http://", "https://")):
        raise ValueError(f"{shown(text)} is not a reference; use {_FORMS}")
    url = urlsplit(text)
    bases = [""] if dashboards is None else [_path_on(text, base) for base in dashboards]
    for base in bases:
        if base is not None and url.path.startswith(base + "/"):
            steps = url.path.removeprefix(base).strip("/").split("/")
            address = _dashboard_address(steps, dict(parse_qsl(url.query)))
            return _from_address(text, address + f"#{url.fragment}" * url.fragment.startswith("b-"))
    raise ValueError(f"{shown(text)} is not on this Dispatch; give a dispatch:// address")


def _path_on(url: str, base: str) -> str | None:
    """The path of `base`, if `url` has its origin."""
    one, other = (
        (parts.scheme, parts.hostname, parts.port or {"https": 443}.get(parts.scheme, 80))
        for parts in (urlsplit(url), urlsplit(base))
    )
    return urlsplit(base).path if one == other else None


def _dashboard_address(steps: list[str], query: dict[str, str]) -> str:
    item = next((f"/{kind}/{query[kind]}" for kind in ("ask", "comment") if kind in query), "")
    version = query.get("v") or query.get("version")
    pin = f"@v{version}" if version else ""
    match steps:
        case ["issues", key] | ["issues", key, "spec"] | ["issues", key, "artifacts", _] if item:
            return key + item
        case ["issues", key, "artifacts", slug]:
            return f"{key}/artifact/{slug}{pin}"
        case ["issues", key, "asks" | "comments" | "messages" as kinds, identifier]:
            return f"{key}/{kinds[:-1]}/{identifier}"
        case ["issues", key, *view]:
            return "/".join([key, *(["log"] if view == ["conversation"] else view)]) + pin
        case ["projects", key, "documents", slug]:
            return f"{key}/artifact/{slug}{item or pin}"
        case ["agents", session, "artifacts", slug]:
            return f"agent/{session}/artifact/{slug}{pin}"
    return ""


def _from_address(text: str, address: str) -> Ref:
    path, hashed, fragment = address.partition("#")
    path, version = _unpinned(path.removesuffix("/"))
    ref = _from_steps([unquote(step) for step in path.split("/")])
    if ref is None or re.search(r"\s", address):
        raise ValueError(f"{shown(text)} is not a reference; use {_FORMS}")
    if ref.item and ((ref.issue and ref.document) or version or "@" in ref.document):
        plain = ref._replace(document="" if ref.issue else ref.document.partition("@")[0])
        raise ValueError(f"{shown(text)} is not how a {ref.kind} is named; use {plain.address}")
    if "@" in ref.document or (version and not ref.document):
        raise ValueError(f"{shown(text)}: a version is @v1 or later, after a document or a block")
    if not hashed:
        return ref._replace(version=version)
    block, pin = _unpinned(fragment)
    if not re.fullmatch("b-[^@#]+", block) or not (ref.document or ref.item) or version:
        raise ValueError(f"{shown(text)}: a block is <document or item>#b-<id>, then any @v<N>")
    return ref._replace(block=unquote(block[2:]), version=pin)


def _from_steps(steps: list[str]) -> Ref | None:
    holder, *rest = steps
    if "" in steps:
        return None
    if holder == "agent":
        is_upload = len(rest) == 3 and rest[1] == "artifact"
        return Ref(agent=rest[0], document=rest[2]) if is_upload else None
    if re.fullmatch(ISSUE, holder):
        ref = Ref(issue=holder)
    elif re.fullmatch(PROJECT, holder) and rest[:1] == ["artifact"]:
        ref = Ref(project=holder)
    else:
        return None
    match rest:
        case ["spec", *rest]:
            ref = ref._replace(document=SPEC)
        case ["artifact", slug, *rest]:
            ref = ref._replace(document=slug)
    match rest:
        case ["log" | "children" as view] if not ref.document:
            return ref._replace(kind=view)
        case [kind, item] if kind in (_ITEMS if ref.issue else _ITEMS[:2]):
            return ref._replace(kind=kind, item=uuid(item) or item)
    return None if rest else ref


def _unpinned(text: str) -> tuple[str, int | None]:
    before, pinned, digits = text.rpartition("@v")
    if pinned and digits.isdecimal() and len(digits) < 10 and int(digits):
        return before, int(digits)
    return text, None


def _percent(found: re.Match[str]) -> str:
    return f"%{ord(found[0]):02X}"


def uuid(text: str) -> str | None:
    """`text` in lower case with dashes, if it is any usual spelling of a UUID."""
    bare = text.lower().removeprefix("urn:uuid:")
    if bare[:1] + bare[-1:] == "{}":
        bare = bare[1:-1]
    digits = bare.replace("-", "")
    dashed = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
    return dashed if len(digits) == 32 and _is_hex(digits) and bare in (digits, dashed) else None


def is_prefix(text: str) -> bool:
    """Whether `text` can be the start of a UUID, with enough digits to tell it from others."""
    digits = text.lower().replace("-", "")
    return 8 <= len(digits) <= 32 and _is_hex(digits)


def starts(identifier: str, prefix: str) -> bool:
    return identifier.replace("-", "").startswith(prefix.lower().replace("-", ""))


def _is_hex(text: str) -> bool:
    return not text.strip("0123456789abcdef")
