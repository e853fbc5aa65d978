"""A durable inbox for every Claude Code session."""

__version__ = "1.1.0"
