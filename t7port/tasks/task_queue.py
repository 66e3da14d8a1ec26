"""A pool of worker processes with the interface of Torch7's `threads.Threads`."""

import os
import pickle
import socket
import struct
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import multiprocess
from multiprocess.connection import wait

from t7port.errors import T7portError
from t7port.tasks.pickling import dumps
from t7port.tasks.shared_memory import Pulse, SharedBlock, socket_of
from t7port.tasks.worker import Reply, initialise, serve

JOBS_PER_WORKER = 2
ATTEMPTS = 3
MOST_LENT = 2  # slots of a worker that callers may keep; beyond that they get copies
START_SECONDS = 120.0


class JobFailed(T7portError):
    """A job killed or stalled its worker at every attempt."""


class WorkerTraceback(Exception):
    """The cause of an exception that a job raised: its traceback in the worker."""


@dataclass(eq=False)
class _Task:
    callback: Callable[..., Any] | None
    job: bytes = b""  # empty where there is only a callback
    worker: "_Worker | None" = None
    slot: int = 0
    reply: Reply | None = None
    attempts: int = 0


class _Worker:
    """The parent's handle on one worker process and its slots of shared memory."""

    def __init__(self, context: Any, number: int, init: bytes, timeout: float) -> None:
        self.number, self.timeout = number, timeout
        self.connection, their_end = context.Pipe()
        with socket_of(self.connection) as channel:
            limit = struct.pack("ll", int(max(min(timeout, 1e6), 10)), 0)  # a stopped worker must not block us
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, limit)
        # The kernel's death signal follows the creating thread, so only the main one may ask for it.
        in_main_thread = threading.current_thread() is threading.main_thread()
        arguments = (their_end, number, init, os.getpid(), in_main_thread)
        self.process = context.Process(target=serve, args=arguments, daemon=True)
        self.process.start()
        their_end.close()
        self.pulse = Pulse()
        with suppress(OSError):  # a worker that has died already is replaced when its first reply is awaited
            self.pulse.send(self.connection)
        self.slots: list[SharedBlock] = []
        self.free: list[int] = []
        self.lent: set[int] = set()
        self.running: deque[_Task] = deque()
        self.heard = time.monotonic()

    def send(self, task: _Task) -> None:
        fresh = not self.free
        if fresh:
            self.slots.append(SharedBlock())
        task.worker, task.slot = self, len(self.slots) - 1 if fresh else self.free.pop()
        if not self.running:
            self.heard = time.monotonic()
        self.running.append(task)
        try:
            self.connection.send_bytes(pickle.dumps((task.slot, task.job)))
            if fresh:
                self.slots[-1].send(self.connection)
        except OSError:
            self.process.kill()  # it is replaced, like any dead worker, when its reply is awaited

    def receive(self) -> str:
        """Take the replies that are ready. Returns what is wrong with the worker, if anything is."""
        try:
            while self.running and self.connection.poll():
                self.running[0].reply = pickle.loads(self.connection.recv_bytes())
                self.running.popleft()
                self.heard = time.monotonic()
        except (EOFError, OSError):
            return "died"
        if self.running and not self.process.is_alive():
            return "died"
        beat = self.pulse.last()[0]
        patience = self.timeout if beat else max(self.timeout, START_SECONDS)
        if self.running and time.monotonic() - max(beat, self.heard) > patience:
            return f"made no progress for {self.timeout:g} s"
        return ""

    def unpack(self, reply: Reply, slot: int) -> Any:
        buffers: list[Any] = []
        if reply.spans:
            memory = self.slots[slot].view(max(end for _, end in reply.spans))
            buffers = [memory[start:end] for start, end in reply.spans]
        if buffers and len(self.lent) < MOST_LENT:
            # The slot is reused only once nothing refers to it, so a batch that is kept stays as it is.
            self.lent.add(slot)
            weakref.finalize(memory, self.release, slot)
        else:
            buffers = [buffer.copy() for buffer in buffers]
            self.release(slot)
        return pickle.loads(reply.body, buffers=buffers)

    def release(self, slot: int) -> None:
        self.lent.discard(slot)
        self.free.append(slot)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()

    def close(self) -> None:
        self.stop()
        for block in (self.pulse, *self.slots):
            block.close()


