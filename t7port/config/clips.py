"""The flags that say how videos become batches of clips."""

import re

from t7port.config.flag import CLIPS, HARDWARE, OPTIMISER, START, TEST, flag, flag_group
from t7port.config.legacy import ParityOptions
from t7port.errors import InputError


@flag_group
class ClipOptions(ParityOptions):
    """Which frames make a clip, and which part of each."""

    sample_size: str = flag("112", CLIPS, "side of a clip in pixels, or HxW")
    sample_duration: int = flag(16, CLIPS, "frames in a clip", least=1, most=4096)
    frame_stride: int = flag(1, CLIPS, "take every Nth frame", least=1, most=10**5)
    spread_frames: bool = flag(False, CLIPS, "spread a clip's frames evenly over the whole video or segment")
    roi: str = flag("", CLIPS, "X,Y,W,H in pixels: use only this region of every frame")
    initial_scale: float = flag(1.0, CLIPS, "largest crop, as a fraction of the shorter side", above=0, most=1)
    n_scales: int = flag(5, CLIPS, "number of crop scales", least=1, most=1000)
    scale_step: float = flag(0.84089641525, CLIPS, "each scale is the one before times this", above=0)
    crop: str = flag("c", CLIPS, "c: corners and centre; r: anywhere; whole: no cropping", choices=("c", "r", "whole"))
    no_hflip: bool = flag(False, CLIPS, "never mirror training clips")
    exact_colors: bool = flag(False, CLIPS, "convert training clips to RGB before resizing them, which is slower")
    n_train_views: int = flag(0, CLIPS, "distinct training clips per video (default: unlimited)", least=0, most=10**4)
    n_val_samples: int = flag(3, TEST, "validation clips per video", least=1)
    test_crops: int = flag(1, TEST, "views of each test clip", free=True, choices=(1, 3, 10))
    test_stride: int = flag(0, TEST, "frames between test clips (default: a clip's length)", free=True, least=0)

    @property
    def scales(self) -> list[float]:
        scales = [self.initial_scale]
        while len(scales) < self.n_scales:
            scales.append(scales[-1] * self.scale_step)
        return scales

    @property
    def clip_shape(self) -> tuple[int, int, int]:
        """Frames, height and width."""
        height, _, width = self.sample_size.partition("x")
        return self.sample_duration, int(height), int(width or height)

    @property
    def region(self) -> tuple[int, int, int, int] | None:
        """`roi` as left, top, width and height."""
        if not self.roi:
            return None
        match = re.fullmatch(",".join([" *([0-9]{1,6}) *"] * 4), self.roi)
        left, top, width, height = map(int, match.groups()) if match else (0, 0, 0, 0)
        if width == 0 or height == 0:
            raise InputError(f"--roi must be X,Y,W,H in whole pixels, with W and H above 0, not {self.roi!r}")
        return left, top, width, height

    @property
    def clip_span(self) -> int:
        """How many of a video's frames a clip reaches over."""
        return (self.sample_duration - 1) * self.frame_stride + 1


@flag_group
class LoaderOptions(ClipOptions):
    """How clips are batched, and by how many processes."""

    batch_size: int = flag(40, START, "clips in a batch, over all GPUs", least=1)
    test_batch_size: int = flag(0, TEST, "for validation and test (default: --batch_size)", free=True, least=0)
    max_steps_per_epoch: int = flag(0, OPTIMISER, "end each epoch after this many batches", least=0)
    n_threads: int = flag(4, HARDWARE, "loader processes; 0 loads in the main one", free=True, least=0, most=1024)
    job_timeout: float = flag(
        60.0, HARDWARE, "seconds without progress before a loader is restarted", free=True, above=0
    )
    start_method: str = flag("", HARDWARE, "how loader processes start", free=True, choices=("", "fork", "spawn"))


# What a model must remember in order to be given the clips that it was trained on.
MODEL_INPUT_FLAGS = ("sample_size", "sample_duration", "frame_stride", "spread_frames", "crop", "roi")
