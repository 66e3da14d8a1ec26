"""From clips' log-probabilities to a video's ranking, the same for `--test_video` and `predict`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def ranked(scores: NDArray[np.float32], count: int) -> list[int]:
    """The best classes. A tie goes to the lower one."""
    return np.argsort(-scores, kind="stable")[:count].tolist()


class MeanScores:
    """Averages as the Lua does: float32 values, summed in float64."""

    def __init__(self) -> None:
        self.total: Any = 0.0
        self.count = 0

    def add(self, scores: NDArray[Any]) -> None:
        self.total = self.total + scores.astype(np.float32).astype(np.float64)
        self.count += 1

    def value(self) -> NDArray[np.float32]:
        return (self.total / self.count).astype(np.float32)
