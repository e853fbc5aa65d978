"""The gate's filter: examples, properties, and a fuzz run against the real broker."""

import contextlib
import itertools
import random
import re
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envoy_channel.hub.team.gate_filter import LONGEST_COMMAND
from support.gate_fuzz import ANSWER, PIECES, PRIVATE, WELL_FORMED, check, hears, passed


@pytest.mark.parametrize(
    "line",
    [
        b"CONNECT {}\r\n",
        b"ping\r\n",
        b"PING\nSUB > 1\r\n",
        b"SUB notifications.team.ci queue 1\r\n",
        b"SUB notifications.team.ci\t> 1\r\n",
        b"UNSUB 1 5\r\n",
        b"PUB notifications.agent.theirs 2\r\nhi\r\n",
        b"PUB $JS.API.STREAM.LIST 0\r\n\r\n",
        b"PUB %b notifications.agent.theirs 2\r\nhi\r\n" % ANSWER,
        b"PUB %b 100\r\n" % ANSWER,
        b"PUB %b 2\r\nlonger\r\n" % ANSWER,
        b"HPUB %b 12 12\r\nNATS/1.0\r\n\r\n\r\n" % ANSWER,
        b"S" * (LONGEST_COMMAND + 1),
    ],
    ids=lambda line: repr(line[:40]),
)
def test_anything_but_a_sessions_own_commands_ends_the_connection(line):
    assert passed(line) == ([], True)


@given(st.lists(st.sampled_from(WELL_FORMED)), st.lists(st.integers(0, 400)))
def test_a_sessions_commands_pass_however_they_are_cut(lines, cuts):
    data = b"".join(lines)
    edges = [0, *sorted(cuts), len(data) + 400]
    commands, violated = passed(*(data[a:b] for a, b in itertools.pairwise(edges)))
    assert not violated
    assert [command.data.split() for command in commands] == [line.split() for line in lines]


words = ["notifications", "agent", "envoy", "deliver", "legion", "role", "theirs", "team", "*", ">"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*words, "_ENVOY_MAIL", "a*", ""]), min_size=1, max_size=5))
def test_a_subscription_that_could_hear_mail_is_refused_or_names_its_one_session(tokens):
    for pattern in (".".join(tokens), ".".join(["notifications", *tokens])):
        for command in passed(b"SUB %b 1\r\n" % pattern.encode())[0]:
            sent = command.data.split()[1].decode()
            heard = [subject for subject in PRIVATE if hears(sent, subject)]
            assert not heard or (command.session, heard) == ("theirs", [sent])


def mutated(chance):
    data = bytearray(b"".join(chance.choices(WELL_FORMED, k=chance.randint(1, 3))))
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        piece = chance.choice(PIECES) if chance.random() < 0.9 else chance.randbytes(1)
        data[start : start + chance.choice((0, 0, 1, 2, 5, 14))] = piece
    return bytes(data)


def test_the_fuzzers_rules_hold_for_mutated_commands():
    chance = random.Random(1)
    for _ in range(5000):
        check(mutated(chance))


def test_whatever_gets_past_a_fuzzed_filter_can_neither_hear_mail_nor_publish_it(broker):
    """The judge is nats-server's own parser, with no permissions to help."""
    chance = random.Random(0)
    commands = []
    for _ in range(60_000):
        commands += passed(mutated(chance))[0]
    # The gate refuses a session that is another member's, and a number that is in use.
    distinct = list(dict.fromkeys(c.data for c in commands if c.session in (None, "ours")))
    numbered = [
        re.sub(rb"^(SUB \S+) \d+", rb"\g<1> %d" % (10**7 + n), data)
        for n, data in enumerate(distinct)
    ]
    assert len(distinct) > 2000

    markers = iter(range(10))

    def say(connection, data):
        """All that arrives until the broker has dealt with `data`."""
        marker = b"finished %d\r\n" % next(markers)
        connection.sendall(data + b"SUB end 0\r\nPUB end 10\r\n%bUNSUB 0\r\n" % marker)
        heard = b""
        while marker not in heard:
            heard += (part := connection.recv(1 << 16))
            assert part, heard[-200:]
        return heard

    with contextlib.ExitStack() as stack:
        session, witness = (
            stack.enter_context(socket.create_connection(("127.0.0.1", broker.port), 30))
            for _ in range(2)
        )
        hello = b'CONNECT {"verbose":false}\r\n'
        say(witness, hello + b"SUB > 1\r\n")
        assert b"-ERR" not in say(session, hello + b"".join(numbered))
        mail = b"".join(b"PUB %b 6\r\nSECRET\r\n" % subject.encode() for subject in PRIVATE)
        topic = b"PUB notifications.team.ci 6\r\nshared\r\n"
        witness.sendall(b"UNSUB 1\r\n")
        published = re.findall(rb"(?m)^MSG (\S+) 1 ", say(witness, mail + topic))
        heard = say(session, b"")
    assert {subject[:14] for subject in published} == {b"_ENVOY.answer.", b"end"}
    assert b"shared" in heard
    assert b"SECRET" not in heard
