"""Torch7's random numbers: MT19937, and the way each function spends its 32-bit words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def to_unit(words: NDArray[np.uint32]) -> Floats:
    """The uniform numbers in [0, 1) that these words stand for."""
    return np.multiply(words, 2.0**-32, dtype=np.float64)


class Torch7RNG:
    """One generator, as `torch.manualSeed(seed)` leaves it. Each method makes `count` draws."""

    def __init__(self, seed: int = 0) -> None:
        self._generator = np.random.RandomState(seed % 2**32)
        self._spare_normal: list[float] = []

    def words(self, count: int) -> NDArray[np.uint32]:
        return self._generator.randint(0, 2**32, count, dtype=np.uint32)

    def uniform(self, low: float, high: float, count: int) -> Floats:
        # One multiplication gives the same digits as two, since the first would be by a power of two.
        values = np.multiply(self.words(count), 2.0**-32 * (high - low), dtype=np.float64)
        values += low
        return values

    def bernoulli(self, p: float, count: int) -> NDArray[np.bool_]:
        return to_unit(self.words(count)) <= p

    def normal(self, mean: float, deviation: float, count: int) -> Floats:
        # Box-Muller makes two at a time; an unused one waits for the next call.
        pairs = (count - len(self._spare_normal) + 1) // 2
        x, y = to_unit(self.words(2 * pairs)).reshape(pairs, 2).T
        radius, angle = np.sqrt(-2.0 * np.log(1.0 - y)), 2.0 * np.pi * x
        fresh = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
        values = np.concatenate([self._spare_normal, fresh.ravel()])
        self._spare_normal = values[count:].tolist()
        return values[:count] * deviation + mean

    def randperm(self, n: int) -> list[int]:
        """A permutation of 0 .. n-1."""
        order = list(range(n))
        jumps = self.words(max(n - 1, 0)) % np.arange(n, 1, -1)
        for i, jump in enumerate(jumps.tolist()):
            order[i], order[i + jump] = order[i + jump], order[i]
        return order

    def state(self) -> dict[str, Any]:
        """Plain numbers, from which `from_state` makes a generator that continues this one."""
        core = self._generator.get_state(legacy=False)["state"]
        return {"key": core["key"].tolist(), "position": int(core["pos"]), "spare": list(self._spare_normal)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Torch7RNG":
        stream = cls()
        stream._generator.set_state(("MT19937", np.array(state["key"], np.uint32), state["position"], 0, 0.0))
        stream._spare_normal = list(state["spare"])
        return stream
