"""Reaching the hub: finding it, and carrying out the exchanges that `protocol` describes."""
