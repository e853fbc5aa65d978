"""The Agent SDK, attached to a child that is already starting. Importing this is slow."""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import claude_agent_sdk as sdk
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from envoy_channel.driver.errors import Crashed
from envoy_channel.driver.options import SHELL_TOOLS, TOOL_SERVER, Options
from envoy_channel.driver.permissions import EDITING_TOOLS, Permissions
from envoy_channel.driver.process import Child
from envoy_channel.driver.records import OWN, HostTool, Question, ToolCall

FollowResult = Callable[[str], Callable[[], Awaitable[bool]]]
"""Given a call's id, returns its `ToolCall.wait_read`."""


class ChildTransport(sdk.Transport):
    """Lends the SDK the pipes of our child."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self.failure: Crashed | None = None
        self.unparsed: set[str | None] = set()
        """Calls that Claude Code asks about only as it cannot read them. The SDK drops that."""

    async def connect(self) -> None:
        """The child is running already."""

    def is_ready(self) -> bool:
        return self.failure is None

    async def write(self, data: str) -> None:
        self._child.write(data)

    async def read_messages(self) -> AsyncIterator[dict[str, Any]]:
        try:
            async for frame in self._child.read():
                # The SDK drops these, and nothing else says that a queued message was withdrawn.
                if frame["type"] == "command_lifecycle":
                    frame.update(type="system", subtype="command_lifecycle")
                elif frame.get("request", {}).get("decision_reason_type") == "other":
                    self.unparsed.add(frame["request"].get("tool_use_id"))
                yield frame
        except Crashed as error:
            self.failure = error

    async def end_input(self) -> None:
        self._child.close_input()

    async def close(self) -> None:
        await self._child.end(at_once=True)

    def interrupt(self) -> None:
        """Unlike the SDK's, this withdraws queued messages, which would start another turn."""
        request = {"subtype": "interrupt", "cancel_queued": True}
        frame = {"type": "control_request", "request_id": str(uuid.uuid4()), "request": request}
        self._child.send(frame)


def client(
    options: Options,
    permissions: Permissions,
    transport: ChildTransport,
    follow: FollowResult,
    *,
    resumed: bool,
) -> sdk.ClaudeSDKClient:
    """With our own transport, the SDK applies only the options that go in its handshake."""

    async def can_use_tool(
        tool: str, given: dict[str, Any], context: sdk.ToolPermissionContext
    ) -> sdk.PermissionResult:
        unparsed = context.tool_use_id in transport.unparsed
        ruling = await permissions.decide(Question(tool, given, options.folder), unparsed=unparsed)
        if ruling.decision == "allow":
            return sdk.PermissionResultAllow(updated_input=ruling.input)
        return sdk.PermissionResultDeny(message=ruling.reason)

    # A call that a rule or a hook of the person's allows never comes to `can_use_tool`.
    async def before_tool(call: Any, *_: object) -> sdk.HookJSONOutput:
        ruling = permissions.screen(Question(call["tool_name"], call["tool_input"], options.folder))
        if ruling is None:
            return {}
        output: sdk.types.PreToolUseHookSpecificOutput = {
            "hookEventName": "PreToolUse",
            "permissionDecision": ruling.decision,
            "permissionDecisionReason": ruling.reason,
        }
        if ruling.input:
            output["updatedInput"] = ruling.input
        return {"hookSpecificOutput": output}

    guarded = "|".join((*SHELL_TOOLS, *EDITING_TOOLS))
    server = _tool_server(options.offered_tools, follow)
    served = sdk.McpSdkServerConfig(type="sdk", name=TOOL_SERVER, instance=server)
    settings = sdk.ClaudeAgentOptions(
        # A resumed session would keep its first instructions, whatever it is given now.
        system_prompt={"type": "preset", "preset": "claude_code", "snapshot": not resumed},
        can_use_tool=can_use_tool,
        hooks={"PreToolUse": [sdk.HookMatcher(matcher=guarded, hooks=[before_tool])]},
        mcp_servers={TOOL_SERVER: served} if options.offered_tools else {},
    )
    return sdk.ClaudeSDKClient(settings, transport)


def _tool_server(tools: Sequence[HostTool], follow: FollowResult) -> Server[Any]:
    """The SDK's own tool server does not tell a handler which call it answers."""
    by_name = {tool.name: tool for tool in tools}

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=t.name, description=t.description, input_schema=dict(t.schema))
                for t in tools
            ]
        )

    async def call_tool(
        _: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        use_id = dict(params.meta or {}).get("claudecode/toolUseId") or uuid.uuid4()
        call_id = f"{OWN}{use_id}"
        call = ToolCall(call_id, params.name, params.arguments or {}, follow(call_id))
        try:
            text = await by_name[call.name].run(call)
        except Exception as error:
            failure = types.TextContent(text=str(error) or type(error).__name__)
            return types.CallToolResult(content=[failure], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=False)

    return Server(TOOL_SERVER, on_list_tools=list_tools, on_call_tool=call_tool)
