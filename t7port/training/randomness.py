"""The random numbers of a training step.

They are seeded anew for each batch, from the run's seed and position, so a resumed run needs no state to
repeat them. Only Torch7's dropout has a generator that runs on from batch to batch, as the Lua's did.
"""

import math
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from t7port.models.formats.run_folder import Position
from t7port.models.layers import Dropout
from t7port.runtime.ranks import Ranks
from t7port.torch7.random import Torch7RNG


class BatchRandom:
    def __init__(self, seeds: list[int], counts: list[int], rank: int) -> None:
        self.shared = np.random.default_rng(seeds)  # gives the same numbers on every rank
        self._seeds, self._counts, self._rank = seeds, counts, rank

    def own_rows(self, whole_batch: Any) -> Any:
        start = sum(self._counts[: self._rank])
        return whole_batch[start : start + self._counts[self._rank]]

    def for_each_clip(self, count: int) -> np.ndarray:
        """Uniform numbers for this rank's clips. A clip gets the same ones however many ranks there are."""
        return self.own_rows(np.random.default_rng([*self._seeds, 1]).random((sum(self._counts), count)))


class Randomness:
    def __init__(self, seed: int, ranks: Ranks) -> None:
        self.seed, self.ranks = seed % 2**32, ranks
        self.dropout_rng = Torch7RNG()

    def for_batch(self, position: Position, counts: list[int], torch7_dropouts: list[Dropout]) -> BatchRandom:
        """`counts` are the numbers of clips on each rank."""
        seeds = [self.seed, *position]
        batch_random = BatchRandom(seeds, counts, self.ranks.rank)
        self._seed_global_generators(int(np.random.default_rng([*seeds, 2, self.ranks.rank]).integers(2**32)))

        def draw_mask(shape: torch.Size, probability: float) -> Tensor:
            # Every rank draws the whole batch's mask, so that their generators stay together.
            masks = self.dropout_rng.bernoulli(probability, sum(counts) * math.prod(shape[1:]))
            return batch_random.own_rows(torch.from_numpy(masks).view(sum(counts), *shape[1:]))

        for layer in torch7_dropouts:
            layer.draw_mask = draw_mask
        return batch_random

    def _seed_global_generators(self, seed: int) -> None:
        """For torch's dropout, and whatever the user's model or transform draws."""
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
