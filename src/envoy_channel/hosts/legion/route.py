"""The bridge's inbox as a route from the mailbox to the model."""

import re

import anyio

from envoy_channel.hosts.base import Route
from envoy_channel.hosts.legion.bridge import BridgeError, BridgeInbox, LineRefused
from envoy_channel.hosts.legion.log import log
from envoy_channel.hosts.legion.reminder import Reminder
from envoy_channel.session.mailbox.mailbox import Mailbox
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.profile import Presence
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.tasks import background

REFUSALS = 3
"""After this many a notice goes in the message's place, so that it cannot block all the rest."""

# The bridge makes a line the user's own prompt, where a word like `@path` attaches that file and
# `@agent-name` asks for an agent. Addresses and jj's `@` and `@-` need no escape.
_MENTION = re.compile(r"(?<![!-~])@(?![-+]*(?:\s|$))", re.ASCII)


class BridgeRoute(Route):
    """One message at a time, which is all the bridge takes in a step, so none can overtake.

    The evidence is the bridge's answer, which comes once Claude Code has taken the line.
    """

    def __init__(self, mailbox: Mailbox, inbox: BridgeInbox, reminder: Reminder | None) -> None:
        self._mailbox = mailbox
        self._inbox = inbox
        self._reminder = reminder
        self._refusals = 0
        self._backoff = Backoff(1.0, 30.0)

    def presence(self) -> Presence:
        return Presence("bridge", ("aside", "steer"), wakeable=True)

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start_soon(self._inbox.run)
            while True:
                await self._mailbox.wait_for_waking_mail()
                if batch := self._mailbox.take(most=1):
                    await self._carry(batch)

    async def _carry(self, batch: Batch) -> None:
        text = _MENTION.sub(r"\\@", batch.text)
        if self._reminder:
            self._reminder.note_line(text)
        try:
            await self._inbox.write(text, batch.messages[0].envelope.get("event_id"))
        except BridgeError as error:
            log.warning("a message stays pending, as %s", error)
            # A bridge that is out of reach says nothing about the message, so it is not counted.
            self._refusals += isinstance(error, LineRefused)
            if self._refusals == REFUSALS:
                self._mailbox.give_back(batch, unshowable=str(error))
                self._refusals += 1  # If the notice fails too, it is only tried again.
            else:
                self._mailbox.give_back(batch)
                await anyio.sleep(self._backoff.next_pause())
        else:
            self._refusals = 0
            self._backoff.reset()
            await self._mailbox.confirm(batch)
