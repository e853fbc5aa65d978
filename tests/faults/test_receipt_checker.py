import pytest

from support.faults.reader import body, marks
from support.faults.receipt_checker import Reading, Stored, check

MESSAGE = Stored(7, frozenset(["builder"]), "id")


@pytest.mark.parametrize(
    ("readings", "delivered_at", "faults"),
    [
        ([("builder", 1.0)], {"id": 2.0}, []),
        ([], {}, ["lost"]),
        ([], {"id": 2.0}, ["lost", "false_receipts"]),
        ([("builder", 3.0)], {"id": 2.0}, ["false_receipts"]),
        ([("builder", 1.0)], {}, ["unconfirmed"]),
        ([("builder", 1.0), ("tester", 1.0)], {"id": 2.0}, ["misdelivered"]),
        ([("builder", 1.0), ("builder", 3.0)], {"id": 2.0}, ["repeated"]),
    ],
)
def test_each_kind_of_fault_is_counted(readings, delivered_at, faults):
    verdict = check([MESSAGE], [Reading(*reading, {7}) for reading in readings], delivered_at)
    assert [name for name, count in verdict._asdict().items() if count] == ["stored", *faults]
    assert verdict.kept_the_promise == (faults in ([], ["repeated"]))


def test_only_the_end_of_a_message_counts_as_given():
    assert marks(body(7, 12_000)) == {7}
    assert marks(body(7, 12_000)[:11_000]) == set()
