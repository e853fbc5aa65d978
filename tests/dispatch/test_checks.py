"""The local checks and the other rules that need no process and no server."""

import shlex
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.dispatch import catalog, output, refs, summaries
from envoy_channel.dispatch.command import Surroundings
from envoy_channel.dispatch.grammar import CommandLine
from envoy_channel.dispatch.refs import Ref
from envoy_channel.util.text import age, head, printable, utf16_length
from support.dispatch_standin.world import World

ID = "5f0c1a7e-3b52-4c8d-9e61-2a7d4b9c0e13"
DASHBOARD = "https://dispatch.example.com"
OPS = """--ops-json '[{"op":"delete","find":"a"}]'"""


def problems(name, words, content=b"text"):
    surroundings = Surroundings(lambda _, most: content[:most], [DASHBOARD])
    line = CommandLine(catalog.load(name).fields, words, surroundings.read_file)
    return line.problems or catalog.load(name)(line.args, surroundings).problems


REFUSED = f"""
ask --issue OPS-1 --question q --artifact spec | needs --anchor-json
ask --issue OPS-1 --question q --artifact a --anchor-json '{{"artifact":"b","quote":"c"}}' | two doc
ask --issue OPS-1 --question {"q" * 1990} --ref dispatch://OPS-2 | its --ref is 13 characters
ask --issue OPS-1 --project OPS --question q | two owners
ask --project OPS --question q | needs --artifact
ask --issue OPS-1 --question ' ' | must not be empty
ask --issue OPS-1 --question q {"--option a " * 9} | at most 8
ask --issue OPS-1 --question q --options-json '[{{"label":"a","id":1}}]' | unknown key "id"
ask --issue OPS-1 --question q --options-json-file a | unknown flag
ask --issue OPS-1 --question q --anchor-json null | must be a JSON object
ask --issue ops-1 --question q | an issue key
ask --question q --ref https://example.com/issues/OPS-1 | not on this Dispatch
edit-ask --ask {ID} | at least one of
edit-ask --ask 5f0c1a7 --question q | 8 or more
edit-ask --ask dispatch://OPS-1/spec/ask/{ID} --question q | use dispatch://OPS-1/ask/{ID}
follow --ask dispatch://OPS-1/comment/{ID} --action follow | must name one ask
resolve-ask --ask {ID} --kind done --reason r | retracted or resolved
comment --issue OPS-1 --body b --quote q | needs a document
comment --issue OPS-1 --body b --artifact spec | needs --quote
comment --issue OPS-1 --body b --occurrence 1 | needs --quote
comment --issue OPS-2 --body b --ref dispatch://OPS-1 | two owners
comment --body b --quote q --ref dispatch://OPS-1/spec@v2 | drop @v2
comment --body b --ref dispatch://OPS-1/ask/{ID} | would ignore
comment --issue OPS-1 --body b --reply-to {ID} --reply-to-ask {ID} | exclude each other
comment --issue OPS-1 --body b --reply-to-ask 5f0c1a7e | its full id
comment --issue OPS-1 --body b --reply-to dispatch://OPS-1/ask/{ID}#b-1 | must name one comment
comment --issue OPS-1 --body b --reply-to dispatch://OPS-2/comment/{ID} | is on OPS-2
suggest --issue OPS-1 --quote q --replace-with r | needs a document
resolve-comment --comment 5f0c1a7e | its full id
resolve-comment --comment dispatch://OPS/artifact/a@v2/comment/{ID} | use dispatch://OPS/artifact/a/c
message --body b | at least one of
message --body b --in-reply-to 5f0c1a7e | its full id
issue --project OPS --title t --priority 4 | 0 to 3
issue --project OPS --title t --label {"l" * 41} | (41/40)
issue --project OPS --title t --components-json '{{"mode":"explicit"}}' | takes ids
issue --project OPS --title t --components-json '{{"mode":"none"}}' | needs a reason
issue-update --issue OPS-1 | at least one of
issue-update --issue OPS-1 --status todo --reason r | done only
issue-update --issue OPS-1 --route qa | role:<name>
issues --project OPS --all --limit 5 | exclude each other
issues --project OPS --clear-priority | at least 1
issues --project OPS --updated-since yesterday | a time such as
search --query a | at least 2
related --project OPS | at least one of
handoff-write --issue OPS-1 --phase plan --body [] | one JSON object
handoff-write --issue OPS-1 --phase plan --body '{{"a":NaN}}' | not valid JSON
handoff-write --issue OPS-1 --phase plan --body '{{"a":"{"é" * 131072}"}}' | bytes over
handoff-read --issue OPS-1 --phase Plan | lower-case
result --issue OPS-1 --check c --role r --verdict pass --commit abc | 40 hex
artifact --issue OPS-1 --name a.txt --content c | use --path
artifact --issue OPS-1 --name a --content c --path p | exclude each other
doc-read --issue OPS-1 --version 2 --blocks | no version
doc-read --ref dispatch://OPS-1/spec@v2 --version 3 | differ
doc-read --ref dispatch://OPS-1/spec#b-1 | would ignore
doc-edit --issue OPS-1 --ops-json [] | at least 1
doc-edit --issue OPS-1 --ops-json '[{{"op":"delete","index":true}}]' | whole number
doc-edit --issue OPS-1 --ops-json '[{{"op":"delete","find":"\\u0000"}}]' | NUL
doc-edit --issue OPS-1 --ops-json '[{{"op":"retype","attributes":{{"a":"\\ud83d"}}}}]' | UTF-8
doc-edit --issue OPS-1 --ops-json {"[" * 5000} | too deeply
doc-edit --issue OPS-1 {OPS} --precondition-json {{}} | exactly one
doc-edit --artifact a --ref dispatch://OPS-1/artifact/b {OPS} | two documents
doc-edit --ref dispatch://agent/s-1/artifact/a {OPS} | doc-read
request-approval --project OPS --summary s | needs --artifact
read --ref dispatch://OPS-1/ask/{ID} --artifact spec | would be dropped
read --ref dispatch://OPS-1/ask/{ID} --events 5 | its log only
read --issue OPS-1 --events 5 --all-events | exclude each other
read --issue OPS-1 --message {ID} | exclude each other
read --ref dispatch://OPS-1/spec@v2 | doc-read
read --ref dispatch://OPS-1/artifact/a@v0 | @v1 or later
read --project OPS --ref dispatch://OPS-1 | two owners
"""


