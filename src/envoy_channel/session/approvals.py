"""Lists a session's permission prompt for its person, and waits for their answer."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import anyio

from envoy_channel.protocol import approvals
from envoy_channel.protocol.approvals import Decision, Listing
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.session.session import Session
from envoy_channel.settings import approvals as setting
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.errors import EnvoyError


async def ask(
    session: Session,
    *,
    tool: str,
    tool_input: Mapping[str, Any],
    started_by_mail: bool,
    folder: str | None = None,
    answerable: bool | None = None,
    on_listed: Callable[[str], None] = lambda _: None,
) -> Decision | None:
    """The person's answer, or None if this server lists no prompts. Cancel it to withdraw.

    Unless `answerable`, which by default is the person's setting, it lists the prompt and never
    returns an answer. `on_listed` gets the id to answer, and a new one if the hub restarts.
    `folder` is where the tool would run, if that is not the session's own folder.
    """
    if answerable is None:
        answerable = setting.is_on(session.profile.env)
    listing = Listing(
        key=os.urandom(16).hex(),
        session_id=session.id,
        tool=tool,
        # One character too many tells the hub that this is not all.
        detail=approvals.describe(tool, tool_input)[: approvals.MOST_CHARACTERS + 1],
        folder=folder or session.profile.directory,
        answerable=answerable,
        started_by_mail=started_by_mail,
    )
    prompt_id = None
    retries = Backoff(0.5, 10.0)
    while True:
        try:
            listed = await session.link.call(lambda hub: approvals.hold(hub, listing))
        except HubError as error:
            if error.refused:
                return None
            await anyio.sleep(retries.next_pause())
            continue
        except EnvoyError:  # Envoy is off.
            return None
        if answerable and listed["decision"] in ("allow", "deny"):
            return listed["decision"]
        retries.reset()
        if listed["id"] != prompt_id:
            prompt_id = listed["id"]
            on_listed(prompt_id)
