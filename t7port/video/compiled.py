"""The compiled loops, if this release of Numba can build them. Each has a plain form that is used otherwise."""

from functools import cache
from typing import Any

from t7port.console import notify
from t7port.tasks.allocator import without_collector


@cache
def fast_kernels() -> Any:
    """The module `kernels`, or None."""
    try:
        with without_collector():
            from t7port.video import kernels

            kernels.compile_all()
    except Exception as error:
        notify(f"resizing with NumPy, which is slower, because Numba failed with {type(error).__name__}")
        return None
    return kernels
