"""Slack's `chat.postMessage`, described without I/O.

Whatever answers could echo the token. So nothing of an answer is passed on but ids of the right
shape and error codes that Slack documents.
"""

import json
import re

from envoy_channel.protocol.http import Exchange, Json, NoAnswer, Request
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError

TOKEN_NAME = "LEGION_SLACK_BOT_TOKEN"
SECONDS = 10.0
UNCERTAIN = "the message may have been posted, so do not send it again"

_CODES = """
    access_denied accesslimited account_inactive as_user_not_supported cannot_reply_to_message
    channel_not_found deprecated_endpoint duplicate_channel_not_found duplicate_message_not_found
    ekm_access_denied enterprise_is_restricted invalid_arg_name invalid_arguments invalid_array_arg
    invalid_auth invalid_blocks invalid_blocks_format invalid_charset invalid_form_data
    invalid_post_type is_archived message_limit_exceeded messages_tab_disabled method_deprecated
    missing_post_type missing_scope msg_blocks_too_long msg_too_long no_permission no_text
    not_allowed_token_type not_authed not_in_channel org_login_required rate_limited ratelimited
    request_timeout restricted_action restricted_action_non_threadable_channel
    restricted_action_read_only_channel restricted_action_thread_locked
    restricted_action_thread_only_channel service_unavailable team_access_not_granted
    team_added_to_org team_not_found token_expired token_revoked too_many_attachments
    two_factor_setup_required
"""
_CODES_AFTER_POSSIBLE_SUCCESS = ("fatal_error", "internal_error")


def post_message(base: str, token: str, message: Json) -> Exchange[Json]:
    """One attempt only: Slack has no idempotency key."""
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json; charset=utf-8",
    }
    body = json.dumps(message).encode()
    try:
        response = yield Request("POST", f"{base}/chat.postMessage", headers, body, SECONDS)
    except NoAnswer:
        raise EnvoyError(f"Slack did not answer; {UNCERTAIN}") from None
    answer = jsontext.parse_object(response.body) or {}
    match answer:
        case {"ok": False}:
            raise EnvoyError(_refusal(answer.get("error")))
        case {"ok": True, "ts": ts} if _shaped(ts, r"[0-9]{1,12}\.[0-9]{1,8}") and (
            "channel" not in answer or _shaped(answer["channel"], r"[CDG][A-Z0-9]{1,30}")
        ):
            channel = answer.get("channel", message["channel"])
            return {"channel": channel, "thread_ts": message["thread_ts"], "ts": ts}
    raise EnvoyError(f"the answer (HTTP {response.status}) was not one of Slack's; {UNCERTAIN}")


def _refusal(code: object) -> str:
    if code in _CODES_AFTER_POSSIBLE_SUCCESS:
        return f"Slack refused chat.postMessage: {code}; {UNCERTAIN}"
    if code in _CODES.split():
        return f"Slack refused chat.postMessage: {code}"
    return "Slack refused chat.postMessage with a code that it does not document"


def _shaped(value: object, pattern: str) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value) is not None
