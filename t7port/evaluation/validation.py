"""Validation: the loss and clip accuracy on the same clips in every epoch."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from t7port import console
from t7port.analysis.scores import has_top5
from t7port.config.legacy import ratio
from t7port.console import is_nth, say
from t7port.data.annotations.entries import VALIDATION
from t7port.data.dataset import Dataset
from t7port.data.plans import validation_clips
from t7port.evaluation.batches import Feed, RankBatch
from t7port.evaluation.metrics import EpochMetrics, count_correct
from t7port.models.model import Model
from t7port.video import pictures
from t7port.video.crops import to_pictures

PREVIEW_CLIPS = 12


class Validated(NamedTuple):
    model: Model
    loss: float
    top1: float
    top5: float  # NaN for five classes or fewer


class Preview:
    """A few validation clips with their labels: mistakes first, then right answers from all over the set."""

    def __init__(self, labels: list[str], n_clips: int) -> None:
        self.labels, self.n_clips = labels, n_clips
        self.mistakes: dict[tuple[str, int], Any] = {}  # one for each video and class
        self.right: list[Any] = []

    def add(self, number: int, video: str, clip: Callable[[], Any], truth: int, guess: int) -> None:
        def captioned(colour: pictures.Colour) -> tuple[pictures.Pictures, str, pictures.Colour]:
            predicted = self.labels[guess] if guess < len(self.labels) else guess
            return to_pictures(clip()), f"true: {self.labels[truth]}   predicted: {predicted}", colour

        if guess != truth:
            if len(self.mistakes) < PREVIEW_CLIPS and (video, truth) not in self.mistakes:
                self.mistakes[video, truth] = captioned(pictures.RED)
        elif number >= len(self.right) * self.n_clips / PREVIEW_CLIPS:
            self.right.append(captioned(pictures.GREEN))

    def clips(self) -> list[Any]:
        return [*self.mistakes.values(), *self.right][:PREVIEW_CLIPS]

    def write(self, folder: Path, name: str) -> None:
        if clips := self.clips():
            pictures.write_sheet(folder / "previews" / f"{name}.png", clips)
            pictures.write_moving_sheet(folder / "previews" / f"{name}.mp4", clips)


class Validation:
    def __init__(self, dataset: Dataset, feed: Feed, print_every: int, previews: bool) -> None:
        self.feed, self.labels, self.print_every = feed, dataset.labels, print_every
        self.previews = previews and feed.ranks.first
        self.plans = list(validation_clips(dataset.samples(VALIDATION), feed.options))
        self.n_batches = math.ceil(len(self.plans) / feed.evaluation_batch_size)
        self.preview = Preview(self.labels, len(self.plans))
        self._networks: list[nn.Module] = []

    def queue(self, epoch: int, models: Callable[[], list[Model]], done: Callable[[list[Validated]], None]) -> None:
        """After whatever is queued, validate what `models` then gives, and pass the results to `done`."""
        self.feed.queue.then(lambda: self._begin(epoch, models()))
        self.feed.add_evaluation(self.plans, VALIDATION, self._networks, partial(self._validate_batch, epoch))
        self.feed.queue.then(lambda: done(self._end(epoch)))

    def _begin(self, epoch: int, models: list[Model]) -> None:
        say(f"==> validation epoch # {epoch}")
        self._started = time.perf_counter()
        self._metrics = [(model, EpochMetrics()) for model in models]
        self._networks.extend(self.feed.hardware.scorer(model) for model in models)
        self.preview = Preview(self.labels, len(self.plans))
        self._bar = console.progress("validation", self.n_batches, "batch")

    def _validate_batch(self, epoch: int, numbers: list[int], outputs: list[Tensor], batch: RankBatch) -> None:
        targets = torch.tensor(batch.labels)
        for (model, metrics), scores in zip(self._metrics, outputs):
            loss = float(nn.functional.nll_loss(scores.double(), targets)) + 0.0  # never -0
            top1, top5 = count_correct(scores, targets).tolist()
            metrics.add(len(targets), loss, top1, top5)
            if not model.is_ema and is_nth(metrics.batches, self.print_every):
                where = f"[{epoch}][{metrics.batches}/{self.n_batches}]"
                say(f"Epoch: Validation {where} \t Loss {loss:.4f} \t Acc {top1 / len(targets):.3f}")
        if self.previews:
            for number, inputs, scores in zip(numbers, batch.inputs, outputs[0]):  # the first rank's clips come first
                plan = self.plans[number]
                clip = partial(self.feed.clip_of, plan, inputs)
                self.preview.add(number, plan.video.path, clip, plan.label, int(scores.argmax()))
        self._bar.update()

    def _end(self, epoch: int) -> list[Validated]:
        self._bar.close()
        results, seconds = [], time.perf_counter() - self._started
        for model, metrics in self._metrics:
            loss = self.feed.options.rules.validation_loss(metrics.losses, metrics.batches, metrics.clips)
            top1 = ratio(metrics.top1, metrics.clips)
            top5 = ratio(metrics.top5, metrics.clips) if has_top5(len(self.labels)) else math.nan
            results.append(Validated(model, loss, top1, top5))
            title = "VALIDATION SUMMARY, EMA" if model.is_ema else "VALIDATION SUMMARY"
            say(f"Epoch: [{epoch}][{title}] Total Time(s): {seconds:.2f} \t Loss: {loss:.2f} \t Acc: {top1:.3f}\n")
        self._networks.clear()
        self._metrics = []
        return results
