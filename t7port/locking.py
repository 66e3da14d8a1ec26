"""Having a folder to oneself, on any file system."""

import errno
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from t7port.errors import InputError
from t7port.files import PARTIAL, remove

LOCK = ".lock"
NO_FLOCK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
HEARTBEAT = 0.5  # seconds
MISSED_HEARTBEATS = 10  # after which the holder counts as dead


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """The folder is cleared of half-written files. If it was made here and stays empty, it is removed again."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        lock = held.enter_context(open(folder / LOCK, "ab"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the system frees it however the process ends
            held.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # forked children share it, so closing would not do
        except BlockingIOError:
            raise _in_use(folder) from None
        except OSError as error:
            if error.errno not in NO_FLOCK:
                raise
            held.enter_context(_heartbeat_lock(folder))
        for pattern in (f".*{PARTIAL}", f"*/.*{PARTIAL}"):
            for leftover in folder.glob(pattern):
                remove(leftover)
        try:
            yield
        finally:
            if is_new and os.listdir(folder) == [LOCK]:
                held.close()
                with suppress(OSError):
                    (folder / LOCK).unlink()
                    folder.rmdir()


def _in_use(folder: Path) -> InputError:
    return InputError(f"{folder}: another process is using this folder")


@contextmanager
def _heartbeat_lock(folder: Path) -> Iterator[None]:
    """For file systems without `flock`. The holder keeps changing the lock file, and empties it when it is done.

    A process on another host cannot be asked whether it lives, and clocks differ, so only change counts.
    """
    path, done = folder / LOCK, threading.Event()
    found = path.read_bytes()
    for _ in range(MISSED_HEARTBEATS if found else 0):
        time.sleep(HEARTBEAT)
        if path.read_bytes() != found:
            raise _in_use(folder)

    def beat() -> bytes:
        token = uuid.uuid4().bytes
        with open(path, "r+b") as file:  # written over in place, so that it is never seen empty
            file.write(token)
        return token

    def keep_beating() -> None:
        while not done.wait(HEARTBEAT):
            with suppress(OSError):
                beat()

    token = beat()
    time.sleep(HEARTBEAT)
    if path.read_bytes() != token:  # two started at once, and the other wrote last
        raise _in_use(folder)
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        path.write_bytes(b"")
