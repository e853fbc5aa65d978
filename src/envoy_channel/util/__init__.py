"""Plumbing that knows nothing about mail. What the launcher imports runs on a bare Python 3.8."""
