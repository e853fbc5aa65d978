"""Dispatch's API on SQLite: an agent asks, a person answers, and the answer wakes the agent."""
