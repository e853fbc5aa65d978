"""Replying in a Slack thread without ever holding the bot's token."""
