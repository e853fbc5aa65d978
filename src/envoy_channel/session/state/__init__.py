"""What a session remembers between runs."""
