"""`claude-envoy chat`."""

import base64
import contextlib
import os
import re
import signal
import uuid
from dataclasses import asdict, replace
from typing import Any, get_args

import anyio
from anyio.abc import TaskGroup

from envoy_channel.cli import output
from envoy_channel.cli.driving import common, saved_chat
from envoy_channel.cli.driving.keyboard import Keyboard
from envoy_channel.dispatch.pictures import mime_of
from envoy_channel.driver import mail, reports
from envoy_channel.driver.conversation import Conversation
from envoy_channel.driver.errors import DriverError
from envoy_channel.driver.options import MODELS, Effort
from envoy_channel.driver.records import Answer, Event, Message
from envoy_channel.util.tasks import Flag, background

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


async def run(flags: common.Flags, resume: str | None, latest: bool) -> int:
    options = flags.options()
    chat_id = str(uuid.uuid4())
    if resume or latest:
        chat_id, settings = saved_chat.find(options, resume)
        model = flags.model or settings["model"]
        options = replace(options, model=model, effort=flags.effort or settings["effort"])
    keyboard = Keyboard()
    chat: Chat | None = None

    def is_for_the_chat(number: int) -> bool:
        if chat is None or number != signal.SIGINT:
            return False
        chat.interrupt()
        return True

    async with common.until_stopped(is_for_the_chat) as tasks:
        await common.load_libraries(tasks)
        title = f"chat in {os.path.basename(options.folder)}"
        async with mail.envoy_session(options, chat_id, title) as session:
            options = mail.with_tools(options, session)
            conversation = Conversation(chat_id, options)
            courier = mail.Courier(session, conversation.deliver, common.show_mail)
            async with courier, conversation:
                approve = courier.watching(flags.approver(session, "the chat", keyboard))
                await conversation.configure(replace(options, approve=approve))
                await conversation.start()
                common.progress(f"Chat {chat_id} is ready. /help lists the commands.")
                try:
                    async with background() as chatting:
                        chat = Chat(
                            conversation, courier, keyboard, chatting, as_json=flags.as_json
                        )
                        await chat.run()
                finally:
                    common.progress(f"To go on: claude-envoy chat --resume {chat_id}")
        return 0
    return common.INTERRUPTED


class Chat:
    """Joins the keyboard to a conversation, and owns the chat's history."""

    def __init__(
        self,
        conversation: Conversation,
        courier: mail.Courier,
        keyboard: Keyboard,
        tasks: TaskGroup,
        *,
        as_json: bool,
    ) -> None:
        self._conversation = conversation
        self._courier = courier
        self._keyboard = keyboard
        self._tasks = tasks
        self._as_json = as_json
        self._saved = saved_chat.SavedChat(conversation.state_folder)
        self._saved.keep(conversation.options)
        self._between_turns = Flag()
        self._between_turns.set()
        self._turn = anyio.CancelScope()
        """Holds the turn, or the wait for one. New words cancel it, which parks a turn."""
        self._pictures: list[str] = []
        self._last: Answer | None = None

    async def run(self) -> None:
        self._tasks.start_soon(self._take_turns)
        async with contextlib.AsyncExitStack() as stack:
            if all(map(os.isatty, (0, 1, 2))):
                from envoy_channel.cli.driving.editor import editing

                await stack.enter_async_context(editing(self._keyboard.typed, self.interrupt))
            else:
                self._keyboard.read_plainly()
            await self._read_lines()
            await self._between_turns.wait()

    def interrupt(self) -> None:
        """Ctrl-C ends the turn, or between turns the chat."""
        if self._conversation.busy:
            self._tasks.start_soon(self._conversation.stop)
        else:
            self._keyboard.typed(None)

    async def _read_lines(self) -> None:
        while True:
            line = await self._keyboard.next_line()
            if line is None or line.strip() in QUIT:
                return
            try:
                await self._obey(line)
            except (DriverError, OSError) as error:
                common.progress(str(error))

    async def _take_turns(self) -> None:
        while True:
            self._turn = anyio.CancelScope()
            with self._turn:
                if self._between_turns.is_set():
                    await self._conversation.wait_unprompted()
                    self._between_turns.clear()
                await self._take_turn()
            if not self._turn.cancel_called:
                self._between_turns.set()

    async def _obey(self, line: str) -> None:
        word, _, rest = line.strip().partition(" ")
        between_turns = {
            "/effort": self._effort,
            "/context": self._context,
            "/rewind": self._rewind,
        }
        if word in between_turns:
            await self._between_turns.wait()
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
        self._saved.add(Message("user", text, self._pictures))
        self._pictures = []
        self._courier.person_spoke()
        self._between_turns.clear()
        self._turn.cancel()

    async def _take_turn(self) -> None:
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
            self._tasks.start_soon(
                self._courier.end_turn, answer.text if answer.ending == "answered" else None
            )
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
    used = answer.context_tokens
    window = answer.context_window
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
