"""The hub's HTTP API: its server, its routes and the checks on a request."""
