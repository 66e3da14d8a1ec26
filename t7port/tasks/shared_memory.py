"""Memory shared between a worker and its parent.

It has no name and lives outside /dev/shm, so that folder's size does not matter and nothing can
outlive the two processes.
"""

import mmap
import os
import socket
import struct
import tempfile
import time
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


class SharedBlock:
    """A growable block of shared memory. The other process makes its own from the same `descriptor`."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None and hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("t7port")
        self._file = tempfile.TemporaryFile() if descriptor is None else open(descriptor, "r+b", 0)  # noqa: SIM115
        self._map: mmap.mmap | None = None

    @property
    def descriptor(self) -> int:
        return self._file.fileno()

    def view(self, size: int) -> NDArray[np.uint8]:
        """The first `size` bytes. Earlier views stay valid when the block grows."""
        if self._map is None or len(self._map) < size:
            if os.fstat(self.descriptor).st_size < size:
                os.ftruncate(self.descriptor, size)
            self._map = mmap.mmap(self.descriptor, size)
        return np.frombuffer(self._map, np.uint8, size)

    def send(self, connection: Any) -> None:
        """Share this block with the process at the other end, which calls `receive`.

        multiprocessing's `send_handle` will not do: it may wait for an acknowledgement, on a socket that
        also carries replies.
        """
        with socket_of(connection) as channel:
            socket.send_fds(channel, [b"."], [self.descriptor])

    @classmethod
    def receive(cls, connection: Any) -> Self:
        with socket_of(connection) as channel:
            descriptors = socket.recv_fds(channel, 1, 1)[1]
        if not descriptors:
            raise EOFError
        return cls(descriptors[0])

    def close(self) -> None:
        self._file.close()
        self._map = None


def socket_of(connection: Any) -> socket.socket:
    """A multiprocessing connection as a socket, which can be closed without closing the connection."""
    channel = socket.socket(fileno=os.dup(connection.fileno()))
    channel.setblocking(True)  # whatever `socket.setdefaulttimeout` says
    return channel


def mapping_of(array: Any) -> mmap.mmap | None:
    """The shared memory that an array lies in, if it does."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array if isinstance(array, mmap.mmap) else None


class Pulse(SharedBlock):
    """When a worker last made progress, and on what. The parent can read it after the worker is dead."""

    LAYOUT = struct.Struct("d4096s")

    @cached_property
    def _memory(self) -> memoryview:
        return self.view(self.LAYOUT.size).data

    def beat(self, subject: str | None = None) -> None:
        memory = self._memory
        if subject is None:
            struct.pack_into("d", memory, 0, time.monotonic())
        else:
            self.LAYOUT.pack_into(memory, 0, time.monotonic(), os.fsencode(subject))

    def last(self) -> tuple[float, str]:
        moment, subject = self.LAYOUT.unpack_from(self.view(self.LAYOUT.size).data)
        return moment, os.fsdecode(subject.rstrip(b"\0"))
