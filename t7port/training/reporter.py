"""The console lines and logs of training: the Lua's three logs, and the metrics."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from t7port import console
from t7port.analysis.scores import has_top5
from t7port.config.legacy import Rules, ratio
from t7port.console import is_nth, say
from t7port.data.plans import EpochPlan
from t7port.errors import Diverged
from t7port.evaluation.batches import RankBatch
from t7port.evaluation.metrics import EpochMetrics
from t7port.evaluation.validation import Validated
from t7port.models.formats.run_folder import Position
from t7port.runtime.hardware import Hardware
from t7port.runtime.transfer import AsyncNumbers
from t7port.torch7.logger import Logger
from t7port.training.advice import Advice
from t7port.training.checkpoints.folder import ResultFolder
from t7port.training.profiling import Profile

METRICS = ("top1", "top5", "grad_norm", "data_wait", "step_time", "clips_per_second", "peak_memory_mb")
VALIDATION_METRICS = ("val_top1", "val_top5", "val_ema_loss", "val_ema_top1", "val_ema_top5")
COLUMNS = {
    "train": ("epoch", "loss", "acc", "lr"),
    "val": ("epoch", "loss", "acc", "lr"),
    "train_batch": ("epoch", "batch", "iter", "loss", "acc", "lr"),
    "metrics": ("epoch", *METRICS, *VALIDATION_METRICS),
    "metrics_batch": ("epoch", "batch", "iter", *METRICS),
}


class Logs:
    """A run's log files, and their copy for TensorBoard."""

    def __init__(self, folder: ResultFolder, validates: bool, tensorboard: bool) -> None:
        names = [name for name in COLUMNS if folder.writes and (validates or name != "val")]
        self._loggers = {name: Logger(folder.path / f"{name}.log", COLUMNS[name]) for name in names}
        self._board: Any = None
        if tensorboard and folder.writes:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(folder.path / "tensorboard")

    def add(self, name: str, row: dict[str, float]) -> None:
        if name in self._loggers:
            self._loggers[name].add(row)
        if self._board is not None:
            for column, value in row.items():
                if column not in ("epoch", "batch", "iter") and not math.isnan(value):
                    self._board.add_scalar(f"{name}/{column}", value, row.get("iter", row["epoch"]))

    def sync(self) -> None:
        for logger in self._loggers.values():
            logger.sync()

    def close(self) -> None:
        if self._board is not None:
            self._board.close()


def log_evaluation(folder: ResultFolder, result: Validated, learning_rate: float) -> None:
    """The row of `--no_train`. It stays out of the `val.log` of a run that was trained in the same folder."""
    if folder.writes:
        logger = Logger(folder.path / ("val_eval.log" if folder.holds_run() else "val.log"), COLUMNS["val"])
        logger.add([result.model.epoch or 0, result.loss, result.top1, learning_rate])


class Step(NamedTuple):
    position: Position  # after the batch
    clips: int
    learning_rate: float
    waited: float  # seconds
    took: float
    numbers: AsyncNumbers  # the loss, the clips right at top 1 and at top 5, and the gradient's norm


