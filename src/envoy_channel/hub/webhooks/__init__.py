"""Turns GitHub's and Slack's webhooks into topic events."""

from envoy_channel.hub.webhooks.routes import mount

__all__ = ["mount"]
