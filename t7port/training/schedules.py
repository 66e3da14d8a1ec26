"""The learning rate and weight decay of each batch.

They are computed from the run's position, where torch's schedulers count steps. So a run can be extended,
or go on from a Lua model, with no scheduler state to match.
"""

import math

from t7port.config.training import ScheduleOptions
from t7port.torch7.regimes import rates_at
from t7port.training.checkpoints.progress import Progress

IMPROVEMENT = 1e-4  # a smaller relative fall of the loss is still a plateau


class Schedule:
    def __init__(self, options: ScheduleOptions, progress: Progress) -> None:
        self.options, self.progress = options, progress

    def next_rates(self, n_batches: int) -> tuple[float, float]:
        """The learning rate and weight decay of the next batch, in epochs of `n_batches`."""
        learning_rate, weight_decay = self._epoch_rates()
        return learning_rate * self._factor(self.progress.position.batches, n_batches), weight_decay

    def last_rate(self, n_batches: int) -> float:
        """The learning rate of the batch that was trained last."""
        return self._epoch_rates()[0] * self._factor(max(self.progress.position.batches - 1, 0), n_batches)

    def note_validation(self, loss: float) -> None:
        plateau = self.progress.plateau
        if loss < plateau.best * (1 - IMPROVEMENT):
            plateau.best, plateau.waited = loss, 0
        elif plateau.waited >= self.options.lr_patience:
            plateau.falls, plateau.waited = plateau.falls + 1, 0
        else:
            plateau.waited += 1

    def _epoch_rates(self) -> tuple[float, float]:
        """Before warm-up and decay. An epoch that no row of lr.lua covers keeps the rates of the one before."""
        options, epoch = self.options, self.progress.position.epoch
        last_covered = 0
        for first, last, _, _ in options.regimes:
            if first <= (end := math.floor(min(last, epoch))):
                last_covered = max(last_covered, end)
        flags = options.learning_rate, options.weight_decay
        return rates_at(options.regimes, last_covered, flags) if last_covered >= self.progress.first_epoch else flags

    def _factor(self, batch: int, n_batches: int) -> float:
        options, epoch = self.options, self.progress.position.epoch
        step, warmup = (epoch - 1) * n_batches + batch, options.warmup_epochs * n_batches
        if options.lr_schedule == "cosine" and step > warmup:
            return (1 + math.cos(math.pi * (step - warmup) / (options.n_epochs * n_batches - warmup))) / 2
        decays = {
            "exponential": step / options.lr_decay_steps,
            "step": (epoch - 1) // options.lr_step_epochs,
            "plateau": self.progress.plateau.falls,
        }
        warming = min((step + 1) / warmup, 1) if warmup else 1.0
        return warming * options.lr_decay_rate ** decays.get(options.lr_schedule, 0)
