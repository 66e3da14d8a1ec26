"""Pickles of closures, at the speed of the standard pickler for everything else."""

import importlib
import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import dill


def _by_name(value: Any) -> Any:
    """Modules are imported on the other side. dill would copy the state of any outside site-packages."""
    return (importlib.import_module, (value.__name__,)) if isinstance(value, types.ModuleType) else NotImplemented


class _FunctionPickler(dill.Pickler):
    reducer_override = staticmethod(_by_name)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, types.FunctionType | type):
            return _by_name(value)
        in_script = value.__module__ == "__main__"
        if not in_script and getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value:
            return NotImplemented
        # A script's globals change after the workers start, so those that a function uses travel with it.
        data = io.BytesIO()
        _FunctionPickler(data, recurse=in_script).dump(value)
        return dill.loads, (data.getvalue(),)


def dumps(value: Any, keep_in_band: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    data = io.BytesIO()
    _Pickler(data, 5, buffer_callback=keep_in_band).dump(value)
    return data.getvalue()
