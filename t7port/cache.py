"""What can be worked out again, kept outside the data folder. Deleting it is always safe."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from t7port.files import replacing

VERSION = 5


def _file(kind: str, name: str) -> Path:
    root = os.environ.get("T7PORT_CACHE") or platformdirs.user_cache_dir("t7port")
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    return Path(root, f"{kind}-{VERSION}", digest[:2], digest[2:32])


def stamp(path: str) -> list[int]:
    """Changes when the file does, or when a folder's entries do."""
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]


def load(kind: str, name: str) -> bytes | None:
    """What was stored, unless it is absent or damaged."""
    try:
        data = _file(kind, name).read_bytes()
    except OSError:
        return None
    return data[16:] if hashlib.blake2b(data[16:], digest_size=16).digest() == data[:16] else None


def store(kind: str, name: str, data: bytes) -> None:
    # A cache that cannot be written only costs time.
    with suppress(OSError), replacing(_file(kind, name), durable=False) as file:
        file.write(hashlib.blake2b(data, digest_size=16).digest())
        file.write(data)
