"""Real parts and stand-ins that the tests share."""
