import asyncio
import uuid

import pytest

from envoy_channel.hosts.legion.bridge import BridgeError, BridgeInbox
from support.legion_bridge import InboxStandin

pytestmark = pytest.mark.anyio


@pytest.fixture
def bridge(sandbox):
    return sandbox.keep(InboxStandin(sandbox))


@pytest.fixture
async def write(bridge):
    """Starts a write; gives its task and the line as the bridge got it."""
    inbox = BridgeInbox(bridge.path)
    running = asyncio.create_task(inbox.run())

    async def write(*arguments):
        task = asyncio.create_task(inbox.write(*arguments))
        return task, await asyncio.to_thread(bridge.next_line)

    yield write
    running.cancel()


async def test_writes_share_a_connection_and_each_waits_for_its_own_answer(bridge, write):
    text = 'two\nlines, "é" \u2028 😀' + "x" * 3_000_000
    first, first_line = await write(text, "evt-41")
    second, second_line = await write("no id")
    assert (first_line.id, first_line.content) == ("evt-41", text)
    assert uuid.UUID(second_line.id).version == 4
    first_line.refuse("Claude Code has exited")
    with pytest.raises(BridgeError, match="Claude Code has exited"):
        await first
    assert not second.done()
    second_line.take()
    await second
    assert len(bridge.connections) == 1


@pytest.mark.parametrize(
    "answer",
    [b'{"id":"other","ok":true}', b'{"id":"a","ok":1}', b'{"id":"a"}', b"[]", b"\xff", b""],
)
async def test_any_other_answer_fails_that_write_alone(write, answer):
    first, first_line = await write("one", "a")
    second, second_line = await write("two", "b")
    first_line.answer.set_result(answer + b"\n")
    second_line.take()
    with pytest.raises(BridgeError):
        await first
    await second


async def test_an_answer_that_nobody_asked_for_is_ignored(write):
    first, line = await write("one", "a")
    line.answer.set_result(b'{"id":"a","ok":true}\n{"id":"stray","ok":false}\n')
    await first
    second, line = await write("two")
    line.take()
    await second


async def test_a_close_fails_every_waiting_write_and_the_next_one_reconnects(bridge, write):
    waiting = [(await write(text))[0] for text in ("one", "two")]
    bridge.hang_up()
    for task in waiting:
        with pytest.raises(BridgeError, match="closed"):
            await task
    third, line = await write("three")
    line.take()
    await third


async def test_a_cancelled_write_still_uses_up_its_answer(write):
    first, first_line = await write("one")
    second, second_line = await write("two")
    first.cancel()
    first_line.refuse()
    second_line.take()
    await second


async def test_a_missing_socket_is_named(sandbox):
    inbox = BridgeInbox(str(sandbox.tmp / "gone.sock"))
    running = asyncio.create_task(inbox.run())
    with pytest.raises(BridgeError, match=r"gone\.sock"):
        await inbox.write("one")
    running.cancel()
