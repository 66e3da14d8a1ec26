"""The worker's side of the task queue."""

import ctypes
import inspect
import math
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from t7port.tasks.pickling import dumps
from t7port.tasks.shared_memory import Pulse, SharedBlock

ALIGNMENT = 64
SMALL = 1 << 16  # smaller arrays go through the pipe
PR_SET_PDEATHSIG = 1


class Reply(NamedTuple):
    body: bytes  # the pickled result or exception
    spans: list[tuple[int, int]]  # where the arrays that the pickle leaves out lie in the slot
    trace: str  # empty unless the job raised


class _Filling:
    """The slot of shared memory that belongs to the running job."""

    def __init__(self, slot: SharedBlock) -> None:
        self.slot, self.used = slot, 0
        self.blocks: list[tuple[int, NDArray[np.uint8]]] = []
        self.spans: list[tuple[int, int]] = []

    def allocate(self, size: int) -> NDArray[np.uint8]:
        start = -(-self.used // ALIGNMENT) * ALIGNMENT
        self.used = start + max(size, 1)
        self.blocks.append((start, self.slot.view(self.used)[start : start + size]))
        return self.blocks[-1][1]

    def take(self, buffer: pickle.PickleBuffer) -> bool:
        """Note where a large buffer lies in the slot, copying it there if need be; refuse a small one."""
        data = np.frombuffer(buffer.raw(), np.uint8)
        if len(data) < SMALL:
            return True
        for start, block in self.blocks:
            inside = data.ctypes.data - block.ctypes.data
            if 0 <= inside <= len(block) - len(data):
                self.spans.append((start + inside, start + inside + len(data)))
                return False
        self.allocate(len(data))[:] = data
        self.spans.append((self.used - len(data), self.used))
        return False


_filling: _Filling | None = None
_pulse: Pulse | None = None


def shared_array(shape: Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An uninitialised array that the running job can return without its being copied."""
    if _filling is None:
        return np.empty(shape, dtype)
    return _filling.allocate(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def report_progress(subject: str | None = None) -> None:
    """Show that the running job is alive. If it dies or hangs, the last `subject` is blamed."""
    if _pulse is not None:
        _pulse.beat(subject)


def initialise(functions: Sequence[Callable[..., Any]], number: int) -> None:
    for function in functions:
        if inspect.signature(function).parameters:
            function(number)
        else:
            function()


def serve(connection: Any, number: int, init: bytes, parent: int, ask_kernel: bool) -> None:
    """A worker's life: run jobs until the parent is gone."""
    global _pulse
    # The parent decides what a signal to the whole process group means; it needs workers to finish a step.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)
    if ask_kernel and sys.platform == "linux":  # reaches even a worker that is stopped or stuck in C
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(0)
    _pulse = Pulse.receive(connection)
    jobs: queue.SimpleQueue[tuple[SharedBlock, bytes]] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(connection, jobs, parent), daemon=True).start()
    broken = None
    try:
        initialise(pickle.loads(init), number)
    except Exception as error:
        broken = _failure(error)
    while True:
        slot, job = jobs.get()
        report_progress("")
        reply = broken or _run(job, slot)
        _flush_output()
        try:
            connection.send_bytes(pickle.dumps(reply))
        except OSError:
            os._exit(0)


def _flush_output() -> None:
    """Show what the job printed, since workers are ended by a kill. The terminal or pipe may be gone."""
    if sys.stdout is not None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()


def _receive(connection: Any, jobs: queue.SimpleQueue[tuple[SharedBlock, bytes]], parent: int) -> None:
    """Always read, so that a large job and a large reply can never wait for each other."""
    slots: list[SharedBlock] = []
    try:
        while os.getppid() == parent:
            if connection.poll(0.5):
                slot, job = pickle.loads(connection.recv_bytes())
                if slot == len(slots):
                    slots.append(SharedBlock.receive(connection))
                jobs.put((slots[slot], job))
    finally:
        os._exit(0)


def _run(job: bytes, slot: SharedBlock) -> Reply:
    global _filling
    _filling = _Filling(slot)
    try:
        return Reply(dumps(pickle.loads(job)(), _filling.take), _filling.spans, "")
    except Exception as error:
        return _failure(error)
    finally:
        _filling = None


def _failure(error: Exception) -> Reply:
    try:
        body = dumps(error)
        pickle.loads(body)
    except Exception:
        body = dumps(RuntimeError(f"{type(error).__name__}: {error}"))
    return Reply(body, [], "".join(traceback.format_exception(error)))
