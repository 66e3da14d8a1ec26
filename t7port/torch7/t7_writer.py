"""`torch.save`, in its binary form."""

import struct
from typing import Any, BinaryIO

import numpy as np

from t7port.files import PathLike, replacing
from t7port.torch7 import values
from t7port.torch7.values import Function, Key, Record, Storage

TYPE_NAMES = {dtype: name for name, dtype in values.ELEMENT_TYPES.items()}


def save_t7(path: PathLike, value: Any) -> None:
    """Write any value that `load_t7` returns. Each tensor gets a contiguous storage of its own."""
    with replacing(path) as file:
        _Writer(file).value(value)


class _Writer:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.count = 0
        self.seen: dict[int, tuple[int, Any]] = {}  # holding the value keeps its id from being reused

    def pack(self, code: str, *numbers: float) -> None:
        self.file.write(struct.pack("<" + code, *numbers))

    def counted(self, data: bytes) -> None:
        self.pack("i", len(data))
        self.file.write(data)

    def value(self, value: Any) -> None:
        if value is None:
            self.pack("i", values.NIL)
        elif isinstance(value, bool):
            self.pack("ii", values.BOOLEAN, value)
        elif isinstance(value, int | float):
            self.pack("id", values.NUMBER, value)
        elif isinstance(value, str):
            self.pack("i", values.STRING)
            self.counted(value.encode("utf-8", "surrogateescape"))
        elif isinstance(value, Key):
            self.value(value.value)
        elif isinstance(value, dict | list | tuple):
            if self.begin(values.TABLE, value):
                self.pack("i", len(value))
                for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
                    self.value(key)
                    self.value(item)
        elif isinstance(value, Function):
            if self.begin(values.RECURSIVE_FUNCTION, value):
                self.counted(value.bytecode)
                self.value(value.upvalues)
        elif isinstance(value, Record | np.ndarray):
            if self.begin(values.OBJECT, value):
                self.object(value)
        else:
            raise TypeError(f"a .t7 file cannot hold a {type(value).__name__}")

    def begin(self, kind: int, value: Any) -> bool:
        """Write a shared value's kind and index; say whether its content must follow."""
        fresh = id(value) not in self.seen
        if fresh:
            self.count += 1
            self.seen[id(value)] = self.count, value
        self.pack("ii", kind, self.seen[id(value)][0])
        return fresh

    def class_name(self, name: str, version: int = 1) -> None:
        self.counted(b"V %d" % version)
        self.counted(name.encode("utf-8", "surrogateescape"))

    def object(self, value: Record | np.ndarray) -> None:
        if isinstance(value, Record):
            self.class_name(value.class_name, value.version)
            self.value(value.fields)
        elif isinstance(value, Storage):
            self.storage(value)
        else:
            shape = (value.shape or (1,)) if value.size else ()
            strides = [int(np.prod(shape[i + 1 :])) for i in range(len(shape))]
            self.class_name(f"torch.{TYPE_NAMES[value.dtype]}Tensor")
            self.pack(f"i{2 * len(shape)}qq", len(shape), *shape, *strides, 1)
            if shape:
                self.count += 1
                self.pack("ii", values.OBJECT, self.count)
                self.storage(value)
            else:
                self.value(None)

    def storage(self, array: np.ndarray) -> None:
        self.class_name(f"torch.{TYPE_NAMES[array.dtype]}Storage")
        self.pack("q", array.size)
        self.file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
