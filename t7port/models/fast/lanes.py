"""Evaluation on a CPU, a few clips at a time."""

import math
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor, nn

PIECE_VALUES = 4 * 3 * 16 * 112 * 112
MOST_LANES = 4


@cache
def _lanes(n_threads: int) -> tuple[int, ThreadPoolExecutor]:
    """How many lanes there are, and their threads. Each has an equal share of torch's."""
    count = max(n for n in range(1, MOST_LANES + 1) if n_threads % n == 0)
    pool, all_begun = ThreadPoolExecutor(count, "lane"), threading.Barrier(count)

    def begin(_: int) -> None:
        torch.get_num_threads()  # a thread takes the default when it first asks, which must not be later
        torch.set_num_threads(n_threads // count)
        all_begun.wait()

    list(pool.map(begin, range(count)))
    torch.set_num_threads(n_threads)  # the lanes have changed the default too
    return count, pool


class InLanes(nn.Module):
    """Gives cores clips of their own, so that activations stay in their caches and none waits for another."""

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
