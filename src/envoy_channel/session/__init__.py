"""One Envoy session: its registration, its connection to the bus and its mailbox."""
