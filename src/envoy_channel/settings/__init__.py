"""Resolves `envoy.json` and the environment. Standard library only."""
