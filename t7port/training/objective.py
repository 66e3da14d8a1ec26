"""The loss, and the mixing of clips that changes it."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from t7port.config.options import Options
from t7port.config.settings import number_list
from t7port.errors import InputError


class Mix(NamedTuple):
    """Each clip keeps `share` of itself; the rest is from the clip at its place in `partners`."""

    share: float
    partners: Tensor


def mix_clips(inputs: Tensor, options: Options, random: np.random.Generator) -> tuple[Tensor, Mix | None]:
    """Mixup or CutMix; with both, one of them at random for each batch."""
    if not options.mixup and not options.cutmix:
        return inputs, None
    # Neighbours in a shuffled batch are as random a pair as any, and stay together when ranks share it.
    partners = (torch.arange(len(inputs), device=inputs.device) ^ 1).clamp(max=len(inputs) - 1)
    if not options.cutmix or (options.mixup and random.random() < 0.5):
        share = float(random.beta(options.mixup, options.mixup))
        return inputs.lerp(inputs[partners], 1 - share), Mix(share, partners)
    side = math.sqrt(1 - random.beta(options.cutmix, options.cutmix))
    lengths = [round(size * side) for size in inputs.shape[3:]]
    starts = [int(random.integers(size - length + 1)) for size, length in zip(inputs.shape[3:], lengths)]
    rows, columns = (slice(start, start + length) for start, length in zip(starts, lengths))
    mixed = inputs.clone()
    mixed[..., rows, columns] = inputs[..., rows, columns][partners]
    return mixed, Mix(1 - math.prod(lengths) / math.prod(inputs.shape[3:]), partners)


def class_weights(options: Options, labels: list[int], n_labels: int) -> list[float] | None:
    """One for each output. `labels` are those of the training samples."""
    if not options.class_weights:
        return None
    if options.class_weights == "balanced":
        counts = Counter(labels)
        return [len(labels) / len(counts) / counts[c] if c in counts else 0.0 for c in range(options.n_classes)]
    weights = number_list("class_weights", options.class_weights, float)
    if len(weights) not in (n_labels, options.n_classes):
        raise InputError(f"--class_weights has {len(weights)} values for {n_labels} classes")
    return weights + [0.0] * (options.n_classes - len(weights))


class Objective:
    """The negative log-likelihood. A batch's loss is its `total` divided by its `weight`."""

    def __init__(self, weights: list[float] | None, smoothing: float, like: Tensor) -> None:
        self.host_weights, self.smoothing = weights, smoothing
        self.weights = None if weights is None else torch.tensor(weights, dtype=like.dtype, device=like.device)

    def weight(self, targets: list[int]) -> float:
        return len(targets) if self.host_weights is None else sum(self.host_weights[t] for t in targets)

    def total(self, outputs: Tensor, targets: Tensor, mix: Mix | None = None) -> Tensor:
        loss = functional.nll_loss(outputs, targets, self.weights, reduction="sum")
        if mix is not None:
            other = functional.nll_loss(outputs, targets[mix.partners], self.weights, reduction="sum")
            loss = mix.share * loss + (1 - mix.share) * other
        if self.smoothing:
            spread = -(outputs if self.weights is None else outputs * self.weights).mean(1).sum()
            loss = (1 - self.smoothing) * loss + self.smoothing * spread
        return loss


def ranks_of(outputs: Tensor, targets: Tensor) -> Tensor:
    """The place, from 0, of each target among its outputs in float32. A tie goes to the lower class."""
    scores, targets = outputs.detach().float(), targets[:, None]
    own = scores.gather(1, targets)
    lower = torch.arange(scores.shape[1], device=scores.device) < targets
    behind = (scores < own) | ((scores == own) & ~lower)  # so that NaN is never right
    return (~behind).sum(1)
