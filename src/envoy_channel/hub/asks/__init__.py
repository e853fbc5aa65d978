"""The part of Dispatch's API that the hub serves: asks, and the issues and messages around them.

A request goes from `web` to the `database` thread, where `requests` runs one handler from `api` in
a transaction. The handler applies `rules`, saves `records`, and has `journal` queue the envelopes
that announce them. `outbox` then publishes those.
"""

FILE = "asks.db"
