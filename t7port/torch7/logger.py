"""`optim.Logger`'s file format."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from t7port.errors import InputError
from t7port.files import PathLike


class Logger:
    """Appends rows of numbers: a header of names, then `%11.4e` fields, each followed by a tab.

    The columns are `names`, or else those of the existing file, or else the keys of the first row.
    Unlike `optim.Logger` it never empties an existing file.
    """

    def __init__(self, path: PathLike, names: Sequence[str] = ()) -> None:
        self.path = Path(path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        with open(self.path, encoding="utf-8-sig") as file:
            header = file.readline().rstrip("\t\n")
        existing = header.split("\t") if header else []
        if names and existing and set(names) != set(existing):
            raise InputError(f"{self.path}: its columns are {existing}, not {list(names)}")
        self.names = existing or list(names)

    def add(self, row: Mapping[str, float] | Sequence[float]) -> None:
        """Write one row, by name or in the order of the columns."""
        if isinstance(row, Mapping):
            self.names = self.names or list(row)
            if set(row) != set(self.names):
                raise InputError(f"{self.path}: its columns are {self.names}, not {list(row)}")
            row = [row[name] for name in self.names]
        if len(row) != len(self.names):
            raise InputError(f"{self.path}: {len(row)} values for the columns {self.names}")
        text = "".join(f"{float(value):11.4e}\t" for value in row) + "\n"
        size = self.path.stat().st_size
        if size == 0:
            text = "".join(f"{name}\t" for name in self.names) + "\n" + text
        try:
            with open(self.path, "ab") as file:
                file.write(text.encode())
        except OSError as error:
            os.truncate(self.path, size)  # a full disk must not leave half a row
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def sync(self) -> None:
        """Wait until the rows are on disk."""
        with open(self.path, "ab") as file:
            os.fsync(file.fileno())

    def __enter__(self) -> "Logger":
        return self

    def __exit__(self, *error: object) -> None:
        self.sync()
