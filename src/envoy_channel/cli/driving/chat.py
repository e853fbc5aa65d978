"""`claude-envoy chat`."""

import asyncio
import base64
import contextlib
import os
import re
import signal
from dataclasses import asdict, replace
from functools import partial
from typing import Any, get_args

from envoy_channel.cli import output
from envoy_channel.cli.driving import common, saved_chat
from envoy_channel.cli.driving.keyboard import Keyboard
from envoy_channel.dispatch.pictures import mime_of
from envoy_channel.driver import mail, reports
from envoy_channel.driver.conversation import Conversation
from envoy_channel.driver.errors import DriverError
from envoy_channel.driver.options import MODELS, Effort
from envoy_channel.driver.records import Answer, Event, Message
from envoy_channel.session.session import Session

PICTURE_BYTES = 20 * 2**20
"""For one message. Claude Code echoes them all in one line, whose length is limited."""
QUIT = ("/quit", "/exit")
HELP = """\
Type during a turn to steer it. Ctrl-C or /stop ends the turn; Ctrl-D or /quit ends the chat.
Alt-Enter starts a new line.
/model [NAME]    Show or change the model
/effort [LEVEL]  Show or change the effort
/attach FILE     Add a picture to your next message
/context         Show how full the context is, and the cost so far
/rewind [N]      Put the files that Claude has edited back as they were N turns ago
Any other /name goes to Claude Code, as a skill or a command of its own."""


async def run(flags: common.Flags, *, resume: str | None, latest: bool) -> int:
    options, chat_id = flags.options(), None
    if resume or latest:
        chat_id, settings = saved_chat.find(options, resume)
        model, effort = flags.model or settings["model"], flags.effort or settings["effort"]
        options = replace(options, model=model, effort=effort)
    common.on_stop()
    await common.load_libraries()
    keyboard, conversation = Keyboard(), Conversation(chat_id, options)
    title = f"chat in {os.path.basename(options.folder)}"
    options = replace(options, approve=flags.approver(conversation.id, "the chat", keyboard))
    async with (
        mail.envoy_session(options, conversation.id, title) as session,
        mail.Courier(session, conversation.deliver) as courier,
    ):
        conversation.options = mail.with_tools(options, session)
        async with conversation:
            await conversation.start()
            common.progress(f"Chat {conversation.id} is ready. /help lists the commands.")
            try:
                await Chat(conversation, session, courier, as_json=flags.as_json).run(keyboard)
            finally:
                common.progress(f"To go on: claude-envoy chat --resume {conversation.id}")
    return 0


