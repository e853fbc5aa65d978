"""Replying in a Slack thread."""
