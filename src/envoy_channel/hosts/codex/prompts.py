"""Lists a Codex thread's permission prompt on the hub, and passes on the person's answer."""

import contextlib

from envoy_channel.hosts.codex.daemon import CodexDaemon
from envoy_channel.hosts.recorded import HostRefused, RecordedRoute
from envoy_channel.protocol.http import Json
from envoy_channel.session import approvals
from envoy_channel.util.tasks import Flag, background

_COMMAND = "item/commandExecution/requestApproval"
_FILE_CHANGE = "item/fileChange/requestApproval"


class PermissionPrompts:
    """Subscribes to the thread only while a prompt is open, as a subscriber keeps it loaded."""

    def __init__(self, route: RecordedRoute) -> None:
        self._route = route
        self._open = False
        self._requests: dict[object, Json] = {}
        self._changed = Flag()

    def set_open(self, is_open: bool) -> None:
        self._open = is_open
        self._changed.set()

    def hear(self, message: Json) -> None:
        """Take in a message from the daemon about our thread."""
        if message["method"] in (_COMMAND, _FILE_CHANGE):
            self._requests[message["id"]] = message
        elif message["method"] == "serverRequest/resolved":
            self._requests.pop(message["params"].get("requestId"), None)
        self._changed.set()

    async def run(self, daemon: CodexDaemon) -> None:
        thread = self._route.session.id
        while True:
            while not self._open:
                await self._wait_for_change()
            self._requests.clear()
            # The daemon repeats its open requests to whoever subscribes.
            await daemon.call("thread/resume", threadId=thread, excludeTurns=True)
            while self._open:
                await self._list_oldest(daemon)
            await daemon.call("thread/unsubscribe", threadId=thread)

    async def _list_oldest(self, daemon: CodexDaemon) -> None:
        """The terminal shows one prompt at a time, and so do we."""
        if not self._requests:
            await self._wait_for_change()
            return
        request = next(iter(self._requests.values()))
        async with background() as tasks:
            tasks.start_soon(self._ask, daemon, request)
            while self._open and request["id"] in self._requests:
                await self._wait_for_change()

    async def _ask(self, daemon: CodexDaemon, request: Json) -> None:
        with contextlib.suppress(HostRefused):  # The terminal still asks.
            tool, tool_input = await _describe(daemon, request)
            verdict = await approvals.ask(
                self._route.session,
                tool=tool,
                tool_input=tool_input,
                started_by_mail=self._route.started_by_mail,
            )
            if verdict:
                decision = "accept" if verdict == "allow" else "decline"
                await daemon.send({"id": request["id"], "result": {"decision": decision}})

    async def _wait_for_change(self) -> None:
        await self._changed.wait()
        self._changed.clear()


async def _describe(daemon: CodexDaemon, request: Json) -> tuple[str, Json]:
    """All that the person would be allowing."""
    params = request["params"]
    if request["method"] == _COMMAND:
        shown = ("command", "cwd", "networkApprovalContext", "additionalPermissions")
        return "shell", {key: params[key] for key in shown if params.get(key)}
    # Only this form of the call includes the items that are still under way.
    resumed = await daemon.call("thread/resume", threadId=params["threadId"])
    for turn in resumed["thread"]["turns"][-1:]:
        for item in turn["items"]:
            if item.get("id") == params["itemId"]:
                return "apply_patch", {"changes": item["changes"]}
    raise HostRefused("the change is not among the turn's items")