def _close_all(workers: list[_Worker], owner: int) -> None:
    while workers and os.getpid() == owner:
        workers.pop().close()


class TaskQueue:
    """Runs jobs in `n_workers` processes (with 0, in this one) and their callbacks here, in order.

    Each worker first calls the `init` functions, with its number from 1 if they take an argument. A
    worker that dies, or is silent on a job for `timeout` seconds, is replaced and the job is redone.
    """

    def __init__(
        self,
        n_workers: int,
        *init: Callable[..., Any],
        timeout: float = 600.0,
        start_method: str | None = None,
    ) -> None:
        if n_workers < 0:
            raise ValueError("n_workers cannot be negative")
        # The system libraries of macOS crash in a forked process.
        method = start_method or ("fork" if sys.platform == "linux" else "spawn")
        context, pickled = multiprocess.get_context("fork" if method == "fork" else "spawn"), dumps(init)
        self._start = lambda number: _Worker(context, number, pickled, timeout)
        self._tasks: deque[_Task] = deque()
        self._workers: list[_Worker] = []
        self._retired: list[_Worker] = []  # replaced, but their slots may hold results
        self._finalizers = [
            weakref.finalize(self, _close_all, workers, os.getpid()) for workers in (self._workers, self._retired)
        ]
        self._workers.extend(self._start(number + 1) for number in range(n_workers))
        if n_workers == 0:
            initialise(init, 1)

    @property
    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._workers]

    def addjob(self, job: Callable[[], Any], callback: Callable[..., Any] | None = None) -> None:
        """Queue `job()`; `callback` will get its result, a tuple as separate arguments.

        While the queue is full this runs earlier callbacks, so it raises what they or their jobs raise.
        """
        if not self._finalizers[0].alive:
            raise RuntimeError("the task queue is closed")
        if not self._workers:
            _call(callback, job())
            return
        task = _Task(callback, dumps(job))
        while sum(bool(other.job) for other in self._tasks) >= JOBS_PER_WORKER * len(self._workers):
            self.dojob()
        waiting = [other.worker for other in self._tasks]
        self._tasks.append(task)
        min(self._workers, key=waiting.count).send(task)

    def then(self, callback: Callable[[], Any]) -> None:
        """Call `callback` after the callbacks queued so far, without waiting for them now."""
        if self._tasks:
            self._tasks.append(_Task(callback))
        else:
            callback()

    def dojob(self) -> bool:
        """Wait for the oldest job and run its callback. False if the queue was empty."""
        if not self._tasks:
            return False
        task = self._tasks[0]
        while task.job and task.reply is None:
            self._listen()
        self._tasks.popleft()
        if task.worker is None or task.reply is None:
            _call(task.callback, ())
            return True
        result = task.worker.unpack(task.reply, task.slot)
        if task.reply.trace:
            raise result from WorkerTraceback("\n" + task.reply.trace)
        _call(task.callback, result)
        return True

    def synchronize(self) -> None:
        """Finish every queued job and its callback."""
        while self.dojob():
            pass

    def close(self) -> None:
        """End the workers. Jobs that are still queued are dropped."""
        self._tasks.clear()
        for finalizer in self._finalizers:
            finalizer()

    def __enter__(self) -> "TaskQueue":
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        try:
            if kind is None:
                self.synchronize()
        finally:
            self.close()

    def _listen(self) -> None:
        wait([worker.connection for worker in self._workers if worker.running], 0.25)
        for worker in list(self._workers):
            if trouble := worker.receive():
                self._replace(worker, trouble)

    def _replace(self, worker: _Worker, trouble: str) -> None:
        worker.stop()
        culprit = worker.running[0]
        culprit.attempts += 1
        if culprit.attempts == ATTEMPTS:
            subject = worker.pulse.last()[1] or "a job"
            self.close()
            raise JobFailed(f"{subject}: the worker {trouble}, {ATTEMPTS} times in a row")
        for old in [old for old in self._retired if all(task.worker is not old for task in self._tasks)]:
            self._retired.remove(old)
            old.close()
        self._retired.append(worker)
        successor = self._workers[worker.number - 1] = self._start(worker.number)
        for task in worker.running:
            successor.send(task)


def _call(callback: Callable[..., Any] | None, result: Any) -> None:
    if callback is not None:
        callback(*(result if type(result) is tuple else (result,)))
