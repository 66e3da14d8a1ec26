"""The flags that say how videos become batches of clips."""

from dataclasses import dataclass

from t7port.config.flag import CLIPS, HARDWARE, OPTIMISER, START, TEST, flag
from t7port.config.legacy import ParityOptions


@dataclass(frozen=True)
class ClipOptions(ParityOptions):
    sample_size: str = flag("112", CLIPS, "side of a clip in pixels, or HxW")
    sample_duration: int = flag(16, CLIPS, "frames in a clip", least=1, most=4096)
    frame_stride: int = flag(1, CLIPS, "take every Nth frame", least=1, most=10**5)
    initial_scale: float = flag(1.0, CLIPS, "largest crop, as a fraction of the shorter side", above=0, most=1)
    n_scales: int = flag(5, CLIPS, "number of crop scales", least=1, most=1000)
    scale_step: float = flag(0.84089641525, CLIPS, "each scale is the one before times this", above=0)
    crop: str = flag("c", CLIPS, "c: corners and centre; r: anywhere", choices=("c", "r"))
    no_hflip: bool = flag(False, CLIPS, "never mirror training clips")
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
    def clip_span(self) -> int:
        """How many of a video's frames a clip reaches over."""
        return (self.sample_duration - 1) * self.frame_stride + 1


@dataclass(frozen=True)
class LoaderOptions(ClipOptions):
    batch_size: int = flag(40, START, "clips in a batch, over all GPUs", least=1)
    test_batch_size: int = flag(0, TEST, "for validation and test (default: --batch_size)", free=True, least=0)
    max_steps_per_epoch: int = flag(0, OPTIMISER, "end each epoch after this many batches", least=0)
    n_threads: int = flag(4, HARDWARE, "loader processes; 0 loads in the main one", free=True, least=0, most=1024)
    job_timeout: float = flag(
        60.0, HARDWARE, "seconds without progress before a loader is restarted", free=True, above=0
    )
    start_method: str = flag("", HARDWARE, "how loader processes start", free=True, choices=("", "fork", "spawn"))


# What a model must remember in order to be given the clips that it was trained on.
MODEL_INPUT_FLAGS = ("sample_size", "sample_duration", "frame_stride")
