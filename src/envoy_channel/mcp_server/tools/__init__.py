"""The tools that every session has, in the order they are listed."""

from typing import Any

from envoy_channel.mcp_server.tools import asking, history, reading, roster, sending, slack, topics
from envoy_channel.mcp_server.tools.tool import Tool

TOOLS: tuple[Tool[Any], ...] = (
    topics.envoy_subscribe,
    topics.envoy_unsubscribe,
    topics.envoy_list,
    reading.envoy_inbox,
    sending.envoy_send,
    sending.envoy_publish,
    roster.envoy_role_set,
    roster.envoy_role_get,
    roster.envoy_whoami,
    roster.envoy_sessions,
    slack.slack_post,
    reading.envoy_read,
    reading.envoy_status,
    asking.envoy_ask,
    history.envoy_log,
)
