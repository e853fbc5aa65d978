"""How GitHub and Slack prove that a request is theirs."""

import hmac
import re

SLACK_SKEW_SECONDS = 300


def from_github(secret: bytes, body: bytes, signature: str) -> bool:
    return _same("sha256=" + hmac.digest(secret, body, "sha256").hex(), signature)


def from_slack(secret: bytes, body: bytes, signature: str, timestamp: str, *, now: float) -> bool:
    if not re.fullmatch(r"[0-9]{1,12}", timestamp):
        return False
    signed = b"v0:%s:%s" % (timestamp.encode(), body)
    fresh = abs(now - int(timestamp)) <= SLACK_SKEW_SECONDS
    return fresh and _same("v0=" + hmac.digest(secret, signed, "sha256").hex(), signature)


def _same(expected: str, given: str) -> bool:
    return hmac.compare_digest(expected.encode(), given.encode())
