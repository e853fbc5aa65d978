"""Slack as a source of topic events."""
