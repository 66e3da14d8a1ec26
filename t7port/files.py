"""Reading text within limits, and writing files whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from t7port.errors import InputError

PathLike = str | os.PathLike[str]
MEGABYTE = 1 << 20
PARTIAL = ".partial"


def require_file(path: PathLike, limit: int | None = None) -> Path:
    """Refuse what is absent, too large, or not a plain file (opening a pipe would hang)."""
    file = Path(path)
    if not file.is_file():
        raise InputError(f"{file}: {'not a file' if file.exists() else 'no such file'}")
    if limit is not None and file.stat().st_size > limit:
        raise InputError(f"{file}: larger than the limit of {limit // MEGABYTE} MB")
    return file


def read_text(path: PathLike, limit: int) -> str:
    try:
        return require_file(path, limit).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def parse_json(text: str, path: PathLike) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: JSON nested too deeply") from None


def read_json_object(path: PathLike, limit: int = 2048 * MEGABYTE) -> dict[str, Any]:
    value = parse_json(read_text(path, limit), path)
    if not isinstance(value, dict):
        raise InputError(f"{path}: expected a JSON object")
    return value


def partial_name(path: Path) -> Path:
    """Where `path` is built before it takes its name."""
    return path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")


@contextmanager
def replacing(path: PathLike, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is complete (and on disk, if `durable`)."""
    target = Path(path)
    partial = partial_name(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(target)) from None
        raise
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def json_bytes(value: Any, indent: int | None = 1) -> bytes:
    return (json.dumps(value, indent=indent, ensure_ascii=False) + "\n").encode("utf-8", "backslashreplace")


def write_json(path: PathLike, value: Any, indent: int | None = 1) -> None:
    with replacing(path) as file:
        file.write(json_bytes(value, indent))


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def spreadsheet_text(text: str) -> str:
    """`text`, marked where a spreadsheet would take it for a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
