"""What is done to a training batch on the device: colour jitter, the user's transform, then mixup or CutMix."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from t7port.config.code import load_code
from t7port.config.training import RegularisationOptions
from t7port.errors import InputError
from t7port.training.randomness import BatchRandom
from t7port.video.crops import MEAN

LUMA = np.array([0.299, 0.587, 0.114])  # how much each colour adds to a pixel's grey


class Mix(NamedTuple):
    """Each clip keeps `share` of itself; the rest is from the clip at its place in `partners`."""

    share: float
    partners: Tensor


class Augmentation:
    def __init__(self, options: RegularisationOptions) -> None:
        self.options = options
        self.transform = None if options.own_transform is None else load_code(options.own_transform, "transform")

    def __call__(self, inputs: Tensor, random: BatchRandom) -> tuple[Tensor, Mix | None]:
        if strength := self.options.color_jitter:
            inputs = jitter_colours(inputs, 1 + strength * (2 * random.for_each_clip(3) - 1))
        if self.transform is not None and len(inputs):
            count, inputs = len(inputs), self.transform(inputs)
            if not isinstance(inputs, Tensor) or len(inputs) != count:
                raise InputError(
                    f"--transform {self.options.transform} must return a tensor of the {count} clips it got"
                )
        return mix_clips(inputs, self.options.mixup, self.options.cutmix, random.shared)


def jitter_colours(clips: Tensor, factors: np.ndarray) -> Tensor:
    """`factors` has each clip's brightness, contrast and saturation. They hold for all its frames."""
    brightness, contrast, saturation = clips.new_tensor(factors).view(-1, 3, 1, 1, 1, 1).unbind(1)
    mean, luma = clips.new_tensor(MEAN).view(3, 1, 1, 1), clips.new_tensor(LUMA).view(3, 1, 1, 1)
    pixels = (clips + mean) * brightness
    grey = (pixels * luma).sum(1, keepdim=True)
    pixels = grey.lerp(pixels, saturation)
    pixels = grey.mean((2, 3, 4), keepdim=True).lerp(pixels, contrast)
    return pixels.clamp_(0, 255).sub_(mean)


def mix_clips(inputs: Tensor, mixup: float, cutmix: float, random: np.random.Generator) -> tuple[Tensor, Mix | None]:
    """Mixup or CutMix; with both, one of them at random for each batch."""
    if not mixup and not cutmix:
        return inputs, None
    # Neighbours in a shuffled batch are as random a pair as any, and stay together when ranks share it.
    partners = (torch.arange(len(inputs), device=inputs.device) ^ 1).clamp(max=len(inputs) - 1)
    if not cutmix or (mixup and random.random() < 0.5):
        share = float(random.beta(mixup, mixup))
        return inputs.lerp(inputs[partners], 1 - share), Mix(share, partners)
    side = math.sqrt(1 - random.beta(cutmix, cutmix))
    lengths = [round(size * side) for size in inputs.shape[3:]]
    starts = [int(random.integers(size - length + 1)) for size, length in zip(inputs.shape[3:], lengths)]
    rows, columns = (slice(start, start + length) for start, length in zip(starts, lengths))
    mixed = inputs.clone()
    mixed[..., rows, columns] = inputs[..., rows, columns][partners]
    return mixed, Mix(1 - math.prod(lengths) / math.prod(inputs.shape[3:]), partners)