class Chat:
    def __init__(
        self, conversation: Conversation, session: Session, courier: mail.Courier, *, as_json: bool
    ) -> None:
        self._conversation, self._session, self._courier = conversation, session, courier
        self._as_json = as_json
        self._saved = saved_chat.SavedChat(conversation.state_folder)
        self._saved.keep(conversation.options)
        self._turn: asyncio.Task[None] | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._pictures: list[str] = []
        self._last: Answer | None = None

    async def run(self, keyboard: Keyboard) -> None:
        interrupt = partial(self._interrupt, keyboard)
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupt)
        async with contextlib.AsyncExitStack() as stack:
            if all(map(os.isatty, (0, 1, 2))):
                from envoy_channel.cli.driving.editor import editing

                await stack.enter_async_context(editing(keyboard.typed, interrupt))
            else:
                keyboard.read_plainly()
            await self._converse(keyboard)

    async def _converse(self, keyboard: Keyboard) -> None:
        adopting = asyncio.create_task(self._adopt_unprompted_turns())
        try:
            while (line := await keyboard.lines.get()) is not None and line.strip() not in QUIT:
                try:
                    await self._obey(line)
                except (DriverError, OSError) as error:
                    common.progress(str(error))
            await self._turn_over()
        finally:
            tasks = [task for task in (adopting, self._turn, self._stopping) if task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _interrupt(self, keyboard: Keyboard) -> None:
        if self._conversation.busy:
            self._stopping = asyncio.create_task(self._conversation.stop())
        else:
            keyboard.lines.put_nowait(None)

    async def _adopt_unprompted_turns(self) -> None:
        while True:
            await self._turn_over()
            await self._conversation.wait_unprompted()
            if not self._turn or self._turn.done():
                self._turn = asyncio.create_task(self._take_turn())

    async def _turn_over(self) -> None:
        while self._turn and not self._turn.done():
            await asyncio.wait([self._turn])

    async def _obey(self, line: str) -> None:
        word, _, rest = line.strip().partition(" ")
        between_turns = {
            "/effort": self._effort,
            "/context": self._context,
            "/rewind": self._rewind,
        }
        if word in between_turns:
            await self._turn_over()
            await between_turns[word](rest.strip())
        elif word == "/model":
            await self._model(rest.strip())
        elif word == "/attach":
            room = PICTURE_BYTES - sum(map(len, self._pictures)) * 3 // 4
            self._pictures.append(_picture(rest.strip(), room))
            common.progress("It will go with your next message.")
        elif word == "/stop":
            await self._conversation.stop()
        elif word == "/help":
            common.progress(HELP)
        elif word:
            self._say(line)

    def _say(self, text: str) -> None:
        if self._turn:
            self._turn.cancel()  # This parks it, for the next call to adopt.
        self._saved.add(Message("user", text, self._pictures))
        self._pictures = []
        self._session.mailbox.person_spoke()
        self._turn = asyncio.create_task(self._take_turn(after=self._turn))

    async def _take_turn(self, after: asyncio.Task[None] | None = None) -> None:
        if after and not after.done():
            await asyncio.wait([after])
        self._courier.set_busy(True)
        try:
            answer = await self._conversation.turn(self._saved.history, self._show)
            if answer.ending == "answered":
                self._saved.add(Message("assistant", answer.text))
        except (DriverError, OSError) as error:
            common.progress(str(error))
        else:
            self._last = answer if answer.context_tokens else self._last
            self._show(answer)
        finally:
            self._courier.set_busy(False)

    def _show(self, event: Event | Answer) -> None:
        if self._as_json:
            output.show_json({"type": type(event).__name__.lower(), **asdict(event)}, indent=False)
        elif not isinstance(event, Answer):
            common.show(event)
        elif event.ending == "answered":
            output.say(event.text or "Done.")
            if event.context_tokens:  # A command such as /compact measures nothing.
                common.progress(f"[{_fill(event)}]")
        else:
            common.progress(event.text)

    async def _configure(self, **changes: Any) -> None:
        await self._conversation.configure(replace(self._conversation.options, **changes))
        self._saved.keep(self._conversation.options)

    async def _model(self, name: str) -> None:
        if name:
            await self._configure(model=name)
        model = self._conversation.options.model or "Claude Code's default"
        common.progress(f"Model: {model}. Choose from {', '.join(MODELS)}, or give a full name.")

    async def _effort(self, level: str) -> None:
        if level and level.lower() not in get_args(Effort):
            raise DriverError(f"Choose an effort from {', '.join(get_args(Effort))}.")
        if level:
            await self._configure(effort=level.lower())
        common.progress(f"Effort: {self._conversation.options.effort or 'the default'}")

    async def _context(self, _: str) -> None:
        if not (last := self._last):
            raise DriverError("The context is measured by the first answer.")
        common.progress(f"{_fill(last)}\n{reports.cost(last.cost_usd, billed=last.billed)}")

    async def _rewind(self, turns: str) -> None:
        if turns and not turns.isdecimal():
            raise DriverError("Give the number of turns, as in /rewind 2.")
        rewound = await self._conversation.rewind(int(turns[:9] or 1))
        lines = [f"Put back: {path}" for path in rewound.restored] or ["No file has changed."]
        if rewound.restored:
            lines.append(f"What they held is saved under {rewound.backup}")
        lines += [f"Not undone: {call}" for call in rewound.not_undone]
        common.progress("\n".join(lines))


def _fill(answer: Answer) -> str:
    used, window = answer.context_tokens, answer.context_window
    return f"Context: {used:,} of {window:,} tokens ({used / window:.0%})"


def _picture(name: str, room: int) -> str:
    # A terminal puts quotes or backslashes in the path of a file that is dropped on it.
    quoted = re.fullmatch(r"(['\"])(.*)\1", name)
    path = os.path.expanduser(quoted[2] if quoted else re.sub(r"\\(.)", r"\1", name))
    if not os.path.isfile(path):
        raise DriverError(f"There is no file {path!r}. Give its path, as in /attach shot.png.")
    with open(path, "rb") as file:
        data = file.read(PICTURE_BYTES + 1)
    if not (kind := mime_of(data)):
        raise DriverError(f"{path} is not a PNG, JPEG, GIF or WebP picture.")
    if len(data) > room:
        raise DriverError(
            f"With {path}, the message's pictures are over {PICTURE_BYTES >> 20} MiB."
        )
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
