"""What exists only for Legion's older listeners, which do not relay stored mail."""
