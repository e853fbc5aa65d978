"""How long the pane waits for a daemon that is away, or for its role, on a virtual clock."""

import itertools
import json
from types import SimpleNamespace

import anyio
import pytest

from envoy_channel.hosts.legion.boot import Boot
from envoy_channel.hosts.legion.claim import Claim
from envoy_channel.hosts.legion.daemon import Daemon, DaemonError
from envoy_channel.hosts.legion.ops import Ops
from envoy_channel.hosts.legion.workspace import Workspace
from envoy_channel.net.pooled import Http
from envoy_channel.protocol.http import NoAnswer, Response
from envoy_channel.session.roles import RoleHeld
from envoy_channel.util.errors import EnvoyError
from support import virtual_time

pytestmark = pytest.mark.anyio

CLAIM = Claim(
    session_id="s", token="t", tree="A-1", issue="A-2", role="implementer", generation=1, secret="?"
)
DAEMON = Daemon("http://127.0.0.1:1")
COMPLETE = {"op": "handoff_complete", "summary": "Done."}
REFUSED = NoAnswer("refused", may_have_arrived=False)
PAGE = Response(503, {}, b"<h1>Unavailable</h1>")


@pytest.fixture
def anyio_backend():
    return virtual_time.ANYIO_BACKEND


def answer(status, **body):
    return Response(status, {}, json.dumps(body).encode() if body else b"")


class Scripted(Http):
    """Meets requests with `outcomes` in turn, and opens no socket."""

    def __init__(self, outcomes):
        self.outcomes, self.times = iter(outcomes), []

    async def _attempt(self, request):
        self.times.append(anyio.current_time())
        if isinstance(outcome := next(self.outcomes), Exception):
            raise outcome
        return outcome


def ops(http):
    return Ops(
        claim=CLAIM,
        daemon=DAEMON,
        http=http,
        workspace=Workspace({}),
        latest_handoff=None,
        succeeded=pytest.fail,
    )


async def test_completion_doubles_its_pause_to_30_seconds_and_stops_at_10_minutes():
    http = Scripted(itertools.cycle([REFUSED, PAGE]))
    with pytest.raises(EnvoyError, match=r"gave up after 10 minutes$"):
        await ops(http).call(COMPLETE)
    pauses = [later - earlier for earlier, later in itertools.pairwise(http.times)]
    assert pauses == [0.5, 1, 2, 4, 8, 16] + [30] * 18


async def test_giving_up_recalls_a_completion_that_may_have_landed():
    before = [answer(200, issues={"A-2": {"phase": "done"}}), answer(200, grantId="g"), PAGE]
    with pytest.raises(EnvoyError, match="may have landed"):
        await ops(Scripted(itertools.chain(before, itertools.repeat(REFUSED)))).call(COMPLETE)


@pytest.mark.parametrize(
    ("outcomes", "succeeds"),
    [
        ([REFUSED, answer(500, error="busy"), answer(204)], True),
        ([PAGE, REFUSED, PAGE], False),
        ([answer(403, error="no")], False),
        ([answer(200, ok=True)], False),
    ],
)
async def test_ready_is_tried_three_times_a_second_apart_unless_refused(outcomes, succeeds):
    http = Scripted(outcomes)
    if succeeds:
        await http.run(DAEMON.ready(CLAIM))
    else:
        with pytest.raises(DaemonError):
            await http.run(DAEMON.ready(CLAIM))
    assert http.times == list(range(len(outcomes)))


@pytest.mark.parametrize(("holder", "seconds"), [("s", 310), ("another", 0)])
async def test_only_a_role_held_by_the_panes_own_last_launch_is_waited_for(holder, seconds):
    async def claim(role, soft):
        raise RoleHeld(role, holder)

    session = SimpleNamespace(id="s", roles=SimpleNamespace(claim=claim))
    with pytest.raises(RoleHeld):
        await Boot(SimpleNamespace(daemon_url=""), session)._take_role("t")
    assert anyio.current_time() == seconds
