"""Tuning of how memory is given back."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX, M_ARENA_MAX = -1, -2, -4, -8


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and each step or video then pays to fault them in again."""
    _mallopt(M_MMAP_MAX, 0)
    _mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    _mallopt(M_TOP_PAD, 64 << 20)


def share_one_heap() -> None:
    """A thread's own heap cannot keep a block above 64 MB. Call this before torch starts threads, which get one."""
    _mallopt(M_ARENA_MAX, 1)


def _mallopt(parameter: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)


@contextmanager
def without_collector() -> Iterator[None]:
    """For work that makes many objects and no garbage, such as a large import. The collector would only walk them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            _promote_all()
            gc.enable()


def _promote_all() -> None:
    """Move every object to the collector's oldest generation, without the two searches that would lead it there."""
    if not gc.get_freeze_count():  # what the caller has frozen must stay so
        gc.freeze()
        gc.unfreeze()
