"""Batches of clips for a training loop of one's own."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from t7port.config.settings import make_options
from t7port.console import notify
from t7port.data.annotations.entries import SUBSET_WORDS, TRAINING, VALIDATION
from t7port.data.batches import Batch, batch_job, start_loaders
from t7port.data.dataset import load_dataset
from t7port.data.failures import Failures
from t7port.data.plans import ClipPlan, EpochPlan, batched, scoring_clips, validation_clips
from t7port.errors import InputError
from t7port.files import PathLike
from t7port.torch7.random import Torch7RNG

if TYPE_CHECKING:
    from torch import Tensor


class ClipLoader:
    """Each iteration is one epoch of `(inputs, targets)`: B x 3 x T x H x W, and classes from 0.

    `subset` is training (random clips), validation or testing (fixed clips); `flags` are the trainer's.
    """

    def __init__(
        self,
        video_path: PathLike,
        annotation_path: PathLike | Sequence[PathLike] | None = None,
        subset: str = TRAINING,
        **flags: Any,
    ) -> None:
        if subset not in SUBSET_WORDS:
            raise InputError(f"subset must be training, validation or testing, not {subset!r}")
        self.subset = SUBSET_WORDS[subset]
        self.options = options = make_options(video_path=video_path, annotation_path=annotation_path, **flags)
        self._queue = start_loaders(options)
        try:
            self.dataset = load_dataset(options, [self.subset], self._queue)
            self.dataset.require(self.subset)
        except BaseException:
            self.close()
            raise
        if self.dataset.left_out:
            notify(self.dataset.summary())
        for note in self.dataset.notes:
            notify(note)
        self.labels = self.dataset.labels
        self._samples = self.dataset.samples(self.subset)
        self._streams = Torch7RNG(options.manual_seed), Torch7RNG(options.manual_seed + 1)
        self._failures = Failures(self.dataset, None)

    def __len__(self) -> int:
        if self.subset == TRAINING:
            return EpochPlan(self._samples, self.options, Torch7RNG(), Torch7RNG()).n_batches
        return sum(1 for _ in self._plans())

    def _plans(self) -> Iterator[list[ClipPlan]]:
        options = self.options
        if self.subset == TRAINING:
            epoch = EpochPlan(self._samples, options, *self._streams)
            return map(epoch.batch, range(epoch.n_batches))
        if self.subset == VALIDATION:
            clips = validation_clips(self._samples, options)
        else:
            clips = (c for video in self.dataset.videos[self.subset] for c in scoring_clips(video.scored, options))
        return batched(clips, options.test_batch_size or options.batch_size)

    def __iter__(self) -> Iterator[tuple["Tensor", "Tensor"]]:
        import torch  # after the workers have started, so that they stay small

        ready: deque[Batch] = deque()
        plans = self._plans()
        while True:
            if (batch_plans := next(plans, None)) is not None:
                self._queue.addjob(batch_job(batch_plans, self.options), ready.append)
            elif not self._queue.dojob() and not ready:
                return
            while ready:
                batch = ready.popleft()
                self._failures.add(batch.failures, self.subset)
                if batch.kept:
                    yield torch.from_numpy(batch.inputs), torch.from_numpy(batch.targets)

    def close(self) -> None:
        self._queue.close()

    def __enter__(self) -> "ClipLoader":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
