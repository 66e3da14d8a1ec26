"""The console lines and logs of training: the Lua's three logs, and the meters."""

import math
import sys
import time
from typing import Any, NamedTuple

from t7port import console
from t7port.console import say
from t7port.data.plans import EpochPlan
from t7port.errors import T7portError
from t7port.runtime.transfer import Later
from t7port.torch7.logger import Logger
from t7port.training.advice import Advice
from t7port.training.context import Context
from t7port.training.progress import Tally
from t7port.training.result_folder import Position

METERS = ("top1", "top5", "grad_norm", "data_wait", "step_time", "clips_per_second", "peak_memory_mb")
VALIDATION_METERS = ("val_top1", "val_top5", "val_ema_loss", "val_ema_top1", "val_ema_top5")
COLUMNS = {
    "train": ("epoch", "loss", "acc", "lr"),
    "val": ("epoch", "loss", "acc", "lr"),
    "train_batch": ("epoch", "batch", "iter", "loss", "acc", "lr"),
    "metrics": ("epoch", *METERS, *VALIDATION_METERS),
    "metrics_batch": ("epoch", "batch", "iter", *METERS),
}


class Step(NamedTuple):
    position: Position  # after the batch
    clips: int
    learning_rate: float
    waited: float
    took: float
    updated: bool
    numbers: Later  # loss, clips right at top 1 and at top 5, and the gradient's norm


def ratio(part: float, total: float) -> float:
    return part / total if total else math.nan


def shows_batch(context: Context, number: int) -> bool:
    """On a terminal the progress bar takes the place of these lines, unless they were asked for."""
    options = context.options
    return number % options.print_freq == 0 and ("print_freq" in options.given or not sys.stdout.isatty())


class Reporter:
    def __init__(self, context: Context) -> None:
        self.context, self.options = context, context.options
        self.logs: dict[str, Logger] = {}
        if context.ranks.first:
            names = [name for name in COLUMNS if name != "val" or not self.options.no_val]
            self.logs = {name: Logger(context.folder.path / f"{name}.log", COLUMNS[name]) for name in names}
        self.board: Any = None
        self.pending: list[Step] = []
        self.bar: Any = None
        self.started = time.perf_counter()
        self.advice = Advice(context.dataset, self.options.n_threads, context.ranks.count)

    def log(self, name: str, row: dict[str, float]) -> None:
        if name in self.logs:
            self.logs[name].add(row)
        if self.options.tensorboard and self.logs:
            self._to_tensorboard(name, row)

    def _to_tensorboard(self, name: str, row: dict[str, float]) -> None:
        if self.board is None:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(self.context.folder.path / "tensorboard")
        for column, value in row.items():
            if column not in ("epoch", "batch", "iter") and not math.isnan(value):
                self.board.add_scalar(f"{name}/{column}", value, row.get("iter", row["epoch"]))

    def begin_epoch(self, position: Position, plan: EpochPlan, tally: Tally) -> None:
        say(f"==> training epoch # {position.epoch}")
        self.plan, self.tally, self.epoch_started = plan, tally, time.perf_counter()
        self.bar = console.progress(
            f"epoch {position.epoch}/{self.options.n_epochs}", plan.n_batches, "batch", position.batches
        )

    def add(self, step: Step) -> None:
        """On a GPU a batch is reported after the next is queued, so that the device never runs dry."""
        self.pending.append(step)
        while len(self.pending) > self.context.hardware.on_gpu:
            self._report(self.pending.pop(0))

    def catch_up(self) -> None:
        while self.pending:
            self._report(self.pending.pop(0))

    def _report(self, step: Step) -> None:
        asked = time.perf_counter()
        loss, top1, top5, norm = step.numbers.read()
        took = step.took + time.perf_counter() - asked
        (epoch, batch), tally = step.position, self.tally
        if not math.isfinite(loss):
            raise T7portError(
                f"the loss is {loss} at {step.position}. The checkpoints so far are intact; "
                "try a lower --learning_rate, or --clip_grad"
            )
        loss += 0.0  # never -0
        tally.add(step.clips, loss, round(top1), round(top5))
        tally.waiting += step.waited
        tally.stepping += took
        if step.updated and math.isfinite(norm):  # loss scaling skips steps whose gradients overflow
            tally.updates += 1
            tally.gradient_norms += norm
        where = {"epoch": epoch, "batch": batch, "iter": (epoch - 1) * self.plan.size + batch}
        accuracy = top1 / step.clips
        self.log("train_batch", {**where, "loss": loss, "acc": accuracy, "lr": step.learning_rate})
        self.log("metrics_batch", {**where, **self._meters(step.clips, top1, top5, norm, step.waited, took)})
        if shows_batch(self.context, batch):
            say(
                f"Epoch: Training [{epoch}][{batch}/{self.plan.size}]\tTime {time.perf_counter() - self.started:.3f} "
                f"Loss {loss:.4f} Acc {accuracy:.3f} DataLoadingTime {step.waited:.2f}"
            )
        self.bar.set_postfix_str(f"loss {tally.clip_losses / tally.clips:.3f}", refresh=False)
        self.bar.update()
        self.advice.note(step.waited, took)

    def _meters(
        self, clips: int, top1: float, top5: float, norm: float, waited: float, took: float
    ) -> dict[str, float]:
        speed, memory = ratio(clips, waited + took), self.context.hardware.peak_megabytes()
        return dict(zip(METERS, (ratio(top1, clips), ratio(top5, clips), norm, waited, took, speed, memory)))

    def end_training(self, epoch: int, learning_rate: float) -> None:
        self.catch_up()
        self.bar.close()
        tally, plan = self.tally, self.plan
        loss, accuracy = self.options.rules.training_means(
            tally.losses, tally.top1, tally.clips, plan.n_samples, plan.size
        )
        self.log("train", {"epoch": epoch, "loss": loss, "acc": accuracy, "lr": learning_rate})
        seconds = time.perf_counter() - self.epoch_started
        say(
            f"Epoch: [{epoch}][TRAINING SUMMARY] Total Time(s): {seconds:.2f}\t"
            f"Loss: {loss:.2f}\tAcc: {accuracy:.3f}\t\n"
        )

    def end_epoch(self, epoch: int, learning_rate: float, scores: dict[str, dict[str, float]]) -> None:
        """`scores` are the validation's, if there was one."""
        if scores:
            self.log(
                "val",
                {"epoch": epoch, "loss": scores[""]["loss"], "acc": scores[""]["top1"], "lr": learning_rate},
            )
        tally = self.tally
        norm = ratio(tally.gradient_norms, tally.updates)
        meters = self._meters(tally.clips, tally.top1, tally.top5, norm, tally.waiting, tally.stepping)
        validation = {f"val{variant}_{name}": value for variant in scores for name, value in scores[variant].items()}
        self.log(
            "metrics",
            {"epoch": epoch, **meters, **{n: validation.get(n, math.nan) for n in VALIDATION_METERS}},
        )

    def sync(self) -> None:
        """Before a checkpoint, which must never be ahead of the logs."""
        self.catch_up()
        for log in self.logs.values():
            log.sync()

    def close(self) -> None:
        for thing in (self.bar, self.board):
            if thing is not None:
                thing.close()
