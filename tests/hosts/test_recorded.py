"""The rules that turn a host's record into receipts."""

import asyncio
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hosts.codex.route import CodexRoute
from envoy_channel.hosts.growing_file import GrowingFile
from envoy_channel.hosts.recorded import Handovers, Stage

STEPS = st.lists(
    st.tuples(
        st.sampled_from(["hand", "record", "request", "answer", "drop", "compact", "set aside"]),
        st.integers(0, 3),
    ),
    max_size=40,
)


class Settled:
    def __init__(self):
        self.confirmed, self.given_back = [], []

    async def confirm(self, *batches):
        self.confirmed += batches

    def give_back(self, batch):
        self.given_back.append(batch)

    async def set_aside(self, batch):
        pass


async def play(steps):
    """Returns how batches were settled, and those that the model's answers really followed."""
    mailbox = Settled()
    handovers = Handovers(mailbox)
    handed, conversation, request, answered = [], [], [], []
    for step, which in steps:
        if step == "hand":
            handed.append(SimpleNamespace(id=f"<{len(handed)}>"))
            handovers.add(handed[-1])
        elif step == "record" and handed:
            conversation.append(handed[-1 - which % len(handed)])
            handovers.recorded(f"some text\nreceipt: {conversation[-1].id}")
        elif step == "request":
            request = list(conversation)
            handovers.request_began()
        elif step == "answer":
            answered += request
            await handovers.answered()
        elif step == "drop":
            handovers.give_back(Stage.HANDED)
        elif step == "compact":
            conversation, request = [], []
            handovers.give_back(Stage.RECORDED, Stage.REQUESTED)
        elif step == "set aside":
            await handovers.set_aside()
    return mailbox, answered


@given(STEPS)
def test_only_what_was_in_an_answered_request_is_delivered_and_nothing_is_settled_twice(steps):
    mailbox, answered = asyncio.run(play(steps))
    assert all(batch in answered for batch in mailbox.confirmed)
    settled = [batch.id for batch in mailbox.confirmed + mailbox.given_back]
    assert len(settled) == len(set(settled))


def test_evidence_that_comes_late_still_counts():
    steps = ["hand", "set aside", "record", "request", "answer"]
    mailbox, _ = asyncio.run(play([(step, 0) for step in steps]))
    assert len(mailbox.confirmed) == 1


def test_a_record_is_read_from_its_present_end_in_whole_lines(tmp_path):
    path = tmp_path / "record.jsonl"
    path.write_text('{"old": 1}\n')
    record = GrowingFile(str(path))
    with path.open("ab", buffering=0) as file:
        file.write(b'not json\n[]\n{"new": ')
        assert list(record.new_rows()) == []
        file.write(b"2}\n")
    assert list(record.new_rows()) == [{"new": 2}]
    assert list(record.new_rows()) == []


def test_a_codex_turn_that_was_joined_late_ends_although_the_rollout_never_shows_that():
    route = CodexRoute(SimpleNamespace(mailbox=None))
    route.see_status(active=True)
    assert route.presence().activity == "busy"
    route.see_status(active=False)
    assert route.presence().activity == "idle"
