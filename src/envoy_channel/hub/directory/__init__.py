"""Which sessions there are, what they follow, and which roles they hold."""
