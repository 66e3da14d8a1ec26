"""Counting right answers, and summing over an epoch's batches."""

from dataclasses import dataclass

import torch
from torch import Tensor


def count_correct(outputs: Tensor, targets: Tensor) -> Tensor:
    """How many targets are the best class, and among the best five. Ties in float32 go to the lower class."""
    scores, targets = outputs.detach().float(), targets[:, None]
    own = scores.gather(1, targets)
    is_lower_class = torch.arange(scores.shape[1], device=scores.device) < targets
    beaten = (scores < own) | ((scores == own) & ~is_lower_class)  # put this way round, NaN is never right
    place = (~beaten).sum(1)
    return torch.stack([(place < 1).sum(), (place < 5).sum()])


@dataclass
class EpochMetrics:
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