@pytest.mark.parametrize("case", REFUSED.strip().split("\n"), ids=lambda case: case[:70])
def test_a_bad_call_has_exactly_its_one_problem(case):
    line, expected = case.split(" | ")
    name, *words = shlex.split(line)
    (problem,) = problems(name, words)
    assert expected in problem


@pytest.mark.parametrize(
    ("content", "expected"),
    [("é".encode("utf-16"), "not UTF-8"), (bytes(5 << 20), "4 MiB")],
    ids=len,
)
def test_a_file_that_is_no_text_is_refused_by_name(content, expected):
    (problem,) = problems("message", ["--issue=OPS-1", "--body-file=notes.md"], content)
    assert expected in problem and "notes.md" in problem


@given(st.sampled_from(list(catalog.MODULES)), st.data())
def test_no_command_line_crashes_the_checks(name, data):
    flags = [flag.name for field in catalog.load(name).fields for flag in field.flags()]
    known = [
        ID,
        "OPS",
        "OPS-1",
        "0",
        "{}",
        "[{}]",
        "dispatch://OPS-1/spec#b-1@v1",
        "http://[",
        f"{DASHBOARD}:x/",
    ]
    pairs = st.tuples(
        st.sampled_from([*flags, "--x"]), st.sampled_from(known) | st.text(max_size=8)
    )
    words = [word for pair in data.draw(st.lists(pairs, max_size=4)) for word in pair]
    assert all(isinstance(problem, str) and problem for problem in problems(name, words))


