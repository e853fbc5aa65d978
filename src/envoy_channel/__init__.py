"""A durable inbox for every Claude Code session."""

__version__ = "1.0.0"
