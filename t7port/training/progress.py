"""The part of a run's state that is not tensors."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from t7port.torch7.random import Torch7RNG
from t7port.training.result_folder import Position


@dataclass
class Tally:
    """Sums over the batches of one phase of an epoch."""

    batches: int = 0
    clips: int = 0
    batch_losses: float = 0.0
    clip_losses: float = 0.0
    top1: int = 0
    top5: int = 0
    updates: int = 0
    gradient_norms: float = 0.0
    waiting: float = 0.0  # seconds
    stepping: float = 0.0

    def add(self, clips: int, loss: float, top1: int, top5: int) -> None:
        self.batches += 1
        self.clips += clips
        self.batch_losses += loss
        self.clip_losses += loss * clips
        self.top1 += top1
        self.top5 += top5

    @property
    def losses(self) -> tuple[float, float]:
        return self.batch_losses, self.clip_losses


@dataclass
class Plateau:
    best: float = math.inf
    waited: int = 0
    falls: int = 0


@dataclass
class Progress:
    """Where a run is. The streams are as the epoch found them, so that it can be planned again."""

    position: Position
    main: dict[str, Any]
    loader: dict[str, Any]
    first_epoch: int = 1  # from which lr.lua's rates have been carried
    main_now: dict[str, Any] | None = None  # within an epoch: after the dropout masks so far
    tally: Tally = field(default_factory=Tally)
    plateau: Plateau = field(default_factory=Plateau)

    @classmethod
    def starting(cls, epoch: int, main: Torch7RNG, seed: int) -> "Progress":
        return cls(Position(epoch), main.state(), Torch7RNG(seed + 1).state(), epoch)

    def to_state(self) -> dict[str, Any]:
        return {**asdict(self), "position": list(self.position)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Progress":
        parts = {"tally": Tally(**state["tally"]), "plateau": Plateau(**state["plateau"])}
        return cls(**{**state, **parts, "position": Position(*state["position"])})
