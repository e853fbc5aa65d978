"""How many requests the hub may make of one host, by GitHub's "Rate limits for the REST API"."""

import math
from email.utils import parsedate_to_datetime
from typing import Literal

from pydantic import BaseModel

from envoy_channel.hub.webhooks.polling.gh import Unreadable
from envoy_channel.protocol.http import Response
from envoy_channel.util.text import age

SHARE = 5
"""The hub takes at most one part in this many. The rest is for the person and their agents."""
PER_MINUTE = 900 // SHARE
"""The secondary limit, which counts a 304 too."""
HOUR = 3600


class Allowance(BaseModel):
    """What has been spent of one person's limits. It is stored, so a restart starts no new hour.

    Times are this machine's, in Unix seconds.
    """

    version: Literal[1] = 1
    hourly_limit: int = 5000
    spent: int = 0
    hour_ends: float = 0
    spent_this_minute: int = 0
    minute_ends: float = 0
    blocked_until: float = 0
    refusals: int = 0

    def take(self, now: float) -> None:
        """Count a request that is about to be made, or raise `Unreadable`."""
        if now >= self.hour_ends:
            self.spent = 0
            self.hour_ends = now + HOUR
        if now >= self.minute_ends:
            self.spent_this_minute = 0
            self.minute_ends = now + 60
        if now < self.blocked_until:
            raise _wait("GitHub has asked for a pause", self.blocked_until - now)
        if self.spent >= self.hourly_limit // SHARE:
            why = "the hub has used its fifth of your hourly GitHub allowance"
            raise _wait(why, self.hour_ends - now)
        if self.spent_this_minute >= PER_MINUTE:
            raise _wait("the hub is pacing its requests to GitHub", self.minute_ends - now)
        self.spent += 1
        self.spent_this_minute += 1

    def rest(self, now: float) -> float:
        """Seconds to hold off, so that the second half of the share lasts until the hour ends."""
        share_left = 1 - self.spent / max(1, self.hourly_limit // SHARE)
        return max(0, self.hour_ends - now - 2 * share_left * HOUR)

    def give_back(self) -> None:
        """The request was answered 304, or never reached GitHub: the hourly limit ignores it."""
        self.spent -= 1

    def note(self, response: Response, now: float) -> None:
        """Learn from an answer. Raises `Unreadable` if it is a refusal for rate."""
        self.hourly_limit = _number(response, "x-ratelimit-limit") or self.hourly_limit
        if reset := _number(response, "x-ratelimit-reset"):
            if now > self.hour_ends - 2:  # GitHub's next hour began during this request.
                self.spent = 1
            # A second late, since the Date header is cut to whole seconds.
            self.hour_ends = now + 1 + min(reset - _server_time(response, now), HOUR)
        is_exhausted = response.headers.get("x-ratelimit-remaining") == "0"
        retry_after = _number(response, "retry-after")
        if is_exhausted:
            self.blocked_until = self.hour_ends
        if retry_after:
            self.blocked_until = max(self.blocked_until, now + retry_after)

        names_limit = is_exhausted or retry_after or b"rate limit" in response.body[:1000].lower()
        if not (response.status == 429 or (response.status == 403 and names_limit)):
            self.refusals = 0
            return
        if self.blocked_until <= now:  # It did not say for how long: a minute, then ever longer.
            self.blocked_until = now + min(60 * 2**self.refusals, HOUR)
        self.refusals += 1
        raise _wait("GitHub has asked for a pause", self.blocked_until - now)


def poll_interval(response: Response) -> int:
    """The seconds that GitHub wants between two polls of this route, or 0."""
    return min(_number(response, "x-poll-interval"), HOUR)


def _wait(why: str, seconds: float) -> Unreadable:
    return Unreadable(f"{why}; reading goes on in {age(math.ceil(seconds))}", pause=seconds)


def _number(response: Response, header: str) -> int:
    text = response.headers.get(header, "")
    return int(text) if text.isdecimal() else 0


def _server_time(response: Response, now: float) -> float:
    """A laptop's clock can be minutes off GitHub's."""
    try:
        return parsedate_to_datetime(response.headers.get("date", "")).timestamp()
    except ValueError:
        return now
