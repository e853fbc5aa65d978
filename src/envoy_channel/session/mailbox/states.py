"""A message's life in a session, as one table. The architecture page's diagram is drawn from it.

The state says how far the message has got towards the model. Where its text lies, in memory or in
the spool, is a separate matter: a waiting message can be in either.
"""

from enum import Enum, auto


class MessageState(Enum):
    WAITING = auto()
    """It has arrived, and is offered to the route."""
    OUT = auto()
    """The route has it in a batch, and there is no evidence yet that the model was given it."""
    ASIDE = auto()
    """It was handed over, and nobody can tell the outcome. Only `envoy_read` offers it again."""
    CUT = auto()
    """The model was given its start, or a digest that counts it. `envoy_read` has the rest."""
    READING = auto()
    """It was cut, and is now out again in a result of `envoy_read`."""
    DELIVERED = auto()
    """The model was given all of it."""
    WITHDRAWN = auto()
    """Its sender cancelled it, or it is another session's now."""
    EXPIRED = auto()
    LOST = auto()
    """Its row in the spool is damaged or gone. Our hub sends it again."""


class Step(Enum):
    TAKE = auto()
    CONFIRM = auto()
    CONFIRM_PART = auto()
    GIVE_BACK = auto()
    SET_ASIDE = auto()
    WITHDRAW = auto()
    EXPIRE = auto()
    LOSE = auto()


TRANSITIONS: dict[MessageState, dict[Step, MessageState]] = {
    MessageState.WAITING: {
        Step.TAKE: MessageState.OUT,
        Step.WITHDRAW: MessageState.WITHDRAWN,
        Step.EXPIRE: MessageState.EXPIRED,
        Step.LOSE: MessageState.LOST,
    },
    MessageState.OUT: {
        # The model may ask for a cut message before there is evidence that it saw the cut.
        Step.TAKE: MessageState.OUT,
        Step.CONFIRM: MessageState.DELIVERED,
        Step.CONFIRM_PART: MessageState.CUT,
        Step.GIVE_BACK: MessageState.WAITING,
        Step.SET_ASIDE: MessageState.ASIDE,
    },
    MessageState.ASIDE: {
        Step.TAKE: MessageState.OUT,
        # Evidence can come late.
        Step.CONFIRM: MessageState.DELIVERED,
        Step.CONFIRM_PART: MessageState.CUT,
        Step.WITHDRAW: MessageState.WITHDRAWN,
        Step.EXPIRE: MessageState.EXPIRED,
        Step.LOSE: MessageState.LOST,
    },
    MessageState.CUT: {
        Step.TAKE: MessageState.READING,
        Step.WITHDRAW: MessageState.WITHDRAWN,
        Step.EXPIRE: MessageState.EXPIRED,
        Step.LOSE: MessageState.LOST,
    },
    MessageState.READING: {
        Step.TAKE: MessageState.READING,
        Step.CONFIRM: MessageState.DELIVERED,
        Step.CONFIRM_PART: MessageState.CUT,
        Step.GIVE_BACK: MessageState.CUT,
        Step.SET_ASIDE: MessageState.CUT,
    },
}
"""A state with no row is final."""

PENDING = (MessageState.WAITING, MessageState.OUT, MessageState.ASIDE)
