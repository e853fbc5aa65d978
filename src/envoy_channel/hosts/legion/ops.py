"""Carries out the ops of the `legion` tool."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from envoy_channel.dispatch.client import Dispatch
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.hosts.legion import arguments
from envoy_channel.hosts.legion.claim import Claim
from envoy_channel.hosts.legion.daemon import Daemon, DaemonAway
from envoy_channel.hosts.legion.log import log
from envoy_channel.hosts.legion.stall import Input
from envoy_channel.hosts.legion.workspace import Workspace
from envoy_channel.net.pooled import Http
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session
from envoy_channel.settings import command_cache
from envoy_channel.settings.outcomes import Local, Off
from envoy_channel.util import jsontext
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.errors import EnvoyError

RESTART_SECONDS = 600.0

_HANDOFF_WORDS = {
    "planning": "plan",
    "implementing": "implement",
    "testing": "test",
    "reviewing": "review",
}
_MAY_HAVE_LANDED = (
    "An earlier attempt got no answer and may have landed: use read_record to see whether the "
    "phase has moved on."
)


@dataclass(frozen=True, kw_only=True)
class Ops:
    """The `legion` tool of a worker that has its claim."""

    claim: Claim
    daemon: Daemon
    http: Http
    workspace: Workspace
    latest_handoff: Callable[[str, str], Awaitable[Json | None]]
    """Dispatch's newest handoff for an issue and a phase's word, or None if there is none."""
    succeeded: Callable[[Input], None]
    """Tells the reminder."""

    async def call(self, given: Json) -> Json:
        arguments.check(given, self.claim)
        match given["op"]:
            case "read_record":
                return {"record": await self._record(given.get("issue", self.claim.issue))}
            case "handoff_complete":
                answer = await self._complete(given)
                self.succeeded(Input.PHASE_CLOSED)
            case "request_backward_move":
                answer = await self._move_back(given)
                self.succeeded(Input.PHASE_CLOSED)
            case _:
                answer = await self._update(given["round"])
                self.succeeded(Input.UPDATE_ANSWERED)
        return answer

    async def _record(self, issue: str) -> Json:
        record = await self.http.run(self.daemon.record(issue))
        if record is None:
            raise EnvoyError(f"Legion's daemon has no record of {issue}")
        return record

    async def _move_back(self, given: Json) -> Json:
        names = ("to", "reason", "issue") if self.claim.is_architect else ("to", "reason")
        grant = await self.http.run(self.daemon.grant(self.claim))
        await self.http.run(self.daemon.move_back(grant, {name: given[name] for name in names}))
        return {}

    async def _update(self, round_id: str) -> Json:
        # Every worker of the pod waits for this answer, so a failed lookup must not withhold it.
        answer = {}
        try:
            commit = await self.workspace.pushed_head()
        except EnvoyError as error:
            commit = ""
            answer["note"] = f"The signal went without the branch's head: {error}"
        await self.http.run(self.daemon.ready_for_update(self.claim, round_id, commit))
        return answer

    async def _complete(self, given: Json) -> Json:
        """Waits out a restart. Each attempt starts afresh, since the daemon forgets its grants."""
        deadline = anyio.current_time() + RESTART_SECONDS
        backoff = Backoff(0.5, 30.0)
        in_doubt = False
        while True:
            grant = None
            pause = backoff.next_pause()
            try:
                report = await self._report(given)
                grant = await self.http.run(self.daemon.grant(self.claim))
                return await self.http.run(self.daemon.complete(grant, report))
            except DaemonAway as error:
                in_doubt |= grant is not None and error.may_have_arrived
                if anyio.current_time() + pause > deadline:
                    gave_up = f"{error}; gave up after {RESTART_SECONDS / 60:g} minutes"
                    raise _with_doubt(gave_up, in_doubt) from error
                log.info("%s; trying handoff_complete again in %g s", error, pause)
            except EnvoyError as error:
                raise _with_doubt(str(error), in_doubt) from error
            await anyio.sleep(pause)

    async def _report(self, given: Json) -> Json:
        record = await self._record(self.claim.issue)
        report = {"summary": given["summary"], "verdict": given.get("verdict", "")}
        if given.get("ready"):  # Some daemons do not know the member at all.
            report["ready"] = True
        if self.claim.role == "implementer" and record.get("phase") == "done":
            if record.get("check") is not None:
                _check_production_report(report)
            return report
        if report["verdict"] == "pending":
            raise EnvoyError("only an implementer's report on a production check can be pending")
        if self.claim.works(record) and (word := _HANDOFF_WORDS.get(record["phase"])):
            return report | await self._evidence(word)
        return report | {"commit": await self.workspace.last_commit()}

    async def _evidence(self, word: str) -> Json:
        issue = self.claim.issue
        write = f"`dispatch handoff-write --issue {issue} --phase {word} --body-file <file>`"
        handoff = await self.latest_handoff(issue, word)
        if handoff is None:
            raise EnvoyError(f"{issue} has no {word} handoff yet: first write it with {write}")
        evidence = {"handoffId": handoff["id"], "handoffVersion": handoff["version"]}
        if commit := _head_in(handoff):
            evidence["commit"] = commit
        if self.claim.role != "implementer":
            return evidence
        if not commit:
            raise EnvoyError(
                f"the {word} handoff of {issue} names no head: write it again with {write}, with "
                '"head" set to the 40-character id of the commit you pushed'
            )
        if not await self.workspace.is_pushed(commit):
            raise EnvoyError(
                f"the handoff's head {commit} is not on {self.workspace.branch} at origin: push "
                f"it, or name the commit you did push with {write}"
            )
        return evidence


def _check_production_report(report: Json) -> None:
    if not report["verdict"]:
        raise EnvoyError("a report on a production check requires verdict: pass, pending or fail")
    if "ready" in report:
        raise EnvoyError("a report on a production check does not accept ready")


def _head_in(handoff: Json) -> str | None:
    try:
        named = jsontext.parse(handoff["body"])["head"]
    except (ValueError, LookupError, TypeError):
        return None
    return named if isinstance(named, str) and re.fullmatch("[0-9a-f]{40}", named) else None


def _with_doubt(text: str, in_doubt: bool) -> EnvoyError:
    return EnvoyError(f"{text}\n{_MAY_HAVE_LANDED}" if in_doubt else text)


async def latest_handoff(session: Session, issue: str, word: str) -> Json | None:
    """The newest handoff for a phase's word, or None if there is none."""
    server = await session.profile.dispatch_server()
    cannot = f"cannot read the {word} handoff of {issue}"
    # The local hub is no use here: the daemon looks the handoff up in its own Dispatch.
    if isinstance(server, Local | Off):
        why = server.why if isinstance(server, Off) else "DISPATCH_URL is not set"
        raise EnvoyError(f"{cannot}, as Dispatch is off: {why}")
    exchange = Dispatch(server.url, server.token).get("issues", issue, "handoffs", word, "latest")
    try:
        handoff = await session.link.http.run(exchange)
    except DispatchError as error:
        if (error.status, error.code) == (404, "HANDOFF_NOT_FOUND"):
            return None
        if error.status == 401:
            command_cache.forget(session.profile.env)
        raise EnvoyError(
            f"{cannot}: {error}" + (f" ({error.code})" if error.code else "")
        ) from error
    if not (isinstance(handoff, dict) and {"id", "version"} <= handoff.keys()):
        raise EnvoyError(f"{cannot}: Dispatch's answer has no id or no version")
    return handoff
