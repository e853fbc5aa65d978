"""GitHub as a source of topic events."""
