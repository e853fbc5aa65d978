import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.util import clock, jsontext, locks, quick_json
from envoy_channel.util.backoff import Backoff
from support.broker import Broker
from support.sandbox import ROOT


@given(st.integers(0, 2**42))
def test_a_time_reads_back_to_the_millisecond(moment):
    expected = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=moment)
    assert datetime.fromisoformat(clock.rfc3339(moment)) == expected


def test_deep_nesting_is_bad_input_like_any_other():
    with pytest.raises(ValueError, match="nested too deeply"):
        jsontext.parse("[" * 1_000_000)


@pytest.mark.parametrize("data", [b"", b"[]", b"null", b"{", b"\xff", b"[" * 1_000_000], ids=len)
def test_only_an_object_is_an_object(data):
    assert jsontext.parse_object(data) is None


def test_a_byte_order_mark_is_no_fault():
    assert jsontext.parse_object(b'\xef\xbb\xbf{"a": 1}\r\n') == {"a": 1}


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_well_formed_text_has_no_leading_mark_and_no_bad_byte(mark):
    assert jsontext.well_formed(mark + b'"\xef\xbb\xbf\xff"') == '"\ufeff\ufffd"'


def test_half_a_surrogate_pair_never_fails_to_encode():
    value = {"text": "é\ud83d"}
    assert jsontext.encode(value) == '{"text":"é?"}'.encode()
    assert json.loads(jsontext.compact_ascii(value).encode("ascii")) == value


def test_pauses_double_to_their_limit_and_start_again():
    backoff = Backoff(0.5, 3)
    assert [backoff.next_pause() for _ in range(5)] == [0.5, 1, 2, 3, 3]
    assert backoff.failures == 5
    backoff.reset()
    assert backoff.next_pause() == 0.5


def test_a_lock_lasts_until_its_file_is_closed(tmp_path):
    path = tmp_path / "lock"
    with path.open("w") as second:
        with path.open("w") as first:
            locks.lock(first, shared=True)
            assert not locks.try_lock(second)
            assert locks.try_lock(second, shared=True)
        assert locks.try_lock(second)


def test_a_deferred_submodule_loads_when_its_package_first_uses_it(sandbox):
    """As nats-py does on a status message, such as the one for "no responders"."""
    code = f"""
import asyncio, sys
sys.path.insert(0, {str(ROOT / "src")!r})
import envoy_channel.hosts.main, nats

async def ask():
    client = await nats.connect(sys.argv[1])
    print("nats.js.api" in sys.modules)
    try:
        await client.request("nobody", timeout=20)
    except nats.errors.NoRespondersError:
        print("nats.js.api" in sys.modules)

asyncio.run(ask())
"""
    argv = [sys.executable, "-I", "-c", code, Broker(sandbox).url]
    assert sandbox.start(argv, stdout=subprocess.PIPE).communicate()[0].split() == [
        b"False",
        b"True",
    ]


@pytest.mark.parametrize(
    "data",
    [b'{"a":["\xc3\xa9",1.5,null]}', b'\xef\xbb\xbf["\xff"]', b'["\\ud83d"]', b"[1e999]"],
)
def test_quick_json_reads_and_writes_what_the_other_does(data):
    value = quick_json.parse(data)
    assert value == jsontext.parse_foreign(data)
    assert jsontext.parse(quick_json.encode([data.decode(errors="surrogateescape"), 2**70])) == [
        data.decode(errors="surrogateescape"),
        2**70,
    ]


def test_what_is_left_out_of_an_import_is_there_when_it_is_used(sandbox):
    code = f"""
import sys
sys.path.insert(0, {str(ROOT / "src")!r})
from envoy_channel.util import deferred

deferred.import_deferring("getopt", "gettext:gettext")
deferred.open_package("json")
import getopt, json.scanner
print("gettext" in sys.modules, "json.encoder" in sys.modules)
print(getopt._("word"), json.dumps([1]))
"""
    done = sandbox.run([sys.executable, "-I", "-S", "-c", code])
    assert done.stdout.splitlines() == ["False False", "word [1]"], done.stderr
