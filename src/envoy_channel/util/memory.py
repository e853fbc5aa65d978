"""Gives memory back to the system, for a process that lives long after a burst of work."""


def release_freed() -> None:
    """glibc keeps what is freed below any block that is still in use. Only it has this call."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
