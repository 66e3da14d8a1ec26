"""Plans of clips. The parent draws them all, so results cannot depend on the workers."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from t7port.config.options import Options
from t7port.data.dataset import Sample
from t7port.torch7.random import Torch7RNG
from t7port.video.crops import PLACES, Crop, views
from t7port.video.source import VideoInfo

T = TypeVar("T")


class ClipPlan(NamedTuple):
    video: VideoInfo
    frames: Sequence[int]  # positions from 0, which repeat in a loop; with none the clip is black
    crop: Crop
    label: int


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


class EpochPlan:
    """The training batches of one epoch. Making it spends the epoch's draws from both streams."""

    def __init__(self, samples: list[Sample], options: Options, main: Torch7RNG, loader: Torch7RNG) -> None:
        self.samples, self.options = samples, options
        limit = options.max_steps_per_epoch or len(samples)
        self.n_batches = min(options.rules.n_batches(len(samples), options.batch_size), limit)
        self.size = min(options.rules.epoch_size(len(samples), options.batch_size), limit)
        self.order = main.randperm(len(samples))[: self.n_batches * options.batch_size]
        # With fewer steps than the data allows, the Lua's divisor n would not mean anything.
        self.n_samples = len(self.order) if limit * options.batch_size < len(samples) else len(samples)
        draws = (3 if options.crop == "c" else 4) + (not options.no_hflip)
        self.words = loader.words(len(self.order) * draws).reshape(-1, draws)

    def batch(self, index: int) -> list[ClipPlan]:
        rows = slice(index * self.options.batch_size, (index + 1) * self.options.batch_size)
        drawn = zip(self.order[rows], self.words[rows].tolist())
        return [training_clip(self.samples[i], words, self.options) for i, words in drawn]


def training_clip(sample: Sample, words: list[int], options: Options) -> ClipPlan:
    """A random clip, from the loader stream's next words: start, scale, place, mirror."""
    low, high = sorted((sample.first, sample.last - options.clip_span + 1))
    start = math.ceil(words[0] / 2**32 * (high - low) + low)
    scale = options.scales[words[1] % options.n_scales]
    place = PLACES[words[2] % 5] if options.crop == "c" else (words[2] / 2**32, words[3] / 2**32)
    mirror = not options.no_hflip and words[-1] % 2 == 1
    frames = _existing(sample.video, start, start + options.clip_span - 1, options)
    return ClipPlan(sample.video, frames, Crop(scale, place, mirror), sample.label)


def validation_clips(samples: Iterable[Sample], options: Options) -> Iterator[ClipPlan]:
    for sample in samples:
        spread = math.ceil((sample.last - sample.first + 1) / options.n_val_samples)
        step = max(options.sample_duration * options.frame_stride, spread)
        yield from _fixed_clips(sample, step, [Crop()], options)


def scoring_step(options: Options) -> int:
    return options.test_stride or options.sample_duration * options.frame_stride


def scoring_clips(sample: Sample, options: Options) -> Iterator[ClipPlan]:
    """The test's clips of one video. The views of a clip follow one another."""
    return _fixed_clips(sample, scoring_step(options), views(options.test_crops), options)


def _fixed_clips(sample: Sample, step: int, crops: list[Crop], options: Options) -> Iterator[ClipPlan]:
    for start in options.rules.clip_starts(sample.first, sample.last, options.clip_span, step):
        frames = _existing(sample.video, start, min(start + options.clip_span - 1, sample.last), options)
        for crop in crops:
            yield ClipPlan(sample.video, frames, crop, sample.label)


def _existing(video: VideoInfo, start: int, end: int, options: Options) -> Sequence[int]:
    """The positions of those of the frames `start`, `start` + stride, ... `end` that exist."""
    window = range(start, end + 1, options.frame_stride)
    if options.rules.believes_frame_numbers:
        numbers = video.frame_numbers
        places = ((bisect_left(numbers, number), number) for number in window)
        return [place for place, number in places if place < len(numbers) and numbers[place] == number]
    inside = window[bisect_left(window, 1) : bisect_left(window, video.n_frames + 1)]
    # A stride can step right over a short video.
    return range(inside.start - 1, inside.stop - 1, inside.step) or range(1)
