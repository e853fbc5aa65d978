"""The rules of delivery, with no I/O and no clock."""
