"""The routes under `/api/v1`, one module for each kind of record."""

from envoy_channel.hub.asks.api import (
    answers,
    asks,
    comments,
    inbox,
    issue_edits,
    issues,
    messages,
    projects,
    unserved,
)
from envoy_channel.hub.asks.call import Endpoints

# `inbox` goes before `asks`, whose `/asks/*` would also fit `/asks/open`.
_MODULES = (inbox, asks, answers, comments, messages, issues, issue_edits, projects, unserved)
ENDPOINTS = Endpoints(endpoint for module in _MODULES for endpoint in module.endpoints)
