"""Lanes: threads that each take clips of their own, with a share of the CPU's cores.

Activations then stay in a core's cache, and no core waits for another after every small operation.
"""

import math
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")
PIECE_VALUES = 4 * 3 * 16 * 112 * 112
MOST_LANES = 4


_this_thread = threading.local()


def _count_lanes(n_threads: int) -> int:
    return max(n for n in range(1, MOST_LANES + 1) if n_threads % n == 0)


def lanes_are_narrow() -> bool:
    """Whether a lane has so few cores that little is lost when it works on only one of them."""
    n_threads = torch.get_num_threads()
    return (n_threads if hasattr(_this_thread, "is_lane") else n_threads // _count_lanes(n_threads)) <= 2


@cache
def _lanes(n_threads: int) -> tuple[int, ThreadPoolExecutor]:
    """How many lanes there are, and their threads. Each has an equal share of torch's."""
    count = _count_lanes(n_threads)
    pool, all_begun = ThreadPoolExecutor(count, "lane"), threading.Barrier(count)

    def begin(_: int) -> None:
        torch.get_num_threads()  # a thread takes the default when it first asks, which must not be later
        torch.set_num_threads(n_threads // count)
        _this_thread.is_lane = True
        all_begun.wait()

    list(pool.map(begin, range(count)))
    torch.set_num_threads(n_threads)  # the lanes have changed the default too
    return count, pool


def split(items: range, count: int) -> list[range]:
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def share_out(work: Callable[[range], T], n_items: int) -> list[T]:
    """Give each lane an equal run of the items, with no gradients. Where lanes would not help, do them all here."""
    count, inference = _count_lanes(torch.get_num_threads()), torch.is_inference_mode_enabled()

    def in_a_lane(items: range) -> T:
        with torch.inference_mode(inference), torch.no_grad():
            return work(items)

    if hasattr(_this_thread, "is_lane") or not 1 < count <= n_items or not lanes_are_narrow():
        return [in_a_lane(range(n_items))]
    return list(_lanes(torch.get_num_threads())[1].map(in_a_lane, split(range(n_items), count)))


class InLanes(nn.Module):
    """Evaluates a whole network in the lanes, a few clips at a time."""

    def __init__(self, networks: list[nn.Module]) -> None:
        """`networks` has one for each lane. They may all be the same, if it is safe to use from several threads."""
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.idle: queue.LifoQueue[nn.Module] = queue.LifoQueue()
        for network in networks:
            self.idle.put(network)

    def forward(self, x: Tensor) -> Tensor:
        half, autocasts = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

        def evaluate(piece: Tensor) -> Tensor:
            network = self.idle.get()
            try:
                with torch.inference_mode(), torch.autocast("cpu", half, autocasts):
                    return network(piece)
            finally:
                self.idle.put(network)

        count, pool = _lanes(torch.get_num_threads())
        if len(x) < count:
            return evaluate(x)
        pieces = min(count * math.ceil(x.numel() / (PIECE_VALUES * count)), len(x))
        return torch.cat(list(pool.map(evaluate, x.tensor_split(pieces))))


os.register_at_fork(after_in_child=_lanes.cache_clear)  # threads do not survive a fork
