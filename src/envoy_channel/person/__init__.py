"""Telling the person from their agents, which run as the same user and can read the same files."""
