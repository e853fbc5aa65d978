"""What must hold of the gate's filter for any bytes, and a search for bytes that break it.

PYTHONPATH=src:tests uv run --with atheris python -m support.gate_fuzz -max_total_time=60
"""

import re
import sys
import tempfile
from pathlib import Path

from envoy_channel.hub.team.gate_filter import GateFilter, Violation

ANSWER = b"_ENVOY.answer.0a1b.2c3d"
PRIVATE = [
    "notifications.agent.theirs",
    "notifications.agent.name:abc",
    "notifications.agent.person:bob",
    "notifications.envoy.deliver.theirs",
    "notifications.envoy.exceptions.notifications.agent.theirs",
    "notifications.envoy.member.bob",
    "notifications.legion.pane.a",
    "notifications.role.reviewer",
    "_ENVOY_MAIL.agent.theirs",
    "_ENVOY.reply.hub.1",
    "$KV.envoy_hub.member.bob",
]
WELL_FORMED = [
    b"PING\r\n",
    b"PONG\r\n",
    b"SUB notifications.team.ci  1\r\n",
    b"SUB notifications.github.*.app.> 2\r\n",
    b"SUB notifications.envoy.deliver.ours  3\r\n",
    b"SUB notifications.agent.ours  4\r\n",
    b"UNSUB 2 \r\n",
    b"PUB %b  4\r\ndone\r\n" % ANSWER,
    b"PUB %b 0\r\n\r\n" % ANSWER,
]
PIECES = [
    *b"SUB PUB HPUB UNSUB CONNECT PING sub pub notifications agent envoy deliver role".split(),
    *b"member theirs _ENVOY_MAIL $JS.API.INFO * > . .* .> 0 1 4 99 100 -1 {}".split(),
    *(ANSWER, b" ", b"  ", b"\t", b"\r", b"\n", b"\r\n", b"\0", b"\xff", b"\xc2\x85", b"\x7f"),
    *(subject.encode() for subject in PRIVATE),
]


def passed(*chunks, **options):
    """The commands up to the first violation, and whether there was one."""
    rules = GateFilter(**options)
    commands = []
    try:
        for chunk in chunks:
            commands += rules.feed(chunk)
    except Violation:
        return commands, True
    return commands, False


def hears(pattern, subject):
    wild = {"*": "[^.]+", ">": ".+"}
    return re.fullmatch(r"\.".join(wild.get(t, re.escape(t)) for t in pattern.split(".")), subject)


def check(data):
    """Each command that passes is one harmless command, however the bytes were cut."""
    commands, violated = passed(data)
    bytewise, violated_too = passed(*(data[at : at + 1] for at in range(len(data))))
    assert violated or (bytewise, violated_too) == (commands, False)
    for command in bytewise:
        line, rest = command.data.split(b"\r\n", 1)
        verb, *words = line.split()
        if verb == b"PUB":
            subject, size = words
            assert re.fullmatch(rb"_ENVOY\.answer\.[^.*>]+\.[^.*>]+", subject)
            assert len(rest) == int(size) + 2 <= 101
        elif verb == b"SUB":
            pattern, number = (word.decode() for word in words)
            heard = [subject for subject in PRIVATE if hears(pattern, subject)]
            assert not heard or (command.session, heard) == ("theirs", [pattern])
            assert (command.opens, rest) == (int(number), b"")
        else:
            assert (verb, len(words), rest) in [
                (b"PING", 0, b""),
                (b"PONG", 0, b""),
                (b"UNSUB", 1, b""),
            ]


def main():
    import atheris

    atheris.instrument_all()
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus")
        corpus.mkdir()
        for number, line in enumerate(WELL_FORMED):
            (corpus / str(number)).write_bytes(line)
        words = Path(folder, "words")
        words.write_text("".join(f'"{_escaped(piece)}"\n' for piece in PIECES))
        options = [f"-dict={words}", "-max_len=200", *sys.argv[1:], str(corpus)]
        atheris.Setup([sys.argv[0], *options], check)
        atheris.Fuzz()


def _escaped(piece):
    return "".join(f"\\x{byte:02x}" for byte in piece)


if __name__ == "__main__":
    main()
