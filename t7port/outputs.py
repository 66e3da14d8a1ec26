"""The files that commands write for users. A command replaces only its own earlier output."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from t7port import cache
from t7port.errors import InputError
from t7port.files import PathLike, replacing


def is_own_output(path: PathLike, origin: str) -> bool:
    """Whether `path` holds exactly what was last written there for `origin`.

    The record is in the cache. Without it, or after someone has edited the file, the answer is no.
    """
    recorded = cache.load("output", os.path.realpath(path))
    return recorded is not None and os.path.isfile(path) and recorded == _signature(path, origin)


def _signature(path: PathLike, origin: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest() + os.fsencode(origin)


class Output:
    """A file that is about to be written. Make it before the work, so that a refusal comes at once.

    `origin` names the command and, where outputs are named after their source, that source. An existing
    file of another origin is replaced only with `force`, and one of the `inputs` never.
    """

    def __init__(self, path: PathLike, origin: str, force: bool = False, inputs: Iterable[PathLike] = ()) -> None:
        self.path, self.origin = Path(path), origin
        if not self.path.exists():
            return
        if not self.path.is_file():
            raise InputError(f"{path}: exists and is not a file")
        if any(os.path.exists(source) and self.path.samefile(source) for source in inputs):
            raise InputError(f"{path}: is one of the inputs")
        if not force and not is_own_output(path, origin):
            raise InputError(f"{path}: exists, and is not this command's earlier output; --force replaces it")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The earlier file stays as it is unless the block ends without an exception."""
        with replacing(self.path) as file:
            yield file
        self.record()

    def record(self) -> None:
        """Remember the file as ours. Call this after writing it in any other way than by `open`."""
        cache.store("output", os.path.realpath(self.path), _signature(self.path, self.origin))
