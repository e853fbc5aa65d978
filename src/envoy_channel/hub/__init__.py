"""Our own listener: stores mail on JetStream and relays it to sessions."""
