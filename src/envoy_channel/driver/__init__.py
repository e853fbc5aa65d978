"""Drives the person's own Claude Code with no terminal.

`task.Task` runs one brief on its own branch, `conversation.Conversation` takes turns in a host's
history, and `oneshot.one_shot` does a job that needs no tools. Their inputs are in `options` and
`records`. `readiness` and `oneshot` work without the `driver` extra's SDK.
"""
