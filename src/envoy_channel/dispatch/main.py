"""`dispatch <command> [flags]`.

Everything goes to standard output, refusals included, as that is what the model reads.
"""

import json
import os
import sys
from collections.abc import Mapping

# First, so that what it defers is not loaded through another module.
from envoy_channel.net.blocking import Connections

# isort: split
from envoy_channel.dispatch import catalog, machine, output
from envoy_channel.dispatch.call import NO_HOST, Call
from envoy_channel.dispatch.command import Command, Surroundings, issue_from_variable
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.fields import shown
from envoy_channel.dispatch.grammar import CommandLine, closest
from envoy_channel.dispatch.output import harmless
from envoy_channel.dispatch.state import SessionFolder, now_iso
from envoy_channel.net import servers
from envoy_channel.protocol import team
from envoy_channel.settings import dispatch as settings
from envoy_channel.settings.old_places import checkout_warning
from envoy_channel.settings.outcomes import DispatchServer, Local, Off
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import head, one_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from envoy_channel.dispatch.manual import Manual

HOSTS = ("claude", "omp", "opencode")
REFUSED = 1
UNUSABLE = 2
INTERRUPTED = 130


class BadArguments(EnvoyError):
    def __init__(self, name: str, problems: list[str]) -> None:
        super().__init__(_manual(os.environ).refusal(name, problems))


def main(argv: list[str]) -> int:
    env = os.environ
    name, *words = argv or ["--help"]
    tool = f"dispatch_{name.replace('-', '_')}" if name in catalog.MODULES else "dispatch"
    try:
        _print(_answer(env, name, words, tool))
    except KeyboardInterrupt:
        _print("dispatch: interrupted; a write that was under way may have been made")
        return INTERRUPTED
    except EnvoyError as error:
        refused = isinstance(error, BadArguments | DispatchError)
        text = harmless(str(error) if refused else f"dispatch: {one_line(str(error))}")
        _print(text)
        if "--dry-run" not in words:
            _record_failure(env, tool, text)
        return REFUSED if refused else UNUSABLE
    return 0


def _answer(env: Mapping[str, str], name: str, words: list[str], tool: str) -> str:
    if name not in catalog.MODULES and name != "--help":
        hint = closest(name, catalog.MODULES) or "; dispatch --help lists them"
        raise EnvoyError(f"unknown command {shown(name)}{hint}")
    if "--help" in (name, *words):
        return _manual(env).overview() if name == "--help" else _manual(env).command_help(name)
    kind = catalog.load(name)
    line = CommandLine(kind.fields, words, machine.read_file)
    if line.problems:
        raise BadArguments(name, line.problems)
    host, session_id = (NO_HOST, NO_HOST) if _person_reads(env, name) else _identity(env)
    folder = SessionFolder(env, session_id)
    server = _server(env, dry_run=line.dry_run)
    command = kind(line.args, _surroundings(env, server))
    if command.problems:
        raise BadArguments(name, command.problems)
    if line.dry_run:
        return output.exact_json(json.dumps(line.args, indent=2, ensure_ascii=False))
    try:
        folder.prune_others()
    except OSError:
        pass  # If the folder cannot be written, recording the call will say so.
    with Connections() as connections:
        ours = _is_our_hub(server)
        reached = servers.reach(env, server)
        call = Call(env, reached, connections, our_hub=ours, host=host, session_id=session_id)
        text = harmless("\n".join(_run(command, call)))
    return _finish(call, tool, text)


def _manual(env: Mapping[str, str]) -> "Manual":
    from envoy_channel.dispatch.manual import Manual

    return Manual(on_local_hub=_uses_local_hub(env))


def _uses_local_hub(env: Mapping[str, str]) -> bool:
    return _is_our_hub(_server(env, dry_run=True))


def _is_our_hub(server: DispatchServer | Local | Off) -> bool:
    """A team's hub serves what the local one does."""
    if isinstance(server, DispatchServer):
        return team.is_members(server.token)
    return isinstance(server, Local)


def _person_reads(env: Mapping[str, str], name: str) -> bool:
    if _host(env):
        return False
    from envoy_channel.dispatch.local import FOR_A_PERSON

    return name in FOR_A_PERSON and _uses_local_hub(env)


def _host(env: Mapping[str, str]) -> str:
    in_claude = env.get("CLAUDE_CODE_CHILD_SESSION") == "1"
    return env.get("DISPATCH_HOST") or ("claude" if in_claude else "")


