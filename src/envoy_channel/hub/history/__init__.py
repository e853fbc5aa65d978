"""The history: what has passed through the hub, kept in SQLite for longer than the stream keeps it.

`archive` follows the streams, each through a `reader`. `entries` says what is kept of a message,
`database` writes it and `search` reads it. `service` is what the rest of the hub calls.
"""
