"""Pickles of closures, at the speed of the standard pickler for everything else."""

import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import dill


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return dill.loads, (dill.dumps(value),)
        if not isinstance(value, types.FunctionType | type):
            return NotImplemented
        in_script = value.__module__ == "__main__"
        if not in_script and getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value:
            return NotImplemented
        # A script's globals change after the workers start, so those that a function uses travel with it.
        return dill.loads, (dill.dumps(value, recurse=in_script),)


def dumps(value: Any, keep_in_band: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    data = io.BytesIO()
    _Pickler(data, 5, buffer_callback=keep_in_band).dump(value)
    return data.getvalue()
