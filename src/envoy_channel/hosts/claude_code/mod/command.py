"""`/envoy`, for the person. Neither the command nor its output reaches the model."""

import socket
import uuid

import anyio
import anyio.to_thread

from envoy_channel.dispatch.client import Dispatch
from envoy_channel.hosts.claude_code.mod.messaging import describe_row, one_for_each_name
from envoy_channel.hosts.titles import excerpt
from envoy_channel.net import servers
from envoy_channel.person import typed
from envoy_channel.protocol import projects
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.protocol.records import SendRequest
from envoy_channel.session.session import Session
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import counted

SECONDS = 10.0
MOST_SESSIONS = 20
MOST_ASKS = 10
USAGE = "Say to whom and what: /envoy send NAME TEXT"


async def run(session: Session, words: str, typed_on: socket.socket) -> str:
    """What to print, or nothing for words that are the skill's. `typed_on` is the mod's socket."""
    try:
        with anyio.fail_after(SECONDS):
            match words.strip().split(maxsplit=2):
                case []:
                    return "\n".join(await _sessions(session) + await _asks(session))
                case ["send", name, text]:
                    return await _send(session, name, text, typed_on)
                case ["send", *_]:
                    return USAGE
    except EnvoyError as error:
        return excerpt(str(error))
    except TimeoutError:
        return f"The hub has not answered in {SECONDS:.0f} s."
    return ""


async def _sessions(session: Session) -> list[str]:
    try:
        found = await session.link.call(lambda hub: hub.sessions(include="stopped"))
    except HubError as error:
        if not error.refused:  # Legion's listener may refuse the filter.
            raise
        found = await session.link.call(lambda hub: hub.sessions())
    rows = one_for_each_name(found)
    rows = [row for row in rows if row.get("activity") != "stopped" or row.get("pending")]
    lines = ["Sessions"]
    for row in rows[:MOST_SESSIONS]:
        own = " (this one)" if row["session_id"] == session.id else ""
        why = f" · {excerpt(row['note'], 200)}" if row.get("note") else ""
        lines.append(f"  {describe_row(row)}{own}{why}")
    if len(rows) > MOST_SESSIONS:
        lines.append(f"  and {len(rows) - MOST_SESSIONS} more: claude-envoy sessions")
    return lines


async def _asks(session: Session) -> list[str]:
    profile = session.profile
    try:
        server = await anyio.to_thread.run_sync(
            servers.for_asks, profile.env, profile.directory, abandon_on_cancel=True
        )
        listing = Dispatch(server.url, server.token, patient=False).get("inbox", newest=100)
        asks = await session.link.http.run(listing)
    except EnvoyError as error:
        return [f"Asks cannot be listed: {excerpt(str(error))}"]
    if not asks:
        return ["No open asks."]
    lines = [f"{counted(len(asks), 'open ask')}; answer with claude-envoy answer ID TEXT"]
    return lines + [
        f"  {excerpt(ask['id'][:8])} {excerpt(ask['question'], 120)}" for ask in asks[:MOST_ASKS]
    ]


async def _send(session: Session, name: str, text: str, typed_on: socket.socket) -> str:
    deployment = await session.link.deployment()
    token = await anyio.to_thread.run_sync(
        typed.send_token, session.profile.env, deployment, typed_on, abandon_on_cancel=True
    )
    message: SendRequest = {
        "source": "human",
        "target_session": name,
        "message": text,
        "project": projects.checkout_of(session.profile.directory).project,
        "idempotency_key": str(uuid.uuid4()),
    }
    sent = await session.link.http.run(HubApi(deployment.url, token).send(message))
    waits = "; it is closed, so the message waits" if sent.get("state") == "stopped" else ""
    return excerpt(f"Sent to {sent.get('to') or name}{waits}.")
