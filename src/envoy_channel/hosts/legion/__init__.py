"""The server as a Legion phase worker. An ordinary session imports none of this."""
