"""Takes in Slack's callbacks and publishes their events."""

import logging

from envoy_channel.hub.services import Services
from envoy_channel.hub.webhooks import events, requests
from envoy_channel.hub.webhooks.slack.translate import Callback, translate
from envoy_channel.protocol.http import Json

log = logging.getLogger(__name__)


async def receive(services: Services, document: Json) -> events.Event | None:
    """Returns the event that was published, if any. Repeating a call is safe."""
    callback = Callback.model_validate(document)
    if callback.type == "app_rate_limited":
        log.warning("Slack is dropping events: the app is over its hourly limit")
    event = translate(callback)
    if event:
        identity = requests.checked_id(callback.identity, "event_id")
        await events.publish(services, "slack", identity, event)
    return event
