"""The checks behind `doctor`. Each rests on those before it, and is left out if they failed."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Literal, NamedTuple

import anyio

from envoy_channel import __version__
from envoy_channel.cli import allowance, sessions, targets
from envoy_channel.cli.stdio_session import StdioSession
from envoy_channel.driver import readiness
from envoy_channel.environment import broker_program
from envoy_channel.hosts.claude_code.gate import PLUGIN
from envoy_channel.net import local_hub
from envoy_channel.net.blocking import run
from envoy_channel.protocol import sources
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.protocol.projects import checkout_of
from envoy_channel.protocol.records import Damage, SendRequest, SessionRow
from envoy_channel.settings import dispatch, envoy
from envoy_channel.settings.location import BadLocation, chosen_path
from envoy_channel.settings.notice import start_notice
from envoy_channel.settings.outcomes import Deployment, DispatchServer, Local, Off
from envoy_channel.util import sandbox
from envoy_channel.util.clock import SECOND_MS, now_ms, seconds_since
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import age, counted

PATIENCE = 20.0


class Finding(NamedTuple):
    check: str
    level: Literal["ok", "note", "fault"]
    detail: str
    fix: str | None = None


def examine(env: Mapping[str, str]) -> Iterator[Finding]:
    with ThreadPoolExecutor(1) as aside:  # Claude Code takes a while to answer.
        about_claude = aside.submit(lambda: list(_claude_code(env)))
        yield Finding("Python", "ok", f"{sys.version.split()[0]}, with libraries in {sys.prefix}")
        settings = yield from _settings(env)
        if not isinstance(settings, Off) and (deployment := (yield from _server(env, settings))):
            listener = HubApi(deployment.url, deployment.token)
            yield from _sessions(env, listener)
            yield from _sources(listener)
            yield round_trip(env, deployment)
        yield from about_claude.result()
    yield _approvals(env)
    yield from _bash_sandbox(env)


def _settings(env: Mapping[str, str]) -> Generator[Finding, None, Deployment | Local | Off]:
    """As a session started here would read them."""
    found = envoy.resolve(env)
    project = os.getcwd()
    of_dispatch = dispatch.resolve(env, project)
    for check, section in (("Settings", found), ("Dispatch", of_dispatch)):
        match section:
            case Off(why, error=True):
                yield Finding(check, "fault", why, "Correct that setting; see docs/settings.md.")
            case Off(why):
                yield Finding(check, "note", f"off: {why}")
            case Deployment(url) | DispatchServer(url):
                yield Finding(check, "ok", f"set to use {url}")
            case _:
                yield Finding(check, "ok", "no server is named, so the local hub serves")
    if not isinstance(found, Off) and (notice := start_notice(env, project)):
        yield Finding("Settings", "note", notice)
    with suppress(BadLocation):
        theirs = chosen_path(env)
        ours = chosen_path(env, "command")
        if theirs != ours and (os.path.exists(theirs) or os.path.exists(ours)):
            detail = f"sessions read {theirs}, but commands in this shell read {ours}"
            wanted = theirs if os.path.exists(theirs) else ours
            yield Finding("Settings", "note", detail, f"Set ENVOY_CONFIG_FILE to {wanted}.")
    yield from _settings_of_commands(env, project, known=[found, of_dispatch])
    return found


def _settings_of_commands(
    env: Mapping[str, str], project: str, known: list[object]
) -> Iterator[Finding]:
    """Commands typed in this shell may read another file than sessions do."""
    for section in (
        envoy.resolve(env, rule="command"),
        dispatch.resolve(env, project, rule="dispatch"),
    ):
        if isinstance(section, Off) and section.error and section not in known:
            known.append(section)
            detail = f"commands in this shell fail: {section.why}"
            yield Finding("Commands", "fault", detail, "Correct that; see docs/settings.md.")


def _server(
    env: Mapping[str, str], settings: Deployment | Local
) -> Generator[Finding, None, Deployment | None]:
    check = "Listener"
    fix = "Check that it runs, and that envoy.url or ENVOY_URL names it."
    try:
        if isinstance(settings, Local):
            check = "Broker"
            fix = "Run `claude-envoy setup`."
            if not (path := broker_program.find(env)):
                raise EnvoyError(f"{broker_program.NAME} is not installed")
            yield Finding(check, "ok", f"{path} ({broker_program.checked_version(path)})")
            check = "Hub"
            fix = f"Run `claude-envoy hub stop`, then read {local_hub.path(env, local_hub.LOG)}."
            settings = local_hub.ensure(env)
        listener = HubApi(settings.url, settings.token)
        health = run(listener.health())
        run(listener.sessions(title="doctor"))  # /healthz asks for no token.
    except EnvoyError as error:
        if isinstance(error, HubError) and error.status in (401, 403) and check != "Hub":
            fix = "Give its token in envoy.token, ENVOY_TOKEN_FILE or ENVOY_TOKEN."
        if sandbox.cut_off(env):
            fix = "Run `claude-envoy setup` and `claude-envoy doctor` at your own terminal."
        yield Finding(check, "fault", str(error), fix)
        return None
    status = health.get("status")
    cause = f": {health['error']}" if "error" in health else ""
    yield Finding(
        check, "ok" if status == "healthy" else "note", f"{settings.url} is {status}{cause}"
    )
    if "damage" in health:
        yield _damage(health["damage"])
    return settings


def _damage(damage: Damage) -> Finding:
    """Lost mail is a fault for a day. Nothing that a person does clears it."""
    ago = seconds_since(damage["at"])
    recovered = counted(damage["recovered"], "message")
    text = f"it was found damaged {age(ago)} ago; the hub recovered {recovered}"
    if not damage["lost"]:
        return Finding("Store", "note", text, "Check the hub's disk.")
    text += f" and lost {counted(damage['lost'], 'message')}"
    fix = "Their senders and recipients were told which. Check the hub's disk."
    return Finding("Store", "fault" if ago < 86400 else "note", text, fix)


def _sources(listener: HubApi) -> Iterator[Finding]:
    """In a folder with no git remote, GitHub is worth a line only if it is a fault."""
    has_remote = not os.path.isabs(checkout_of(os.getcwd()).project["id"])
    with suppress(HubError):  # Legion's listener has no such route.
        for found in run(sources.health(listener)):
            if found["level"] == "fault":
                fix = "Remove that cause, or have the session unsubscribe; see docs/webhooks.md."
                yield Finding(found["source"], "fault", found["detail"], fix)
            elif has_remote or found["source"] != "GitHub":
                yield Finding(found["source"], found["level"], found["detail"])


def _sessions(env: Mapping[str, str], listener: HubApi) -> Iterator[Finding]:
    here = env.get("ENVOY_MACHINE_ID") or socket.gethostname()
    live = [row for row in run(listener.sessions()) if row.get("host", here) == here]
    if not live:
        yield Finding("Sessions", "ok", "none is running on this machine")
    yield from map(judge_session, live)


def judge_session(row: SessionRow) -> Finding:
    name = targets.name(row)
    note = row.get("note")
    if "route" not in row:
        modes = ", ".join(row.get("capabilities") or ()) or "no delivery mode"
        ask = "Its route is known only to itself: ask it to call envoy_status"
        return Finding("Session", "note", f"{name} offers {modes}. {ask}")
    detail = (
        f"{name} is {sessions.state(row)}, route {row['route']}, {row.get('pending', 0)} pending"
    )
    detail += f": {note}" if note else ""
    if row["route"] == "off":  # Somebody's choice.
        return Finding("Session", "note", detail)
    if row["route"] == "none":
        fix = "Remove that cause, or restart the session. Its mail stays pending meanwhile."
        return Finding("Session", "fault", detail, fix)
    if not row.get("wakeable"):
        return Finding("Session", "note", f"{detail}; it gets mail only while it works")
    return Finding("Session", "note" if note else "ok", detail)


def round_trip(env: Mapping[str, str], deployment: Deployment) -> Finding:
    listener = HubApi(deployment.url, deployment.token)
    probe = _probe_id(deployment)
    fix = "Check envoy.natsUrls or ENVOY_NATS_URL, and the NATS seed."
    if deployment.inbound_off:
        return Finding("Round trip", "fault", f"no mail can arrive: {deployment.inbound_off}", fix)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="envoy-doctor-") as scratch,
            StdioSession(env, probe, "doctor", scratch, patience=PATIENCE) as session,
        ):
            session.wait_connected()
            began = time.perf_counter()
            message = SendRequest(
                target_session=session.id,
                message="A test from claude-envoy doctor.",
                expires_at=now_ms() + int(3 * PATIENCE * SECOND_MS),
            )
            session.card(run(listener.send(message))["event_id"])
            elapsed = (time.perf_counter() - began) * 1000
    except EnvoyError as error:
        return Finding("Round trip", "fault", str(error), fix)
    finally:
        with suppress(EnvoyError):
            run(listener.call("DELETE", f"/v1/interests/{probe}"))
    return Finding("Round trip", "ok", f"a real server showed a test message in {elapsed:.0f} ms")


def _probe_id(deployment: Deployment) -> str:
    """The same on every run, so that a listener keeps one consumer for it and not many."""
    place = f"{socket.gethostname()} {os.getuid()}"
    if deployment.has_gate:  # Two members may have the same host name, as containers do.
        place += f" {deployment.token}"
    return "doctor-" + hashlib.sha256(place.encode()).hexdigest()[:8]


def _claude_code(env: Mapping[str, str]) -> Iterator[Finding]:
    reading = anyio.run(readiness.check, env)
    yield Finding("Claude Code", "ok" if reading.ready else "note", reading.summary)
    if not reading.program:
        return
    argv = [reading.program, "plugin", "list", "--json"]
    try:
        listed = subprocess.check_output(
            argv, env=env, input=b"", stderr=subprocess.DEVNULL, timeout=PATIENCE
        )
        yield judge_plugins(json.loads(listed))
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError):
        yield Finding("Plugin", "note", "`claude plugin list --json` gave no list of plugins")


def _approvals(env: Mapping[str, str]) -> Finding:
    path = allowance.settings_path(env)
    try:
        if not allowance.missing(path):
            return Finding("Approvals", "ok", f"{path} has a rule for each tool")
    except EnvoyError as error:
        return Finding("Approvals", "note", str(error))
    detail = f"{path} lacks rules for the plugin's tools, so a session may stop for your approval"
    return Finding("Approvals", "note", detail, "Run `claude-envoy setup` at a terminal.")


def _bash_sandbox(env: Mapping[str, str]) -> Iterator[Finding]:
    if allowance.sandboxed(env, os.getcwd()):
        detail = "Claude Code's Bash sandbox cuts `dispatch` and `claude-envoy` off from the hub"
        yield Finding("Sandbox", "fault", detail, "Run `claude-envoy setup` here, at a terminal.")


def judge_plugins(plugins: list[Json]) -> Finding:
    copies = {p["id"]: p for p in plugins if p["id"].startswith(f"{PLUGIN}@")}
    enabled = [copy for copy in copies.values() if copy["enabled"]]
    if not copies:
        fix = "Run `claude plugin marketplace add <this repository>`, "
        fix += f"then `claude plugin install {PLUGIN}@envoy`."
        return Finding("Plugin", "fault", "it is not installed in Claude Code", fix)
    if not enabled:
        fix = f"Run `claude plugin enable {min(copies)}`."
        return Finding("Plugin", "fault", "it is installed but disabled", fix)
    if len(enabled) > 1:
        detail = f"several copies are enabled: {', '.join(copy['id'] for copy in enabled)}"
        return Finding("Plugin", "fault", detail, "Keep one; `claude plugin disable` the rest.")
    copy = enabled[0]
    version = copy.get("folderVersion") or copy["version"]  # A clone runs as it now is.
    detail = f"{copy['id']} {version}"
    if errors := copy.get("errors"):
        fix = f"Run `claude plugin uninstall {copy['id']}`, then install it again."
        return Finding("Plugin", "fault", f"{detail} does not load: {errors[0]}", fix)
    if version != __version__:
        return Finding("Plugin", "note", f"{detail}, while this command is {__version__}")
    return Finding("Plugin", "ok", detail)
