"""What `run`, `chat` and `seat` do at a terminal, around the driver library."""
