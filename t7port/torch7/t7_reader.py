"""`torch.load`, without executing anything."""

import re
from typing import Any

import numpy as np

from t7port.errors import T7Error
from t7port.files import PathLike, require_file
from t7port.torch7 import values
from t7port.torch7.t7_input import AsciiInput, BinaryInput, Input, Malformed
from t7port.torch7.values import Array, Function, Key, Record, Storage, Table

MAX_DEPTH = 200
MAX_DIMENSIONS = 32
ARRAY_CLASS = re.compile(rf"torch\.(?:Cuda)?({'|'.join(values.ELEMENT_TYPES)}|(?<=Cuda))(Tensor|Storage)")
TDS_CLASSES = ("tds.Vec", "tds.Hash", "tds_vec", "tds_hash")
FOREIGN = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself; fetch it with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, not a Torch7 file",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"<": "a web page, not a Torch7 file",
}


def load_t7(path: PathLike) -> Any:
    """The value saved in a binary or ASCII `.t7` file.

    Tensors and storages become NumPy arrays that share memory as they did in Lua, tables become lists
    (keys 1 .. n) or dicts, objects become `Record`s and functions inert `Function`s.
    """
    size = require_file(path).stat().st_size
    with open(path, "rb") as file:
        head = file.read(32)
        for start, cause in FOREIGN.items():
            if head.startswith(start):
                raise T7Error(f"{path}: {cause}")
        failures = []
        # Nothing in a binary file says how long a long is, but only one answer parses.
        for long_size in (0,) if head[:1].isdigit() else (8, 4):
            try:
                source = BinaryInput(file, size, long_size) if long_size else AsciiInput(file, size)
                reader = _Reader(source)
                return reader.value(0)
            except Malformed as error:
                failures.append((len(reader.seen), str(error)))
    raise T7Error(f"{path}: {max(failures, key=lambda failure: failure[0])[1]}")


class _Reader:
    def __init__(self, source: Input) -> None:
        self.source = source
        self.seen: dict[int, Any] = {}
        self.revisited: set[int] = set()

    def string(self) -> str:
        return self.source.read_bytes(self.source.read_int()).decode("utf-8", "surrogateescape")

    def value(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Malformed(f"nesting beyond reason (more than {MAX_DEPTH} levels)")
        kind = self.source.read_int()
        if kind == values.NIL:
            return None
        if kind == values.NUMBER:
            number = self.source.read_double()
            return int(number) if number.is_integer() and abs(number) <= 2**53 else number
        if kind == values.STRING:
            return self.string()
        if kind == values.BOOLEAN:
            return self.source.read_int() == 1
        if kind == values.FUNCTION:
            return self.function(None, depth)
        if kind not in (
            values.TABLE,
            values.OBJECT,
            values.OLD_RECURSIVE_FUNCTION,
            values.RECURSIVE_FUNCTION,
        ):
            raise Malformed(f"damaged, or not a Torch7 file: unknown kind of value {kind}")
        index = self.source.read_int()
        if index in self.seen:
            self.revisited.add(index)
        elif kind == values.TABLE:
            self.seen[index] = self.table(index, depth)
        elif kind == values.OBJECT:
            self.seen[index] = self.object(index, depth)
        else:
            self.function(index, depth)
        return self.seen[index]

    def function(self, index: int | None, depth: int) -> Function:
        function = Function(self.source.read_bytes(self.source.read_int()))
        if index is not None:
            self.seen[index] = function
        function.upvalues = self.value(depth + 1)
        return function

    def table(self, index: int, depth: int) -> Table | Array:
        table = self.entries(index, self.source.read_int(), depth)
        numbered = all(type(key) is int and 1 <= key <= len(table) for key in table)
        # A table that contains itself has been handed out already, so it stays a dict.
        if table and numbered and index not in self.revisited:
            return Array(table[key] for key in range(1, len(table) + 1))
        return table

    def entries(self, index: int, count: int, depth: int) -> Table:
        table = self.seen[index] = Table()
        self.source.require(count)
        for _ in range(count):
            key = self.value(depth + 1)
            table[Key(key) if isinstance(key, np.ndarray) else key] = self.value(depth + 1)
        return table

    def object(self, index: int, depth: int) -> Any:
        name, version = self.string(), 0
        if re.fullmatch(r"V [0-9]{1,9}", name):  # the oldest files have no version
            name, version = self.string(), int(name[2:])
        if name in TDS_CLASSES:
            return self.tds_container(name, index, depth)
        match = ARRAY_CLASS.fullmatch(name)
        if match is None:
            record = self.seen[index] = Record(name, None, version)
            record.fields = self.value(depth + 1)
            return record
        dtype = values.ELEMENT_TYPES[match[1] or "Float"]
        if match[2] == "Storage":
            return self.source.read_array(dtype, self.source.read_long()).view(Storage)
        return self.tensor(dtype, depth)

    def tds_container(self, name: str, index: int, depth: int) -> Table | Array:
        """The `tds` package writes a count and then the items, where other classes write a table of fields."""
        count = self.source.read_long()
        self.source.require(count)
        if name.lower().endswith("vec"):
            items = self.seen[index] = Array()
            items.extend(self.value(depth + 1) for _ in range(count))
            return items
        return self.entries(index, count, depth)

    def tensor(self, dtype: np.dtype[Any], depth: int) -> np.ndarray:
        rank = self.source.read_int()
        if not 0 <= rank <= MAX_DIMENSIONS:
            raise Malformed(f"a size beyond reason (a tensor of {rank} dimensions)")
        shape = [self.source.read_long() for _ in range(rank)]
        strides = [self.source.read_long() * dtype.itemsize for _ in range(rank)]
        offset = (self.source.read_long() - 1) * dtype.itemsize
        storage = self.value(depth + 1)
        if rank == 0 and offset >= 0 and (storage is None or isinstance(storage, Storage)):
            return np.empty(0, dtype)
        if not isinstance(storage, Storage) or storage.dtype != dtype:
            raise Malformed("damaged: a tensor has no storage of its type")
        # Checked with Python's integers: NumPy's own check can overflow.
        reach = offset + sum((size - 1) * stride for size, stride in zip(shape, strides))
        if min(offset, *shape, *strides, 0) < 0 or reach >= storage.nbytes:
            raise Malformed(f"a size beyond reason (a tensor of {shape} in a storage of {len(storage)})")
        try:
            return np.ndarray(shape, dtype, storage, offset, strides)
        except (ValueError, TypeError, OverflowError):
            raise Malformed(f"a size beyond reason (a tensor of {shape})") from None
