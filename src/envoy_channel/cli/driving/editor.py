"""A chat's input line at a terminal.

A terminal's own line mode would split a paste into many messages, cut a long line without a word
(at 1 KiB on macOS), and mix a turn's steps into what is being typed.
"""

import contextlib
from collections.abc import AsyncIterator, Callable

from prompt_toolkit import PromptSession
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import patch_stdout

from envoy_channel.util.tasks import background


@contextlib.asynccontextmanager
async def editing(
    typed: Callable[[str | None], None], interrupt: Callable[[], None]
) -> AsyncIterator[None]:
    """`typed` gets each message, and None at Ctrl-D. What is printed meanwhile goes above it."""
    keys = KeyBindings()

    @keys.add("c-c")
    def _(event: KeyPressEvent) -> None:
        if event.current_buffer.text:
            event.current_buffer.reset(append_to_history=True)
        else:
            interrupt()

    @keys.add("escape", "enter")
    def _(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    async def read() -> None:
        prompt = PromptSession[str]("> ", key_bindings=keys)
        try:
            with contextlib.suppress(EOFError):
                while True:
                    typed(await prompt.prompt_async(handle_sigint=False))
        finally:
            typed(None)

    with patch_stdout():
        async with background() as tasks:
            tasks.start_soon(read)
            yield
