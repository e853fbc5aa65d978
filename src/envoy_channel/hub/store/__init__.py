"""The hub's connection to NATS, and what it keeps in JetStream."""
