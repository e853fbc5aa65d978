"""The handlers under `/api/v1`, one module for each kind of record."""

from envoy_channel.hub.asks.api import (
    asks,
    comments,
    inbox,
    issue_lists,
    issues,
    messages,
    projects,
    unserved,
)

# `inbox` goes before `asks`, whose `/asks/{ask_id}` would also fit `/asks/open`.
_MODULES = (inbox, asks, comments, messages, issues, issue_lists, projects, unserved)
ENDPOINTS = [endpoint for module in _MODULES for endpoint in module.endpoints]
