"""Starts each program in a Python environment that has what it needs."""
