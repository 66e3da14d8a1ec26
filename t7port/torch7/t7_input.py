"""The numbers, bytes and arrays of a `.t7` file, in its binary and its ASCII form.

No read allocates more than the rest of the file could hold.
"""

import mmap
import struct
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray


class Malformed(Exception):
    """The bytes are not what Torch7 writes."""


def _blank(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """NumPy asks for huge pages, which in a virtual machine can take longer to come than the file to be read."""
    if count < 1 << 20:
        return np.empty(count, dtype)
    flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)
    return np.frombuffer(mmap.mmap(-1, count * dtype.itemsize, flags), dtype)


class Input:
    """What the two forms share. `long_size` is 8, or 4 in files from Windows."""

    def __init__(self, file: BinaryIO, size: int, long_size: int) -> None:
        self.file, self.size, self.long_size = file, size, long_size
        file.seek(0)

    def require(self, count: int) -> None:
        left = self.size - self.file.tell()
        if count < 0:
            raise Malformed(f"damaged: a negative size ({count})")
        if count > max(1 << 36, left):
            raise Malformed(f"a size beyond reason ({count} bytes in a file of {self.size})")
        if count > left:
            raise Malformed(f"truncated: {count} more bytes are needed, and {left} are left")

    def read_bytes(self, count: int) -> bytes:
        self.require(count)
        return self.file.read(count)

    def read_int(self) -> int:
        raise NotImplementedError

    def read_long(self) -> int:
        raise NotImplementedError

    def read_double(self) -> float:
        raise NotImplementedError

    def read_array(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        raise NotImplementedError


class BinaryInput(Input):
    def _unpack(self, code: str, size: int) -> Any:
        data = self.file.read(size)
        if len(data) < size:
            raise Malformed("truncated: it ends in the middle of a value")
        return struct.unpack(code, data)[0]

    def read_int(self) -> int:
        return self._unpack("<i", 4)

    def read_long(self) -> int:
        return self._unpack("<q", 8) if self.long_size == 8 else self.read_int()

    def read_double(self) -> float:
        return self._unpack("<d", 8)

    def read_array(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        stored = np.dtype(f"<i{self.long_size}") if dtype == np.int64 else dtype
        self.require(count * stored.itemsize)
        array = _blank(count, stored)
        self.file.readinto(array.view(np.uint8))  # type: ignore[attr-defined]
        return array.astype(dtype, copy=False)


class AsciiInput(Input):
    def __init__(self, file: BinaryIO, size: int) -> None:
        super().__init__(file, size, 8)
        self.words: list[bytes] = []  # the rest of the current line, last word first

    def _line(self) -> bytes:
        line = self.file.readline()
        if not line.endswith(b"\n"):
            raise Malformed("truncated: it ends in the middle of a value")
        return line

    def _number(self, kind: type) -> Any:
        while not self.words:
            self.words = self._line().split()[::-1]
        word = self.words.pop()
        try:
            return kind(word)
        except ValueError:
            raise Malformed(f"damaged: {word[:20]!r} is not a number") from None

    def read_int(self) -> int:
        return self._number(int)

    read_long = read_int

    def read_double(self) -> float:
        return self._number(float)

    def read_bytes(self, count: int) -> bytes:
        data = super().read_bytes(count)
        if count and self._line().strip():
            raise Malformed("damaged: a string is longer than it says")
        return data

    def read_array(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        if dtype.itemsize == 1:  # bytes are not spelled out
            return np.frombuffer(self.read_bytes(count), dtype).copy()
        self.require(2 * count)
        if count == 0:
            return np.empty(0, dtype)
        try:
            with np.errstate(over="ignore"):
                array = np.fromstring(self._line(), np.float64 if dtype.kind == "f" else dtype, sep=" ")
                array = array.astype(dtype, copy=False)
        except ValueError:
            raise Malformed("damaged: a storage holds something that is not a number") from None
        if len(array) != count:
            raise Malformed(f"damaged: a storage of {count} values has {len(array)}")
        return array
