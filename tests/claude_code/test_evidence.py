"""The rows here have the shapes that Claude Code 2.1.358 writes."""

import itertools
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hosts.claude_code.evidence import Fate, Signs, TranscriptEvidence
from envoy_channel.hosts.claude_code.transcript import TranscriptReader, read_row

SINCE = 1_800_000_000.0
TOKEN = "9f86d081884c7d65"


def row(kind, uuid=None, parent=None, at=1.0, **fields):
    stamp = datetime.fromtimestamp(SINCE + at, UTC).isoformat().replace("+00:00", "Z")
    links = {"uuid": uuid, "parentUuid": parent} if uuid else {}
    return {"type": kind, "timestamp": stamp, **links, **fields}


def user(uuid, parent, content="hello", turn="ours"):
    return row("user", uuid, parent, promptId=turn, message={"content": content})


def attached(kind, uuid="record", parent="prompt", **fields):
    return row("attachment", uuid, parent, attachment={"type": kind, **fields})


PROMPT = user("prompt", "earlier")
RECORD = attached("hook_additional_context", content=[f"mail {TOKEN}"])
ANSWER = row("assistant", "answer", "record", message={"model": "claude"})
ESC = user("esc", "record", [{"type": "text", "text": "[Request interrupted by user]"}])
API_ERROR = row("assistant", "error", "record", isApiErrorMessage=True)
NEXT_PROMPT = user("next", "earlier", turn="next")
BLOCKED = row("system", "blocked", "earlier", preventContinuation=True)
TIMED_OUT = attached("hook_cancelled", "failed", command="/p/hooks/envoy-hook.sh prompt")
QUEUED = row("queue-operation", operation="enqueue", content="typed during a turn")
POPPED = row("queue-operation", operation="popAll", content="typed during a turn")


def compaction(*preserved):
    kept = {"preservedMessages": {"uuids": preserved}}
    return [
        row(
            "system",
            "boundary",
            subtype="compact_boundary",
            logicalParentUuid="record",
            compactMetadata=kept,
        ),
        user("summary", "boundary", f"It says {TOKEN}", turn="next") | {"isCompactSummary": True},
    ]


SOON = Signs(SINCE + 2)
MUCH_LATER = Signs(SINCE + 600)
AT_REST = Signs(SINCE + 600, idle_since=SINCE + 2)


def followed(rows):
    trail = TranscriptEvidence(TOKEN, SINCE, prompt_id="ours")
    for fields in rows:
        trail.see(read_row(json.dumps(fields).encode()))
    return trail


def fate(rows, signs=SOON):
    return followed(rows).fate(signs)


@pytest.mark.parametrize(
    "rows",
    [
        [PROMPT, RECORD, ANSWER],
        [PROMPT, RECORD, ESC, user("next", "esc", turn="next"), ANSWER],
        [PROMPT, RECORD, *compaction("record"), ANSWER],
        [QUEUED, ANSWER | {"uuid": "earlier"}, NEXT_PROMPT, RECORD, ANSWER],
        [user("record", "earlier", f"<channel>{TOKEN}</channel>"), ANSWER],
        [attached("queued_command", prompt=TOKEN), ANSWER],
        [row("never-seen-before", "record", "earlier", body=TOKEN), ANSWER],
    ],
)
def test_text_is_taken_once_the_model_answers_after_its_record(rows):
    assert fate(rows[:-1]) not in (Fate.TAKEN, Fate.LOST)
    assert fate(rows) is Fate.TAKEN


@pytest.mark.parametrize(
    "mention",
    [
        attached("hook_success", stdout=TOKEN),
        row("queue-operation", operation="enqueue", content=TOKEN),
        row("api-request-blob", message=TOKEN),
        {**RECORD, "isSidechain": True},
    ],
)
def test_a_mention_that_the_model_never_reads_is_no_evidence(mention):
    assert fate([PROMPT, mention, ANSWER], AT_REST) is Fate.UNCLEAR