class Reporter:
    def __init__(
        self,
        logs: Logs,
        profile: Profile,
        advice: Advice,
        hardware: Hardware,
        rules: Rules,
        n_labels: int,
        print_every: int,
    ) -> None:
        self.logs, self.profile, self.advice, self.hardware = logs, profile, advice, hardware
        self.rules, self.n_labels, self.print_every = rules, n_labels, print_every
        self._pending: list[Step] = []
        self._bar: Any = None
        self._started = self._idle_since = time.perf_counter()

    def begin_epoch(self, position: Position, n_epochs: int, plan: EpochPlan, metrics: EpochMetrics) -> None:
        say(f"==> training epoch # {position.epoch}")
        self._plan, self._metrics = plan, metrics
        self._epoch_started = self._idle_since = time.perf_counter()
        self._bar = console.progress(f"epoch {position.epoch}/{n_epochs}", plan.n_batches, "batch", position.batches)

    @contextmanager
    def timing(self, batch: RankBatch) -> Iterator[None]:
        """Around a step. The copy to the device counts too, but not a checkpoint that was saved in between."""
        started = time.perf_counter()
        with self.profile.step():
            yield
        self._waited = batch.arrived - self._idle_since
        self._took = batch.upload_time + time.perf_counter() - started

    def log_batch(
        self,
        position: Position,
        clips: int,
        loss: Tensor,
        correct: Tensor,
        grad_norm: Tensor | None,
        learning_rate: float,
    ) -> None:
        if clips:  # otherwise every video of the batch failed
            norm = loss.new_full([1], math.nan) if grad_norm is None else grad_norm.view(1)
            numbers = AsyncNumbers(torch.cat([loss, correct, norm]))
            self._pending.append(Step(position, clips, learning_rate, self._waited, self._took, numbers))
            # On a GPU a batch is reported only after the next is queued, so that the device never runs dry.
            self.catch_up(leave=1 if self.hardware.on_gpu else 0)
        self._idle_since = time.perf_counter()

    def catch_up(self, leave: int = 0) -> None:
        while len(self._pending) > leave:
            self._report(self._pending.pop(0))

    def _report(self, step: Step) -> None:
        asked = time.perf_counter()
        loss, top1, top5, norm = step.numbers.read()
        took = step.took + time.perf_counter() - asked
        if not math.isfinite(loss):
            raise Diverged(f"the loss is {loss} at {step.position}")
        loss += 0.0  # never -0
        (epoch, batch), metrics = step.position, self._metrics
        metrics.add(step.clips, loss, round(top1), round(top5))
        metrics.waiting += step.waited
        metrics.stepping += took
        if math.isfinite(norm):  # else there was no update: gradients were accumulating, or overflowed in float16
            metrics.updates += 1
            metrics.gradient_norms += norm
        where = {"epoch": epoch, "batch": batch, "iter": (epoch - 1) * self._plan.size + batch}
        accuracy = top1 / step.clips
        self.logs.add("train_batch", {**where, "loss": loss, "acc": accuracy, "lr": step.learning_rate})
        self.logs.add("metrics_batch", {**where, **self._columns(step.clips, top1, top5, norm, step.waited, took)})
        if is_nth(batch, self.print_every):
            say(
                f"Epoch: Training [{epoch}][{batch}/{self._plan.size}]\tTime {time.perf_counter() - self._started:.3f} "
                f"Loss {loss:.4f} Acc {accuracy:.3f} DataLoadingTime {step.waited:.2f}"
            )
        self._bar.set_postfix_str(f"loss {metrics.clip_losses / metrics.clips:.3f}", refresh=False)
        self._bar.update()
        self.advice.note(step.waited, took)

    def _columns(
        self, clips: int, top1: float, top5: float, norm: float, waited: float, took: float
    ) -> dict[str, float]:
        accuracies = ratio(top1, clips), ratio(top5, clips) if has_top5(self.n_labels) else math.nan
        speed, memory = ratio(clips, waited + took), self.hardware.peak_megabytes()
        return dict(zip(METRICS, (*accuracies, norm, waited, took, speed, memory)))

    def end_training(self, epoch: int, learning_rate: float) -> None:
        self._bar.close()
        metrics, plan = self._metrics, self._plan
        loss, accuracy = self.rules.training_means(
            metrics.losses, metrics.top1, metrics.clips, plan.n_samples, plan.size
        )
        self.logs.add("train", {"epoch": epoch, "loss": loss, "acc": accuracy, "lr": learning_rate})
        seconds = time.perf_counter() - self._epoch_started
        say(
            f"Epoch: [{epoch}][TRAINING SUMMARY] Total Time(s): {seconds:.2f}\t"
            f"Loss: {loss:.2f}\tAcc: {accuracy:.3f}\t\n"
        )

    def end_epoch(self, epoch: int, learning_rate: float, validated: list[Validated]) -> None:
        validation = dict.fromkeys(VALIDATION_METRICS, math.nan)
        for result in validated:
            if result.model.is_ema:
                validation.update(val_ema_loss=result.loss, val_ema_top1=result.top1, val_ema_top5=result.top5)
            else:
                validation.update(val_top1=result.top1, val_top5=result.top5)
                self.logs.add("val", {"epoch": epoch, "loss": result.loss, "acc": result.top1, "lr": learning_rate})
        metrics = self._metrics
        norm = ratio(metrics.gradient_norms, metrics.updates)
        training = self._columns(metrics.clips, metrics.top1, metrics.top5, norm, metrics.waiting, metrics.stepping)
        self.logs.add("metrics", {"epoch": epoch, **training, **validation})

    def sync(self) -> None:
        """Before a checkpoint, which must never be ahead of the logs."""
        self.catch_up()
        self.logs.sync()

    def close(self) -> None:
        self.profile.finish()
        self.logs.close()
        if self._bar is not None:
            self._bar.close()
