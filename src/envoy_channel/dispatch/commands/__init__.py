"""One class for each command: its flags, its local checks, its requests and its output."""
