"""Finds out which Codex thread a server belongs to, and follows that thread.

Codex tells a server nothing at its start, but every tool call names its thread. So a server under
the daemon has one of its tools called in each loaded thread, and sees which call arrives.
"""

import os
import re
from collections.abc import Mapping

import anyio
import psutil

from envoy_channel.hosts import naming
from envoy_channel.hosts.base import Caller, ClientCall
from envoy_channel.hosts.codex import daemon
from envoy_channel.hosts.codex.daemon import CodexDaemon, DaemonGone
from envoy_channel.hosts.codex.install import SERVER, UNLOAD_DELAY, codex_home
from envoy_channel.hosts.codex.prompts import PermissionPrompts
from envoy_channel.hosts.codex.route import CodexRoute
from envoy_channel.hosts.generic import GenericHost
from envoy_channel.hosts.recorded import HostRefused
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag, background

PROBE = "envoy_identify"
"""The tool that is called to find our thread. It is not listed, and does nothing."""

_HEADLESS = {"exec", "e", "review", "app-server", "mcp-server"}
_THREAD_LOCK = r"/thread-writer-locks/([0-9a-f-]{36})\.lock$"


class CodexHost(GenericHost):
    """Owns the thread's id and name, and chooses how the route reaches the thread."""

    route: CodexRoute

    def __init__(self, env: Mapping[str, str]) -> None:
        # Under the daemon these are another terminal's.
        super().__init__({k: v for k, v in env.items() if "ENVOY_SESSION_" not in k}, "codex")
        self._codex = psutil.Process(os.getppid())
        self._thread = ""
        self._thread_known = anyio.Event()
        self._thread_changed = Flag()
        self._title: str | None = None

    async def open(self, stdout: Stdout) -> Session:
        self._session = naming.new_session(self.env, self.program, "", os.getcwd())
        self.route = CodexRoute(self._session)
        self._prompts = PermissionPrompts(self.route)
        return self._session

    async def caller(self, call: ClientCall, session: Session) -> Caller:
        thread = call.meta.get("threadId")
        if isinstance(thread, str):
            self._thread = thread
            self._thread_known.set()
        if call.name == PROBE:
            raise EnvoyError("identified")
        if call.meta.get("sessionId", thread) != thread:
            raise EnvoyError("a subagent has no inbox; tell the main conversation instead")
        await self._enter(self._thread)
        self._find_rollout()
        return Caller(session, self.route, call.arguments)

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start_soon(self.route.run)
            if "app-server" in self._codex.cmdline():
                await self._follow_daemon()
            await self._follow_process()

    async def _enter(self, thread: str) -> None:
        if thread and thread != self._session.id:
            await naming.enter(self._session, thread)

    async def _follow_daemon(self) -> None:
        """Returns if the thread is in another app server, such as an editor's."""
        retries = Backoff(0.25, 30.0)
        is_parent = False
        while is_parent or retries.failures < 4:
            try:
                async with daemon.connect(codex_home(self.env), self._hear) as connection:
                    is_parent = connection.pid == self._codex.pid
                    if not is_parent:
                        return
                    await self._find_thread(connection)
                    await self._follow_thread(connection)
            except (DaemonGone, HostRefused, LookupError, TypeError) as error:
                self.route.cannot_wake(f"Codex's daemon is of no use ({error})")
            await anyio.sleep(retries.next_pause())

    async def _find_thread(self, connection: CodexDaemon) -> None:
        """Wait until our thread is known, and listed. That comes a moment after we start."""
        probed: set[str] = set()

        async def probe(thread: str) -> None:
            try:
                await connection.call(
                    "mcpServer/tool/call", threadId=thread, server=SERVER, tool=PROBE, arguments={}
                )
            except (HostRefused, DaemonGone):  # It may be ours, on a machine too busy to answer.
                probed.discard(thread)

        pauses = Backoff(0.05, 10.0)
        async with background() as probes:
            while True:
                loaded = set((await connection.call("thread/loaded/list"))["data"])
                if self._thread in loaded:
                    return
                for thread in loaded - probed:
                    probes.start_soon(probe, thread)
                probed |= loaded
                with anyio.move_on_after(pauses.next_pause()):
                    await (anyio.sleep_forever() if self._thread else self._thread_known.wait())

    async def _follow_thread(self, connection: CodexDaemon) -> None:
        thread = await self._read_thread(connection)
        if thread.get("parentThreadId") or thread.get("ephemeral"):
            await anyio.sleep_forever()
        self.route.follow(thread["path"])
        await self._enter(self._thread)
        if thread.get("preview"):  # With no prompt yet, its name is a /rename that we missed.
            self._title = thread.get("name")
        settings = await connection.call("config/read", cwd=thread["cwd"])
        if settings["config"].get(UNLOAD_DELAY) == 0:
            self.route.use_daemon(connection)
        else:  # The thread would outlive its terminal, and run mail that nobody sees.
            self.route.cannot_wake(f"{UNLOAD_DELAY} is not 0 (`claude-envoy setup` sets it)")
        async with background() as tasks:
            tasks.start_soon(self._prompts.run, connection)
            while True:
                self._see_thread(thread)
                await self._thread_changed.wait()
                self._thread_changed.clear()
                thread = await self._read_thread(connection)

    async def _read_thread(self, connection: CodexDaemon) -> Json:
        thread: Json = (await connection.call("thread/read", threadId=self._thread))["thread"]
        return thread

    def _see_thread(self, thread: Json) -> None:
        self._session.set_folder(thread["cwd"])
        self.route.follow(thread["path"])
        self.route.see_status(active=thread["status"].get("type") == "active")
        flags = thread["status"].get("activeFlags") or ()
        self.route.in_dialog = bool(flags)
        self._prompts.set_open("waitingOnApproval" in flags)
        title = thread.get("name")
        # Codex makes up a title after the first prompt. Any other change is a /rename.
        made_up = self._title is None and thread.get("preview")
        if title and title != self._title and not made_up:
            naming.give(self._session, title)
        self._title = title
        self.route.look_again()

    def _hear(self, message: Json) -> None:
        match message:
            case {"params": {"threadId": thread}} if thread == self._thread:
                self._prompts.hear(message)
                if message["method"] in ("thread/status/changed", "thread/name/updated"):
                    self._thread_changed.set()

    async def _follow_process(self) -> None:
        """For a thread outside the daemon, which shows only in the files that Codex has open."""
        if _HEADLESS.isdisjoint(self._codex.cmdline()):
            self.route.use_queue(self._codex.exe())
        else:
            self.route.cannot_wake("this Codex has no terminal")
        while not self.route.has_rollout:
            threads = self._open_files(_THREAD_LOCK)
            # Beside another thread, ours may be a subagent's. Its first call will then tell.
            if len(threads) == 1 and not self._thread:
                await self._enter(threads[0])
            self._find_rollout()
            await anyio.sleep(1)
        await anyio.sleep_forever()

    def _find_rollout(self) -> None:
        """Codex opens it with the first turn."""
        if self._session.id and not self.route.has_rollout:
            for path in self._open_files(rf"(.*-{re.escape(self._session.id)}\.jsonl)$"):
                self.route.follow(path)

    def _open_files(self, pattern: str) -> list[str]:
        """What the pattern's group matches, in the path of each file that Codex has open."""
        try:
            matches = [re.search(pattern, file.path) for file in self._codex.open_files()]
        except psutil.Error:
            return []
        return [match[1] for match in matches if match]
