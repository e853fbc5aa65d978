"""The bridge's inbox as a route from the mailbox to the model."""

import re
from collections.abc import Awaitable, Callable
from typing import NoReturn

import anyio

from envoy_channel.hosts.legion.bridge import BridgeError, LineRefused
from envoy_channel.hosts.legion.log import log
from envoy_channel.session.mailbox.mailbox import Mailbox

REFUSALS = 3
"""After this many a notice goes in the message's place, so that it cannot block all the rest."""
FIRST_PAUSE = 1.0
LONGEST_PAUSE = 30.0

# The bridge makes a line the user's own prompt, where a word like `@path` attaches that file and
# `@agent-name` asks for an agent. Addresses and jj's `@` and `@-` need no escape.
_MENTION = re.compile(r"(?<![!-~])@(?![-+]*(?:\s|$))", re.ASCII)


async def deliver(
    mailbox: Mailbox, write: Callable[[str, str | None], Awaitable[None]]
) -> NoReturn:
    """One message at a time, which is all the bridge takes in a step, so none can overtake."""
    refusals, pause = 0, FIRST_PAUSE
    while True:
        await mailbox.wait_for_waking_mail()
        if (batch := mailbox.take(most=1)) is None:
            continue
        text = _MENTION.sub(r"\\@", batch.text)
        try:
            await write(text, batch.messages[0].envelope.get("event_id"))
        except BridgeError as error:
            log.warning("a message stays pending, as %s", error)
            # A bridge that is out of reach says nothing about the message, so it is not counted.
            refusals += isinstance(error, LineRefused)
            if refusals == REFUSALS:
                mailbox.give_back(batch, unshowable=str(error))
                refusals += 1  # If the notice fails too, it is only tried again.
                continue
            mailbox.give_back(batch)
            await anyio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
        else:
            refusals, pause = 0, FIRST_PAUSE
            await mailbox.confirm(batch)
