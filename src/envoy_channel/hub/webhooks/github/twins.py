"""Gives an event one id, although both a webhook and a poll bring it.

The two name it differently: a webhook by its delivery, which no route of the API tells. So each is
recorded under what happened, and whichever comes second takes the id of the first. The stream and
the sessions then drop it as they drop any repeat.
"""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from envoy_channel.hub.webhooks.github.translate import Delivery, subjects_of

KEPT = 20
SKEW_SECONDS = 60
"""A webhook has the time at which its item last changed, and a poll that of the event itself."""

Way = Literal["webhook", "poll"]


class Sighting(BaseModel):
    way: Way
    id: str
    at: float
    twin: str = ""


class Arrivals(BaseModel):
    """The latest events of one description, such as this label being put on that issue."""

    version: Literal[1] = 1
    latest: list[Sighting] = []

    def add(self, new: Sighting) -> None:
        if self.id_for(new.id):
            return
        for old in reversed(self.latest):
            if old.way != new.way and not old.twin and abs(old.at - new.at) <= SKEW_SECONDS:
                old.twin = new.id
                return
        self.latest = [*self.latest, new][-KEPT:]

    def id_for(self, own_id: str) -> str:
        return next((each.id for each in self.latest if own_id in (each.id, each.twin)), "")


def describe(delivery: Delivery) -> tuple[str, float] | None:
    """What happened, in terms that both ways agree on, and when if it can happen twice.

    None for an event that only a webhook brings.
    """
    body = delivery.body
    remark = body.comment or body.review
    item = body.pull_request or body.issue
    at = 0.0
    facts: list[object]
    if delivery.name == "workflow_run":
        facts = [body.workflow_run.id, body.workflow_run.run_attempt]
    elif remark and item:
        facts = [remark.id, body.action == "edited" and remark.body]
    elif delivery.name not in ("pull_request", "issues"):
        return None
    elif body.action == "synchronize":
        facts = [item.head.sha]
    elif body.action == "edited":
        facts = [item.title, item.body]
    else:
        facts = [*subjects_of(body).values()]
        at = _seconds(item.updated_at)
    what = repr([body.repository.id, delivery.name, body.action, item.number, facts])
    return hashlib.sha256(what.encode()).hexdigest()[:32], at


def _seconds(moment: str) -> float:
    try:
        return datetime.fromisoformat(moment).timestamp()
    except ValueError:
        return 0
