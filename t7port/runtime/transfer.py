"""Copies to and from a GPU that leave it computing meanwhile."""

import mmap
import os
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from t7port.tasks.shared_memory import mapping_of


class Uploader:
    """Pins the workers' slots where they lie, so that the GPU reads a batch without the CPU touching it."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._stream = device, torch.cuda.Stream(device)
        self._pinned: dict[mmap.mmap, int | None] = {}  # addresses; a mapping must outlive its pinning
        weakref.finalize(self, _unpin, self._pinned, os.getpid())

    def put(self, array: NDArray[Any]) -> Tensor:
        """Waits for the copy, after which the slot may be reused, but for nothing else on the device."""
        if (mapping := mapping_of(array)) is not None and mapping not in self._pinned:
            self._pinned[mapping] = self._pin(mapping)
        with torch.cuda.stream(self._stream):
            tensor = torch.from_numpy(array).to(self.device)
        tensor.record_stream(torch.cuda.current_stream(self.device))
        return tensor

    def _pin(self, mapping: mmap.mmap) -> int | None:
        address = np.frombuffer(mapping, np.uint8).ctypes.data
        if not int(torch.cuda.cudart().cudaHostRegister(address, len(mapping), 0)):
            return address
        # Copies are only slower without. But the next kernel would report the refusal as its own error.
        with suppress(RuntimeError):
            torch.ones(1, device=self.device)
        return None


def _unpin(pinned: dict[mmap.mmap, int | None], owner: int) -> None:
    for address in filter(None, pinned.values()) if os.getpid() == owner else ():
        torch.cuda.cudart().cudaHostUnregister(address)


class AsyncNumbers:
    """Numbers on their way from the device. Reading them waits for them, and for nothing queued since."""

    def __init__(self, numbers: Tensor) -> None:
        self._numbers = numbers.to("cpu", non_blocking=True)
        self._arrival = torch.cuda.current_stream(numbers.device).record_event() if numbers.is_cuda else None

    def read(self) -> list[float]:
        if self._arrival is not None:
            self._arrival.synchronize()
        return self._numbers.tolist()
