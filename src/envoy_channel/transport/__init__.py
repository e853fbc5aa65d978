"""Carries out the HTTP exchanges that `protocol` describes."""
