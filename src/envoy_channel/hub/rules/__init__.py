"""The hub's rules, with no I/O and no clock."""
