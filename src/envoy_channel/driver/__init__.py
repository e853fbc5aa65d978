"""Drives the person's own Claude Code with no terminal."""
