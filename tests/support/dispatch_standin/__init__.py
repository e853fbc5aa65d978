"""A stand-in for Legion's Dispatch, as strict as the real one about what it is sent.

    dispatch = sandbox.keep(DispatchStandin())
    sandbox.env.update(dispatch.env)                        # DISPATCH_URL and DISPATCH_TOKEN
    ask = dispatch.world.add_ask("OPS-1", "Ship?", session="s-1")    # OPS-1 exists already
    dispatch.world.answer(ask["id"], text="Yes")            # now in s-1's answers list
    dispatch.fail("GET", "/answers$", HANG)                 # the next matching request only
    dispatch.fail("POST", "/asks$", LOSE, Page(502, "<h1>Bad Gateway</h1>"))
    dispatch.calls()                                        # ["GET /agents/s-1/answers", ...]

It follows the API's description, and has never been compared with a running Dispatch.
"""

from support.dispatch_standin import documents, issues, talk  # noqa: F401  (they add the routes)
from support.dispatch_standin.server import (
    DRIP,
    DROP,
    HANG,
    LOSE,
    NO_ROUTE,
    Answer,
    DispatchStandin,
    Page,
)
from support.dispatch_standin.world import PERSON

__all__ = [
    "DRIP",
    "DROP",
    "HANG",
    "LOSE",
    "NO_ROUTE",
    "PERSON",
    "Answer",
    "DispatchStandin",
    "Page",
]