def _identity(env: Mapping[str, str]) -> tuple[str, str]:
    """The host and the session. A subagent has its parent's session id, and so acts as it."""
    host = _host(env)
    if not host:
        raise EnvoyError(
            "this shell belongs to no agent session. Run it from Claude Code's Bash tool, or set "
            "DISPATCH_HOST=claude and CLAUDE_CODE_SESSION_ID=<id> to act as a session"
        )
    if host not in HOSTS:
        raise EnvoyError(f"DISPATCH_HOST must be one of {', '.join(HOSTS)}, not {shown(host)}")
    names = (
        ["ENVOY_SESSION_ID", "CLAUDE_CODE_SESSION_ID"]
        if host == "claude"
        else ["DISPATCH_SESSION_ID"]
    )
    for name in names:
        if session_id := env.get(name, "").strip():
            return host, session_id
    raise EnvoyError(f"{names[-1]} is not set, so there is no session to act as")


def _server(env: Mapping[str, str], *, dry_run: bool) -> DispatchServer | Local | Off:
    """Off only for a dry run, which runs no token command either."""
    directory = machine.directory() or os.devnull
    server = settings.resolve(env, directory, rule="dispatch", run_commands=not dry_run)
    if not dry_run:
        if warning := checkout_warning(directory):
            _print(harmless(f"dispatch: {warning}"))
        if isinstance(server, Off):
            raise EnvoyError(
                f"{'dispatch config' if server.error else 'Dispatch is off'}: {server.why}"
            )
    return server


def _surroundings(env: Mapping[str, str], server: DispatchServer | Local | Off) -> Surroundings:
    dashboards = None
    if isinstance(server, DispatchServer):
        dashboards = [server.url, server.public_url or server.url]
    elif isinstance(server, Local):
        from envoy_channel.net import local_hub

        dashboards = [hub.url] if (hub := local_hub.find(env)) else None
    return Surroundings(
        machine.read_file,
        dashboards,
        _is_our_hub(server),
        lambda: issue_from_variable(env.get("LEGION_ISSUE", ""), machine.github_repository),
    )


def _run(command: Command, call: Call) -> list[str]:
    try:
        return command.run(call)
    except DispatchError as error:
        if error.status == 401:
            from envoy_channel.settings import command_cache

            command_cache.forget(call.env)
        code = f"{error.code}: " if command.names_code and error.code else ""
        extras = [
            f"{key}: {json.dumps(error.body[key], ensure_ascii=False)}"
            for key in ("candidates", "current", "mismatches")
            if error.body.get(key)
        ]
        text = "\n".join([code + str(error), *extras])
        raise DispatchError(head(text, output.CLAUDE_LIMIT // 2)) from error
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        made = " It did take the write, so do not repeat it." if call.wrote else ""
        text = f"Dispatch answered in a form that this command does not know ({error!r}).{made}"
        raise DispatchError(text) from error


def _finish(call: Call, tool: str, text: str) -> str:
    try:
        call.folder.record({"tool": tool, "details": call.details})
        call.shown.save()
    except (OSError, EnvoyError) as error:
        call.notices.append(
            f"dispatch: Dispatch took the call, but this session's state was not saved: {error}"
        )
    pictures = list(map(harmless, call.pictures))
    notices = list(map(harmless, call.notices))

    def save(result: str) -> str:
        name = f"out/{now_iso().replace(':', '-')}-{os.getpid()}.md"
        return harmless(call.folder.write(name, result.encode()))

    try:
        if call.host == "claude":
            return output.fitted(text, pictures, notices, output.CLAUDE_LIMIT, save)
    except OSError as error:
        notices.append(harmless(f"dispatch: warning: printed whole, as it was not saved: {error}"))
    return output.lines(text, *pictures, *notices)


def _record_failure(env: Mapping[str, str], tool: str, text: str) -> None:
    try:
        SessionFolder(env, _identity(env)[1]).record({"tool": tool, "error": text})
    except EnvoyError:
        pass  # There is no session to record it for.
    except OSError as error:
        _print(harmless(f"dispatch: warning: the call was not recorded: {error}"))


def _print(text: str) -> None:
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            stdout.write(output.lines(text).encode())
    except BrokenPipeError:
        pass  # The reader, `head` perhaps, has what it wanted.