@pytest.mark.parametrize(
    ("rows", "signs"),
    [
        ([BLOCKED], SOON),
        ([QUEUED, POPPED], SOON),
        ([PROMPT, RECORD, API_ERROR, *compaction("error"), ANSWER], SOON),
        ([PROMPT, RECORD, ESC, *compaction(), ANSWER], SOON),
        ([PROMPT, TIMED_OUT, ANSWER], SOON),
        ([NEXT_PROMPT, ANSWER], SOON),
        ([PROMPT, RECORD, NEXT_PROMPT, ANSWER], SOON),
        ([PROMPT, RECORD], AT_REST),
        ([], AT_REST),
        ([], AT_REST._replace(idle_since=SINCE - 0.1)),
        ([QUEUED, ANSWER], AT_REST._replace(understood=True)),
    ],
)
def test_text_is_lost_on_a_sign_that_it_was_dropped(rows, signs):
    assert fate(rows, signs) is Fate.LOST


@pytest.mark.parametrize("ending", [ESC, API_ERROR])
def test_text_in_a_request_that_was_cut_short_stays_for_the_next(ending):
    assert fate([PROMPT, RECORD, ending], AT_REST) is Fate.KEPT


def test_a_transcript_that_is_read_again_from_its_start_proves_nothing_new():
    old = row("assistant", "old", at=-5, message={"model": "claude"})
    before = row("assistant", "before", message={"model": "claude"})
    rows = [old, QUEUED, before, PROMPT, RECORD, API_ERROR]
    assert fate(rows + rows) is Fate.KEPT


def test_turns_after_an_api_error_come_ever_more_slowly_and_end_after_a_day():
    trail, tries = followed([PROMPT, RECORD, API_ERROR]), [SINCE + 1]
    while (due := trail.retry_at()) and len(tries) < 100:
        tries.append(due)
        trail.retried(due)
    pauses = [later - earlier for earlier, later in itertools.pairwise(tries)]
    assert pauses[:4] == [5, 5, 10, 20]
    assert max(pauses) == 3600
    assert 24 <= (tries[-1] - tries[0]) / 3600 < 25


@pytest.mark.parametrize("rows", [[], [ESC], [API_ERROR, ESC], [API_ERROR, ANSWER]])
def test_no_turn_is_started_for_text_that_was_answered_or_that_the_person_cut_short(rows):
    assert followed([PROMPT, RECORD, *rows]).retry_at() is None


@pytest.mark.parametrize(
    ("rows", "signs"),
    [
        ([], MUCH_LATER),
        ([PROMPT, RECORD], MUCH_LATER),
        ([], MUCH_LATER._replace(idle_since=SINCE - 60)),
        ([QUEUED, ANSWER], MUCH_LATER),
        ([attached("hook_cancelled", "failed", command="/their/hook")], SOON),
        ([row("system", "blocked", at=-0.5, preventContinuation=True)], SOON),
    ],
)
def test_waiting_alone_loses_nothing(rows, signs):
    assert fate(rows, signs) is Fate.IN_DOUBT


@pytest.mark.parametrize("understood", [False, True])
def test_a_finished_turn_with_no_rows_yet_is_never_a_loss(understood):
    assert fate([], AT_REST._replace(answered_at=SINCE + 1, understood=understood)) is Fate.UNCLEAR


JSON = st.recursive(
    st.none() | st.booleans() | st.sampled_from(["user", "assistant", "attachment", "0001-01-01"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "message", "content", "attachment", "timestamp", "uuid"]),
            inner,
        )
    ),
    max_leaves=8,
)


@given(st.lists(JSON | st.sampled_from([PROMPT, ANSWER, ESC, QUEUED]), max_size=6))
def test_nothing_is_taken_without_its_token(rows):
    assert fate(rows, AT_REST) is not Fate.TAKEN


def test_the_tail_reads_each_whole_new_line_once(tmp_path):
    def uuids(reader):
        return [found.uuid for found in reader.rows(str(path), 0)]

    path = tmp_path / "session.jsonl"
    env = {"HOME": str(tmp_path)}
    tail = TranscriptReader(env, "session", str(path))
    assert uuids(tail) == []
    path.write_text('{"uuid": "a"}\nnot JSON\n{"uuid"')
    assert uuids(tail) == ["a", None]
    late = TranscriptReader(env, "session", str(path))
    with path.open("a") as file:
        file.write(': "b"}\n{"uuid": "c"}\n')
    assert uuids(tail) == ["b", "c"]
    assert uuids(late) == [None, "c"]
    path.write_text('{"uuid": "d"}\n')
    assert uuids(tail) == ["d"]
