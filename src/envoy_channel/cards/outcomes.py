"""What will happen to a message, as its sender is told: by a tool, `SendMessage` or a command.

Apart from the notices, so that a command need not load all that renders cards.
"""

OUTCOMES = {
    "woken": "woken",
    "busy": "busy, and reads it at its next step",
    "dialog": "stuck on a dialog, and reads it once that is answered",
    "quiet": "not woken, and reads it with its next turn",
    "unwakeable": "cannot be woken",
    "closed": "closed; it waits until that session is resumed",
    "person": "it waits for them",
}
