"""The user's own code, given as an object or as FILE.py:FUNCTION or package.module:FUNCTION."""

import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from t7port.errors import InputError
from t7port.files import require_file


def is_code(value: Any) -> bool:
    return callable(value) or (isinstance(value, str) and ":" in value)


def describe_code(source: Any) -> str:
    """A name for records and messages."""
    if isinstance(source, str):
        return source
    return f"<{getattr(source, '__name__', type(source).__name__)}>"


def load_code(source: Any, flag: str) -> Callable[..., Any]:
    """Errors inside the user's code are left alone: their tracebacks are what its author needs."""
    if callable(source):
        return source
    place, _, name = str(source).rpartition(":")
    if not place or not name.isidentifier():
        raise InputError(f"--{flag} must be FILE.py:FUNCTION or package.module:FUNCTION, not {source!r}")
    function = getattr(_from_file(place) if place.endswith(".py") else _from_package(place, flag), name, None)
    if not callable(function):
        raise InputError(f"{place}: has no function {name} (--{flag})")
    return function


def _look_in(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)


def _from_file(path: str) -> ModuleType:
    file = require_file(path).resolve()
    _look_in(str(file.parent))  # so that it can import the files beside it
    spec = importlib.util.spec_from_file_location(f"t7port_user_{file.stem}", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_package(name: str, flag: str) -> ModuleType:
    _look_in(os.getcwd())
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name}: neither a .py file nor the name of a module (--{flag})")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # the module is there, and lacks something itself
            raise
        raise InputError(f"{name}: no such module (--{flag})") from None
