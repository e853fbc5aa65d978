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

    __hash__ = object.__hash__  # Enum's own is Python code, and each step looks up several.


class MessageStep(Enum):
    TAKE = auto()
    CONFIRM = auto()
    CONFIRM_PART = auto()
    GIVE_BACK = auto()
    SET_ASIDE = auto()
    WITHDRAW = auto()
    EXPIRE = auto()
    LOSE = auto()

    __hash__ = object.__hash__


TRANSITIONS: dict[MessageState, dict[MessageStep, MessageState]] = {
    MessageState.WAITING: {
        MessageStep.TAKE: MessageState.OUT,
        MessageStep.WITHDRAW: MessageState.WITHDRAWN,
        MessageStep.EXPIRE: MessageState.EXPIRED,
        MessageStep.LOSE: MessageState.LOST,
    },
    MessageState.OUT: {
        # The model may ask for a cut message before there is evidence that it saw the cut.
        MessageStep.TAKE: MessageState.OUT,
        MessageStep.CONFIRM: MessageState.DELIVERED,
        MessageStep.CONFIRM_PART: MessageState.CUT,
        MessageStep.GIVE_BACK: MessageState.WAITING,
        MessageStep.SET_ASIDE: MessageState.ASIDE,
    },
    MessageState.ASIDE: {
        MessageStep.TAKE: MessageState.OUT,
        # Evidence can come late.
        MessageStep.CONFIRM: MessageState.DELIVERED,
        MessageStep.CONFIRM_PART: MessageState.CUT,
        MessageStep.WITHDRAW: MessageState.WITHDRAWN,
        MessageStep.EXPIRE: MessageState.EXPIRED,
        MessageStep.LOSE: MessageState.LOST,
    },
    MessageState.CUT: {
        MessageStep.TAKE: MessageState.READING,
        MessageStep.WITHDRAW: MessageState.WITHDRAWN,
        MessageStep.EXPIRE: MessageState.EXPIRED,
        MessageStep.LOSE: MessageState.LOST,
    },
    MessageState.READING: {
        MessageStep.TAKE: MessageState.READING,
        MessageStep.CONFIRM: MessageState.DELIVERED,
        MessageStep.CONFIRM_PART: MessageState.CUT,
        MessageStep.GIVE_BACK: MessageState.CUT,
        MessageStep.SET_ASIDE: MessageState.CUT,
    },
}
"""A state with no row is final."""

PENDING = (MessageState.WAITING, MessageState.OUT, MessageState.ASIDE)
