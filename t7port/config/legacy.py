"""Everything that `--legacy` changes. It repeats the Lua's miscounts; the default corrects them."""

import math
from dataclasses import dataclass

from t7port.config.flag import RUN, flag, flag_group


def ratio(total: float, count: float) -> float:
    return total / count if count else math.nan


@dataclass(frozen=True)
class Rules:
    legacy: bool

    def n_batches(self, n_samples: int, batch_size: int) -> int:
        if self.legacy:
            return max(n_samples - 1, 0) // batch_size
        return max(n_samples // batch_size, 1)

    def epoch_size(self, n_samples: int, batch_size: int) -> int:
        """The number of batches that the console shows and by which `iter` advances."""
        return n_samples // batch_size if self.legacy else self.n_batches(n_samples, batch_size)

    def training_means(
        self, losses: tuple[float, float], correct: int, clips: int, n_samples: int, epoch_size: int
    ) -> tuple[float, float]:
        """An epoch's loss and accuracy. `losses` are summed over batches, and over clips."""
        if self.legacy:
            return ratio(losses[0], epoch_size), ratio(correct, n_samples)
        return ratio(losses[1], clips), ratio(correct, clips)

    def validation_loss(self, losses: tuple[float, float], batches: int, clips: int) -> float:
        return ratio(losses[0], batches) if self.legacy else ratio(losses[1], clips)

    def clip_starts(self, first: int, last: int, span: int, step: int) -> range:
        """Where the validation or test clips of frames `first` .. `last` begin."""
        if self.legacy:
            return range(first, last - span + 1, step)
        return range(first, max(last - span + 1, first) + 1, step)

    @property
    def clips_leave_segments(self) -> bool:
        """Whether a training clip of a short segment takes the frames around it, instead of looping."""
        return self.legacy

    @property
    def allows_tf32(self) -> bool:
        """The Lua's float32 on a GPU had all its digits."""
        return not self.legacy

    def n_classes(self, n_labels: int) -> int:
        return 200 if self.legacy else n_labels

    def kinetics_result_key(self, name: str, key: str) -> str:
        # Lua counts bytes.
        return name.encode(errors="replace")[:-14].decode(errors="replace") if self.legacy else key

    @property
    def believes_frame_numbers(self) -> bool:
        """Whether `n_frames` files and segments hold even where no such frames exist."""
        return self.legacy


@flag_group
class ParityOptions:
    """How closely a run follows the Lua."""

    legacy: bool = flag(False, RUN, "repeat the Lua's miscounts too")
    precision: str = flag("fp32", RUN, "fp64 matches the Lua on a CPU", choices=("fp32", "fp64"))
    manual_seed: int = flag(0, RUN, "seeds weights, order and crops")

    @property
    def rules(self) -> Rules:
        return Rules(self.legacy)
