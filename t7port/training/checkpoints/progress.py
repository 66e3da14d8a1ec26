"""The part of a run's state that is not tensors."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from t7port.evaluation.metrics import EpochMetrics
from t7port.models.formats.run_folder import Position
from t7port.torch7.random import Torch7RNG

RNGState = dict[str, Any]


@dataclass
class Plateau:
    best: float = math.inf
    waited: int = 0
    falls: int = 0


@dataclass
class Progress:
    """Where a run is. The generators are as the epoch found them, so that it can be planned again."""

    position: Position
    rng_state: RNGState  # Torch7's main generator, which draws weights, shuffles and dropout masks
    loader_rng_state: RNGState  # the one that draws clips
    first_epoch: int = 1  # from which lr.lua's rates have been carried
    dropout_rng_state: RNGState | None = None  # within an epoch: the main generator after the masks so far
    metrics: EpochMetrics = field(default_factory=EpochMetrics)
    plateau: Plateau = field(default_factory=Plateau)

    @classmethod
    def starting(cls, epoch: int, seed: int) -> "Progress":
        return cls(Position(epoch), Torch7RNG(seed).state(), Torch7RNG(seed + 1).state(), epoch)

    def next_batch(self) -> None:
        self.position = Position(self.position.epoch, self.position.batches + 1)

    def next_epoch(self, rng_state: RNGState, loader_rng_state: RNGState) -> None:
        self.position, self.metrics = Position(self.position.epoch + 1), EpochMetrics()
        self.rng_state, self.loader_rng_state, self.dropout_rng_state = rng_state, loader_rng_state, None

    def to_plain(self) -> dict[str, Any]:
        return {**asdict(self), "position": list(self.position)}

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> "Progress":
        parts = {"metrics": EpochMetrics(**state["metrics"]), "plateau": Plateau(**state["plateau"])}
        return cls(**{**state, **parts, "position": Position(*state["position"])})
