"""Plumbing that knows nothing about mail. All but `tasks` runs on a bare Python 3.8."""
