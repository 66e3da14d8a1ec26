"""Python forms of the Lua and Torch7 values in a `.t7` file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

NIL, NUMBER, STRING, TABLE, OBJECT, BOOLEAN, FUNCTION, OLD_RECURSIVE_FUNCTION, RECURSIVE_FUNCTION = range(9)

ELEMENT_TYPES: dict[str, np.dtype[Any]] = {
    "Byte": np.dtype("u1"),
    "Char": np.dtype("i1"),
    "Short": np.dtype("<i2"),
    "Int": np.dtype("<i4"),
    "Long": np.dtype("<i8"),
    "Half": np.dtype("<f2"),
    "Float": np.dtype("<f4"),
    "Double": np.dtype("<f8"),
}


class Table(dict[Any, Any]):
    """A Lua table. It hashes by identity, as in Lua, so it can be a key."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class Array(list[Any]):
    """A Lua table whose keys are 1 .. n."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class Storage(np.ndarray):
    """A `torch.*Storage` that stands by itself, outside a tensor."""


@dataclass(eq=False)
class Record:
    """An object of a Torch class, such as `nn.Linear`. Index it to get its fields."""

    class_name: str
    fields: Any
    version: int = 1  # of the class; Torch7 updates the fields of older ones as it reads them

    def __getitem__(self, name: Any) -> Any:
        return self.fields[name]


@dataclass(eq=False)
class Function:
    """A Lua function's bytecode, which is never run."""

    bytecode: bytes
    upvalues: Any = None


@dataclass(eq=False)
class Key:
    """A tensor or storage that is a table's key."""

    value: Any
