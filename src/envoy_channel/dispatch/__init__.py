"""The `dispatch` command and its client. Standard library only."""
