"""Puts a permission question to the person, wherever they are.

Our hub lists it as it does any session's prompt. Legion has no such list, so there it is an ask.
"""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from envoy_channel.dispatch.client import Dispatch, actor
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.driver.errors import DriverError
from envoy_channel.driver.records import Approver, Question
from envoy_channel.net import servers
from envoy_channel.net.pooled import Http
from envoy_channel.protocol import approvals
from envoy_channel.protocol.asks import DEFAULT_ISSUE
from envoy_channel.protocol.http import Json
from envoy_channel.session.approvals import ask as ask_on_hub
from envoy_channel.session.session import Session
from envoy_channel.settings.outcomes import DispatchServer
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import first_to_end
from envoy_channel.util.text import printable, utf16_length

ALLOW = "Allow"
DENY = "Deny"
QUESTION_LENGTH = 2000
POLL_SECONDS = 2.0
RETRACT_SECONDS = 2.0


async def ask_here_and_on_hub(session: Session, here: Approver, question: Question) -> bool:
    """Ask at a terminal, and list the prompt meanwhile as any session's. The first answer wins."""
    answers = []

    async def at_terminal() -> None:
        answers.append(await here(question))

    async def from_elsewhere() -> None:
        decision = await ask_on_hub(
            session,
            tool=question.tool,
            tool_input=question.input,
            folder=question.folder,
            started_by_mail=False,
        )
        if decision is None:
            await anyio.sleep_forever()
        answers.append(decision == "allow")

    await first_to_end(at_terminal, from_elsewhere)
    return answers[0]


def wording(question: Question, title: str) -> str:
    shown = printable(approvals.describe(question.tool, question.input))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", shown))])
    text = f"May {title} use {question.tool}?\n\n{fence}\n{shown}\n{fence}\n\nIn {question.folder}"
    if utf16_length(text) > QUESTION_LENGTH:  # Nobody should approve what they were not shown.
        raise DriverError(f"it is too long to show in an ask ({QUESTION_LENGTH} characters)")
    return text


@dataclass(frozen=True)
class AskApprover:
    """An `Approver`. Cancelled, as it is when time runs out, it withdraws the question."""

    session: Session
    title: str
    issue: str | None
    """If the person names one, they want an ask on it, whatever the server."""
    on_asked: Callable[[str, Question], None]

    async def __call__(self, question: Question) -> bool:
        if not approvals.fits(approvals.describe(question.tool, question.input)):
            raise DriverError("it is too long to show to a person whole")
        decision = None
        if self.issue is None:
            decision = await ask_on_hub(
                self.session,
                tool=question.tool,
                tool_input=question.input,
                folder=question.folder,
                started_by_mail=True,
                answerable=True,
                on_listed=lambda prompt_id: self.on_asked(prompt_id, question),
            )
        return await self._file_ask(question) if decision is None else decision == "allow"

    async def _file_ask(self, question: Question) -> bool:
        folder = self.session.profile.directory
        asker = {"actor": actor(self.session.id, session_title=self.title, cwd=folder)}
        body = {
            "question": wording(question, self.title),
            "options": [{"label": ALLOW}, {"label": DENY}],
            "urgency": "high",
            **asker,
        }
        async with contextlib.aclosing(Http()) as http:
            server = await self._server()
            ask = await http.run(
                _client(server).write("POST", ("issues", self.issue or DEFAULT_ISSUE, "asks"), body)
            )
            path = ("asks", str(ask["id"]))
            try:
                with contextlib.suppress(DispatchError):  # Or the answer would come as mail too.
                    following = (*path, "followers", self.session.id)
                    await http.run(_client(server).write("DELETE", following, asker))
                self.on_asked(path[1], question)
                ask = await self._settled(http, server, path)
            except BaseException:
                retraction = {"kind": "retracted", "reason": "It is no longer waited for.", **asker}
                client = _client(server, RETRACT_SECONDS)
                with anyio.CancelScope(shield=True), contextlib.suppress(EnvoyError):
                    await http.run(client.write("POST", (*path, "resolve"), retraction))
                raise
        # Any session can resolve an ask, and so only an answer counts.
        return ask.get("state") == "answered" and ask["answer"].get("selected") == [ALLOW]

    async def _settled(self, http: Http, server: DispatchServer, path: tuple[str, str]) -> Json:
        while True:
            try:
                ask: Json = (await http.run(_client(server).get(*path, wait=25)))["ask"]
            except DispatchError as error:
                if 0 < error.status < 500:
                    raise
                server = await self._server()  # The local hub may have restarted elsewhere.
            else:
                if ask.get("state") != "open":
                    return ask
            await anyio.sleep(POLL_SECONDS)  # Only our hub honours `wait`.

    async def _server(self) -> DispatchServer:
        profile = self.session.profile
        return await anyio.to_thread.run_sync(servers.for_asks, profile.env, profile.directory)


def _client(server: DispatchServer, seconds: float = 60.0) -> Dispatch:
    return Dispatch(server.url, server.token, seconds=seconds)
