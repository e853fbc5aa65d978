"""The retry rules, on a clock that only the exchange's own waits move."""

import json
from email.utils import formatdate
from time import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.dispatch.client import Dispatch
from envoy_channel.dispatch.failures import DispatchError, excerpt
from envoy_channel.protocol.http import NoAnswer, Pause, Response

CUT, RESET, REFUSED = "no answer in time", "reset", "refused"
OK = 201, {"id": "made"}
PROXY = 502, b"<h1>Bad Gateway</h1>"


def own(status, code, **headers):
    return (
        status,
        {"error": "no route for X" if code == "NO_ROUTE" else code, "code": code},
        headers,
    )


class Network:
    """Meets each attempt with the next of `script`, and the last one from then on."""

    def __init__(self, *script, keys=True, **options):
        self.script, self.keys = list(script), keys
        self.now, self.probes, self.attempts, self.times = 0.0, 0, [], []
        self.client = Dispatch("http://127.0.0.1:1", "t", clock=lambda: self.now, **options)

    def write(self, method="POST"):
        return self.run(self.client.write(method, ["asks"], {"question": "Ship?"}))

    def run(self, exchange):
        """Its result, or its failure."""
        try:
            step = next(exchange)
            while True:
                reply = self._meet(step)
                step = (
                    exchange.throw(reply) if isinstance(reply, NoAnswer) else exchange.send(reply)
                )
        except StopIteration as finished:
            return finished.value
        except DispatchError as failure:
            return failure

    def _meet(self, step):
        if isinstance(step, Pause):
            self.now += step.seconds
            return None
        if step.url.endswith("/healthz"):
            self.probes += 1
            return Response(503, {}, json.dumps({"idempotency_keys": self.keys}).encode())
        self.attempts.append(step)
        self.times.append(self.now)
        event = self.script.pop(0) if self.script[1:] else self.script[0]
        if isinstance(event, str):
            self.now += step.timeout if event == CUT else 0
            return NoAnswer(event, may_have_arrived=event != REFUSED)
        status, body, *extra = event
        if isinstance(body, bytes):
            return Response(status, {}, body)
        headers = {name.replace("_", "-"): text for name, text in dict(*extra).items()}
        echo = {"idempotency-key": step.headers.get("Idempotency-Key")} if self.keys else {}
        return Response(status, echo | headers, json.dumps(body).encode())


@pytest.mark.parametrize(
    "failure", [RESET, REFUSED, PROXY, own(500, "X"), own(408, "X"), own(429, "X")]
)
def test_a_write_is_tried_five_times_with_growing_pauses(failure):
    network = Network(failure)
    assert isinstance(network.write(), DispatchError)
    assert network.times == [0, 1, 3, 7, 15]
    assert network.probes <= 1


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
def test_a_request_with_no_key_goes_once(method):
    network = Network(RESET, OK)
    assert network.write(method).uncertain == (method != "GET")
    assert ["Idempotency-Key" in attempt.headers for attempt in network.attempts] == [False]


def test_retry_after_is_obeyed_as_seconds_or_a_date_but_not_past_thirty_seconds():
    network = Network(own(429, "X", retry_after="12"))
    assert not network.write().uncertain and network.times == [0, 12, 24]
    network = Network(own(503, "X", retry_after=formatdate(time() + 25, usegmt=True)), OK)
    assert network.write() == {"id": "made"} and 10 < network.times[1] <= 25
    network = Network(own(503, "X", retry_after="soon"), OK)
    assert network.write() == {"id": "made"} and network.times == [0, 1]


@pytest.mark.parametrize("first", [CUT, own(409, "KEY_IN_FLIGHT", retry_after="1")])
def test_a_write_that_may_still_be_running_is_polled_for_55_seconds(first):
    network = Network(first, own(409, "KEY_IN_FLIGHT"))
    assert network.write().uncertain
    gaps = [
        later - earlier
        for earlier, later in zip(network.times[1:], network.times[2:], strict=False)
    ]
    assert max(gaps) == 3 and 52 < network.times[-1] <= 55


def test_a_large_upload_is_not_cut_after_twenty_seconds():
    network = Network(CUT, OK)
    assert network.run(network.client.upload(["artifacts"], "a/b", bytes(1 << 20))).uncertain
    assert [attempt.timeout for attempt in network.attempts] == [60]


def test_dispatchs_own_error_without_an_echo_makes_the_client_ask_again():
    network = Network(OK, own(500, "INTERNAL"), OK)
    network.write()
    network.keys = False
    assert network.write().uncertain and (len(network.attempts), network.probes) == (2, 1)


@pytest.mark.parametrize("answer", [own(409, "KEY_COMMITTED"), (201, {"code": "ANSWER_NOT_KEPT"})])
def test_a_write_that_was_made_says_so_and_stops(answer):
    network = Network(RESET, answer, OK)
    assert "made the write" in str(network.write()) and len(network.attempts) == 2


@pytest.mark.parametrize(
    ("script", "uncertain"),
    [
        ([REFUSED], False),
        ([own(400, "INVALID_ASK")], False),
        ([RESET, own(400, "INVALID_ASK")], False),
        ([RESET, REFUSED], True),
        ([RESET, own(401, "UNAUTHORIZED")], True),
        ([RESET, (403, b"Forbidden")], True),
        ([(200, b"<h1>Sign in</h1>")], True),
    ],
)
def test_the_outcome_is_called_unknown_exactly_when_it_is(script, uncertain):
    failure = Network(*script).write()
    assert failure.uncertain == uncertain == ("outcome is unknown" in str(failure))


def test_a_missing_route_is_awaited_by_a_patient_client_only():
    network = Network(own(404, "NO_ROUTE"))
    assert network.run(network.client.get("x")).no_route
    assert len(network.times) == 4 and 5.25 <= network.times[-1] <= 8.75
    network = Network(own(404, "NO_ROUTE"), patient=False)
    assert network.write().no_route and network.times == [0]


def test_one_deadline_covers_all_of_a_clients_requests():
    network = Network(CUT, seconds=3)
    network.run(network.client.get("x"))
    assert "ran out" in str(network.write()) and (network.now, len(network.attempts)) == (3, 1)


EVENTS = [OK, CUT, RESET, REFUSED, PROXY, own(500, "X"), own(409, "KEY_IN_FLIGHT"), own(429, "X")]


@given(st.lists(st.sampled_from(EVENTS), min_size=1, max_size=8), st.booleans())
def test_whatever_happens_a_write_cannot_be_made_twice_or_overrun(script, keys):
    network = Network(*script, keys=keys)
    network.write()
    assert len({(one.headers["Idempotency-Key"], one.body) for one in network.attempts}) == 1
    assert keys or len(network.attempts) == 1
    assert network.now <= 60


@given(st.text("abcdefgh01234567", min_size=8, max_size=40), st.data())
def test_no_eight_characters_of_the_token_survive_in_an_excerpt(token, data):
    pieces = st.slices(len(token)).map(lambda part: token[part.start : part.stop])
    page = "".join(data.draw(st.lists(pieces | st.sampled_from(["<b>", " ", "&#97;", "x"]))))
    shown = excerpt(page, token)
    assert not any(token[start : start + 8] in shown for start in range(len(token) - 7))
