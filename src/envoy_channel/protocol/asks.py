"""What our hub adds to Dispatch's API."""

DEFAULT_PROJECT = "INBOX"
DEFAULT_ISSUE = "INBOX-1"
"""Always there and always open, so that a first ask needs no project and no issue."""

NOT_SERVED = "NOT_SERVED"
"""The code of a refusal for a part of Dispatch that the hub does not have. Never worth a retry."""
