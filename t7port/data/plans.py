"""Plans of clips. The parent draws them all, so results cannot depend on the workers."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple, TypeVar

from t7port.config.clips import ClipOptions, LoaderOptions
from t7port.data.samples import Sample
from t7port.torch7.random import Torch7RNG
from t7port.video.crops import PLACES, Crop, views
from t7port.video.source import VideoInfo

T = TypeVar("T")
WHOLE_JITTER = 0.25  # `--crop whole` shrinks the picture by this part of what a crop would cut off


class ClipPlan(NamedTuple):
    video: VideoInfo
    frames: Sequence[int]  # positions from 0, which repeat in a loop; with none the clip is black
    crop: Crop
    label: int

    @property
    def key(self) -> Hashable:
        """Plans with the same key give the same pixels."""
        return self.video.path, tuple(self.frames), self.crop


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


class EpochPlan:
    """The training batches of one epoch. Making it spends the epoch's draws from both streams."""

    def __init__(self, samples: list[Sample], options: LoaderOptions, main: Torch7RNG, loader: Torch7RNG) -> None:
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


def training_clip(sample: Sample, words: list[int], options: ClipOptions) -> ClipPlan:
    """A random clip, from the loader stream's next words."""
    sample = sample.drawn(words[0])
    if options.n_train_views:
        return training_view(sample, words[0] % options.n_train_views, options)
    return _drawn_clip(sample, words, options)


def training_view(sample: Sample, view: int, options: ClipOptions) -> ClipPlan:
    """One of the `--n_train_views` fixed clips: the middle validation clip, its mirror, then other crops and times."""
    mirror = view % 2 == 1 and not options.no_hflip
    centred = list(validation_clips([sample], options)) if view == 0 or (view == 1 and mirror) else []
    plan = centred[len(centred) // 2] if centred else _drawn_clip(sample, _words_of_view(view), options)
    return plan._replace(crop=plan.crop._replace(mirror=mirror))


@cache
def _words_of_view(view: int) -> list[int]:
    return Torch7RNG(view).words(5).tolist()


def _drawn_clip(sample: Sample, words: list[int], options: ClipOptions) -> ClipPlan:
    """The words decide, in the Lua's order: start, scale, place, mirror."""
    numbers: Sequence[int]
    if options.spread_frames:
        length = sample.last - sample.first + 1
        numbers = [sample.first + offset for offset in _spread(length, options.sample_duration, words[0] / 2**32)]
    else:
        low, high = sorted((sample.first, sample.last - options.clip_span + 1))
        start = math.ceil(words[0] / 2**32 * (high - low) + low)
        numbers = range(start, start + options.clip_span, options.frame_stride)
    if not options.rules.clips_leave_segments:
        numbers = _between(numbers, sample.first, sample.last) or [sample.first]  # a stride can step over all of it
    scale = options.scales[words[1] % options.n_scales]
    if options.crop == "whole":
        scale = 1 - (1 - scale) * WHOLE_JITTER
    place = PLACES[words[2] % 5] if options.crop == "c" else (words[2] / 2**32, words[3] / 2**32)
    mirror = not options.no_hflip and words[-1] % 2 == 1
    crop = _centre(options)._replace(scale=scale, place=place, mirror=mirror, quick=not options.exact_colors)
    return ClipPlan(sample.video, _existing(sample.video, numbers, options), crop, sample.label)


def _spread(length: int, count: int, phase: float = 0.5) -> list[int]:
    """Cut `length` frames into `count` equal stretches, and take the frame that is `phase` of the way through each."""
    return [min(math.floor((i + phase) * length / count), length - 1) for i in range(count)]


def _centre(options: ClipOptions) -> Crop:
    return Crop(whole=options.crop == "whole", region=options.region)


class Windows(NamedTuple):
    """Where in time the clips that are not drawn at random lie. `--test_video` and `predict` both go by this."""

    offsets: Sequence[int]  # of a clip's frames, from the start of its window
    span: int  # frames that must exist for a whole clip
    length: int  # frames that a clip stands for
    step: int  # from the start of one window to the next

    @classmethod
    def of(cls, options: ClipOptions, length: int = 0, step: int = 0) -> "Windows":
        """With `length`, a clip's frames are spread over that many. Without `step`, windows lie end to end."""
        if length:
            return cls(_spread(length, options.sample_duration), length, length, step or length)
        length = options.sample_duration * options.frame_stride
        return cls(range(0, length, options.frame_stride), options.clip_span, length, step or length)

    def frames(self, start: int, last: int) -> Sequence[int]:
        """Those of the window at `start`, in a video that ends with the frame `last`."""
        return [start + offset for offset in self.offsets if start + offset <= last] or [start]


def validation_clips(samples: Iterable[Sample], options: ClipOptions) -> Iterator[ClipPlan]:
    for sample in samples:
        spacing = math.ceil((sample.last - sample.first + 1) / options.n_val_samples)
        step = max(options.sample_duration * options.frame_stride, spacing)
        yield from _fixed_clips(sample, step, [_centre(options)], options)


def scoring_step(options: ClipOptions) -> int:
    return options.test_stride or options.sample_duration * options.frame_stride


def scoring_crops(options: ClipOptions) -> list[Crop]:
    return views(options.test_crops, _centre(options))


def scoring_clips(sample: Sample, options: ClipOptions) -> Iterator[ClipPlan]:
    """The test's clips of one video. The views of a clip follow one another."""
    return _fixed_clips(sample, scoring_step(options), scoring_crops(options), options)


def _fixed_clips(sample: Sample, step: int, crops: list[Crop], options: ClipOptions) -> Iterator[ClipPlan]:
    starts: Sequence[int]
    if options.spread_frames:
        windows, starts = Windows.of(options, max(sample.last - sample.first + 1, 1)), [sample.first]
    else:
        windows = Windows.of(options, step=step)
        starts = options.rules.clip_starts(sample.first, sample.last, windows.span, windows.step)
    for start in starts:
        frames = _existing(sample.video, windows.frames(start, sample.last), options)
        for crop in crops:
            yield ClipPlan(sample.video, frames, crop, sample.label)


def _between(numbers: Sequence[int], first: int, last: int) -> Sequence[int]:
    return numbers[bisect_left(numbers, first) : bisect_left(numbers, last + 1)]


def _existing(video: VideoInfo, numbers: Sequence[int], options: ClipOptions) -> Sequence[int]:
    """The positions, from 0, of those of these frames that exist."""
    if options.rules.believes_frame_numbers:
        present = video.frame_numbers
        places = ((bisect_left(present, number), number) for number in numbers)
        return [place for place, number in places if place < len(present) and present[place] == number]
    return [number - 1 for number in _between(numbers, 1, video.n_frames)] or [0]
