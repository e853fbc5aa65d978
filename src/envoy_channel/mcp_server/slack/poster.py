"""What `agent-secrets` starts: the only process that it gives the Slack token to.

Its argument is the API's address. It reads the message from stdin, and prints one line:
`{"posted": {...}}` or `{"error": "..."}`.
"""

import json
import os
import sys

from envoy_channel.mcp_server.slack import api
from envoy_channel.net import blocking
from envoy_channel.protocol.http import Json
from envoy_channel.settings.credentials import checked
from envoy_channel.util.errors import EnvoyError


def main(argv: list[str]) -> int:
    report: Json
    try:
        token = checked(os.environ.get(api.TOKEN_NAME, "").strip(), api.TOKEN_NAME)
        exchange = api.post_message(argv[0], token, json.load(sys.stdin.buffer))
        report = {"posted": blocking.run(exchange)}
    except EnvoyError as error:
        report = {"error": str(error)}
    print(json.dumps(report))
    return 0
