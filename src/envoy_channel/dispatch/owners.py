"""Works out what `--issue`, `--project`, `--artifact` and `--ref` name together.

Nothing that was given is silently dropped: where they disagree, the call is refused.
"""

from envoy_channel.dispatch.command import Command
from envoy_channel.dispatch.refs import Ref


def named_owner(command: Command, ref: Ref | None, *, bare_project: bool = False) -> Ref | None:
    """The flags merged into `ref`. None when there is a problem, which has then been added."""
    args = command.args
    problems = command.problems
    given = command.given & {"issue", "project", "artifact", "ref"}
    if given >= {"issue", "project"}:
        problems.append("--issue and --project name two owners; give one")
        return None
    flags = Ref(args.get("issue", ""), args.get("project", ""), "", args.get("artifact", ""))
    if given - {"ref"} - set(args) or not (ref or flags.issue or flags.project):
        if not given - {"artifact"}:
            problems.append(f"name an owner: {_ways(command)}")
        return None
    if problem := _disagreement(flags, ref) if ref else None:
        problems.append(problem)
        return None
    target = ref._replace(document=ref.document or flags.document) if ref else flags
    if target.project and not target.document and not bare_project:
        problems.append("--project needs --artifact, to name one of the project's documents")
        return None
    return target


def whole_owner(command: Command, *, stored_versions: bool = False) -> Ref | None:
    """An issue or a document: what a command acts on, unless it reads any reference at all.

    Only a command that reads `stored_versions` takes a version, or a conversation's upload.
    """
    ref = command.reference("ref")
    if ref and (ref.kind or ref.block):
        whole = ref._replace(block="", version=None) if not ref.kind else ref.owner
        command.problems.append(
            f"--ref {ref.address} names a part that this command would ignore; "
            f"use {whole.address}, or see the part with dispatch read"
        )
    elif ref and ref.agent and not stored_versions:
        command.problems.append(f"--ref {ref.address} can only be read, with dispatch doc-read")
    elif ref and ref.version and not stored_versions:
        command.problems.append(
            f"this command acts on the live document; drop @v{ref.version} from --ref"
        )
    return named_owner(command, ref)


def check_same_owner(command: Command, name: str, item: Ref | None, target: Ref | None) -> None:
    """Refuse the argument `name` if it is an address under another issue or project."""
    if not (item and target and (item.issue or item.project)) or "#" in target.issue:
        return
    if item.holder_path != target.holder_path:
        command.problems.append(f"{command.flag(name)} is on {item.label}, not on {target.label}")


def _disagreement(flags: Ref, ref: Ref) -> str | None:
    if (flags.issue or flags.project) and flags.holder_path != ref.holder_path:
        flag = f"--issue {flags.issue}" if flags.issue else f"--project {flags.project}"
        return f"{flag} and --ref {ref.address} name two owners; give one"
    if flags.document and ref.document not in ("", flags.document):
        return f"--artifact {flags.document} and --ref {ref.address} name two documents; give one"
    if flags.document and ref.kind and not ref.document:
        return f"--ref {ref.address} is no document, so --artifact would be dropped; give one"
    return None


def _ways(command: Command) -> str:
    has_ref = any(field.name == "ref" for field in command.fields)
    return "--issue, or --project" + (" with --artifact, or --ref" if has_ref else "")
