"""A sender's view of the sandbox's local hub: sending, receipts and who is running."""

from support.hub import Hub
from support.sandbox import eventually


class Post:
    def __init__(self, sandbox):
        self.hub = Hub(sandbox)

    def send(self, session_id, text, **fields):
        """Returns the event's id."""
        return self.hub.send(session_id, text, **fields)["event_id"]

    def state(self, event_id):
        return self.hub.receipt(event_id)["state"]

    def wait_delivered(self, *event_ids):
        for event_id in event_ids:
            assert self.hub.receipt(event_id, wait=30)["state"] == "delivered"

    def sessions(self):
        """The rows of those that are running, by id."""
        return {
            k: row for k, row in self.hub.sessions().items() if row.get("activity") != "stopped"
        }

    def wait_for_session(self, **wanted):
        """The row of a running session that has these fields."""

        def find():
            return next((r for r in self.sessions().values() if wanted.items() <= r.items()), None)

        try:
            return eventually(find)
        except AssertionError:
            raise AssertionError(f"no session has {wanted}: {self.sessions()}") from None
