"""The agent programs that a session runs in, one folder for each."""
