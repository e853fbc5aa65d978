"""Plumbing that knows nothing about mail. Standard library only, and runs on Python 3.8."""
