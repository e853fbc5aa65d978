"""The history's file, against a plain list that is filtered by hand."""

import contextlib
import tempfile

from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hub.history import entries
from envoy_channel.hub.history.database import Database, StateChange, StreamCursor
from envoy_channel.hub.history.search import HistoryQuery, Search

PEOPLE = st.sampled_from(["a", "b", "c"])
WORDS = st.sampled_from(["red", "green", "Grün", "blue"])
MAIL = st.tuples(PEOPLE, PEOPLE, st.lists(WORDS, min_size=1, max_size=3), st.booleans())


def describe(inbox):
    return entries.Inbox(inbox, member=f"owner of {inbox}", lasting=inbox)


def draft(number, sender, recipient, words):
    envelope = {"source": "agent", "source_session": sender, "member": f"owner of {sender}"}
    envelope["payload_summary"] = " ".join(words)
    return entries.draft(
        envelope, f"notifications.agent.{recipient}", number, str(number), describe
    )


@contextlib.contextmanager
def filled(mail):
    with tempfile.TemporaryDirectory() as folder:
        database = Database(f"{folder}/history.db", 2**30)
        search = Search(f"{folder}/history.db")
        with contextlib.closing(database), contextlib.closing(search):
            for _ in range(2):  # As after a stream has been given a new id.
                database.add([draft(n, *each[:3]) for n, each in enumerate(mail)], StreamCursor())
            taken = [StateChange("delivered", 1, str(n)) for n, each in enumerate(mail) if each[3]]
            database.settle(taken, StreamCursor())
            yield database, search


@given(
    mail=st.lists(MAIL, max_size=12),
    parties=st.lists(PEOPLE, max_size=2),
    words=st.lists(WORDS, max_size=2),
    member=st.none() | PEOPLE,
    pending=st.booleans(),
    since=st.integers(0, 4),
    forgotten=st.integers(0, 4),
)
def test_paging_through_any_filter_gives_just_what_fits(
    mail, parties, words, member, pending, since, forgotten
):
    def fits(number, sender, recipient, written, taken):
        ends = sorted([sender, recipient])
        return (
            number >= max(since, forgotten if taken else forgotten - 2)
            and (ends == sorted(parties) if len(parties) == 2 else set(parties) <= set(ends))
            and set(words) <= set(written)
            and member in (None, *ends)
            and not (pending and taken)
        )

    filters = {"parties": [[party] for party in parties], "words": " ".join(words).upper()}
    filters |= {"member": member and f"owner of {member}", "pending": pending, "since": since}
    found = []
    with filled(mail) as (database, search):
        database.forget_before(forgotten, unread=forgotten - 2)
        more = True
        while more:
            before = found[0]["position"] if found else None
            page, more = search.page(HistoryQuery(**filters, limit=2, before=before))
            found[:0] = page
    expected = [str(number) for number, each in enumerate(mail) if fits(number, *each)]
    assert [entry["event_id"] for entry in found] == expected


def test_nothing_typed_into_a_search_is_an_operator():
    with filled([("a", "b", ["red", "NOT", "green"], False)]) as (_, search):

        @given(st.text('"*():^-+{}\0 ', max_size=6))
        def punctuation_changes_nothing(noise):
            assert search.page(HistoryQuery(words=f"red NOT green {noise}"))[0]
            assert not search.page(HistoryQuery(words=f"red OR blue {noise}"))[0]

        punctuation_changes_nothing()
