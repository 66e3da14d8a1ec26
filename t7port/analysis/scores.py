"""From clips' log-probabilities to a video's ranking, the same for `--test_video`, `predict` and the report."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def ranked(scores: NDArray[np.float32], count: int) -> list[int]:
    """The best classes. A tie goes to the lower one."""
    return np.argsort(-scores, kind="stable")[:count].tolist()


def probabilities(scores: ArrayLike) -> NDArray[np.float64]:
    """A video's probability for each class. A mean of log-probabilities is not normalised, so this does it."""
    values = np.asarray(scores, np.float64)
    with np.errstate(invalid="ignore"):  # a diverged model's scores are NaN
        return np.exp(values - np.logaddexp.reduce(values, axis=-1, keepdims=True))


def has_top5(n_classes: int) -> bool:
    """With five classes or fewer, top-5 accuracy cannot fail, and is not given."""
    return n_classes > 5


def confidence_interval(accuracy: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for an accuracy that was measured on `count` videos."""
    z = NormalDist().inv_cdf(0.975)
    middle = accuracy + z**2 / (2 * count)
    reach = z * math.sqrt(accuracy * (1 - accuracy) / count + z**2 / (4 * count**2))
    scale = 1 + z**2 / count
    return max((middle - reach) / scale, 0.0), min((middle + reach) / scale, 1.0)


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
