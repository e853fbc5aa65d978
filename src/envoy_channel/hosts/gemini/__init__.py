"""Gemini CLI as the host. Nothing wakes it: hooks add mail to a prompt or a tool result."""
