"""The learning rate and weight decay of each batch."""

import math

from t7port.config.options import Options
from t7port.torch7.regimes import rates_at
from t7port.training.progress import Plateau, Progress

IMPROVEMENT = 1e-4  # a smaller relative fall of the loss is still a plateau


def epoch_rates(options: Options, progress: Progress) -> tuple[float, float]:
    """Before warm-up and schedule. An epoch that no row of lr.lua covers keeps the rates of the one before."""
    epoch = progress.position.epoch
    latest = (math.floor(min(last, epoch)) for first, last, _, _ in options.regimes if first <= min(last, epoch) // 1)
    covered = max(latest, default=0)
    flags = options.learning_rate, options.weight_decay
    return rates_at(options.regimes, covered, flags) if covered >= progress.first_epoch else flags


def rate_factor(options: Options, progress: Progress, n_batches: int, back: int = 0) -> float:
    """For the batch after `progress.position`, or the one `back` before that."""
    epoch, batch = progress.position
    step, warmup = (epoch - 1) * n_batches + max(batch - back, 0), options.warmup_epochs * n_batches
    factor = min((step + 1) / warmup, 1) if warmup else 1.0
    if options.lr_schedule == "cosine" and step > warmup:
        return (1 + math.cos(math.pi * (step - warmup) / (options.n_epochs * n_batches - warmup))) / 2
    decays = {
        "exponential": step / options.lr_decay_steps,
        "step": (epoch - 1) // options.lr_step_epochs,
        "plateau": progress.plateau.falls,
    }
    return factor * options.lr_decay_rate ** decays.get(options.lr_schedule, 0)


def note_validation(plateau: Plateau, loss: float, patience: int) -> None:
    if loss < plateau.best * (1 - IMPROVEMENT):
        plateau.best, plateau.waited = loss, 0
    elif plateau.waited >= patience:
        plateau.falls, plateau.waited = plateau.falls + 1, 0
    else:
        plateau.waited += 1