@pytest.mark.parametrize(
    ("path", "address"),
    [
        ("/issues/OPS-1/", "OPS-1"),
        ("/issues/OPS-1/spec?v=2", "OPS-1/spec@v2"),
        ("/issues/OPS-1/conversation", "OPS-1/log"),
        ("/issues/OPS-1/children", "OPS-1/children"),
        ("/issues/OPS-1/artifacts/plan-md?v=3", "OPS-1/artifact/plan-md@v3"),
        ("/issues/OPS-1/artifacts/plan-md#b-p-1", "OPS-1/artifact/plan-md#b-p-1"),
        (f"/issues/OPS-1/artifacts/plan-md?v=3&comment={ID}", f"OPS-1/comment/{ID}"),
        (f"/issues/OPS-1/messages/{ID.upper()}", f"OPS-1/message/{ID}"),
        (":443/projects/OPS/documents/notes?version=2", "OPS/artifact/notes@v2"),
        (f"/projects/OPS/documents/notes?ask={ID}", f"OPS/artifact/notes/ask/{ID}"),
        ("/agents/s-1/artifacts/shot-png", "agent/s-1/artifact/shot-png"),
    ],
)
def test_a_dashboard_url_is_an_address(path, address):
    assert refs.parse(DASHBOARD + path, [DASHBOARD]).address == f"dispatch://{address}"


@given(
    st.sampled_from(
        [
            Ref("OPS-1", document="spec"),
            Ref("OPS-1", kind="message", item=ID),
            Ref(project="OPS", document="a b/c"),
            Ref(project="OPS", document="notes", kind="ask", item=ID),
        ]
    ),
    st.text(st.characters(codec="utf-8"), min_size=1),
    st.none() | st.integers(1, 999),
)
def test_an_address_reads_back_as_what_it_names(holder, block, version):
    ref = holder._replace(block=block, version=version)
    assert refs.parse(ref.address, []) == ref


@given(st.text("a😀\n", max_size=300), st.integers(0, 6), st.integers(130, 300))
def test_output_fits_and_loses_nothing(text, count, limit):
    pictures, files = [f"- picture: {'p' * 20}{n}" for n in range(count)], []
    said = output.fitted(
        text, pictures, ["notice"], limit, lambda whole: files.append(whole) or "f"
    )
    assert utf16_length(said) <= limit and said.endswith("notice\n")
    assert all(part in (files or [said])[0] for part in [text, *pictures])


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=12), st.integers(0, 5))
def test_the_answers_context_fits_cuts_no_item_and_counts_the_rest(sizes, unlisted):
    world = World()
    for size in sizes:
        world.write_to("s-1", f"<{'😀' * size}>")
    items = world.delivered["s-1"]
    text = summaries.answers_context(
        {"items": items, "total": len(items) + unlisted}, now=time.time()
    )
    shown = text.count("<")
    assert utf16_length(text) <= 7999 and all(item["text"] in text for item in items[:shown])
    left_out = len(items) + unlisted - shown
    assert text.split("\n")[-1].startswith(f"{left_out} more item" if left_out else "<")


@given(st.text(st.characters(max_codepoint=0x1F700)), st.integers(0, 20))
def test_text_is_cut_within_its_limit_and_disarmed_for_good(text, limit):
    cut = head(text, limit)
    assert utf16_length(cut) <= limit and (cut == text or text.startswith(cut[:-1]))
    assert cut == text or utf16_length(cut) >= limit - 1
    safe = printable(text)
    assert printable(safe) == safe and not {"\x1b", "\x9b", "\r", "\u202e"} & set(safe)
    assert safe.encode().decode() == safe


def test_an_age_has_two_units_at_most():
    ages = [age(seconds) for seconds in (-1, 45, 190, 7200, 7230, 100_800)]
    assert ages == ["0s", "45s", "3m 10s", "2h", "2h", "1d 4h"]
