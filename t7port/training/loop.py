"""The training loop. It reads like the Lua's `train.lua`."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from t7port.console import say
from t7port.data.annotations.entries import TRAINING, VALIDATION
from t7port.data.batches import Batch
from t7port.data.plans import EpochPlan
from t7port.errors import Interrupted
from t7port.models.formats.checkpoint import State
from t7port.runtime.transfer import Later
from t7port.torch7.random import Torch7RNG
from t7port.training import schedules
from t7port.training.context import Context
from t7port.training.evaluation import Validation
from t7port.training.learner import Learner, n_trainable
from t7port.training.objective import Objective, class_weights, mix_clips, ranks_of
from t7port.training.profiling import Profile
from t7port.training.progress import Progress, Tally
from t7port.training.reporter import Reporter, Step
from t7port.training.result_folder import Position
from t7port.training.saver import Saver


class Training:
    """Jobs are queued ahead, across phases and epochs; `progress` is where the callbacks have come to."""

    def __init__(self, context: Context, state: State) -> None:
        self.context, self.options = context, context.options
        self.progress = Progress.from_state(state["progress"])
        self.samples = context.dataset.samples(TRAINING)
        self.learner = Learner(state, self.options, self.progress.position.epoch, context.hardware, context.ranks)
        weights = class_weights(self.options, [sample.label for sample in self.samples], len(context.dataset.labels))
        self.objective = Objective(weights, self.options.label_smoothing, next(self.learner.network.parameters()))
        validates = not self.options.no_val and context.dataset.samples(VALIDATION)
        self.validation = Validation(context) if validates else None
        self.reporter, self.saver, self.profile = Reporter(context), Saver(context), Profile(context)
        self.main = Torch7RNG.from_state(self.progress.main)  # of the epoch that is being trained
        self.idle_since = time.perf_counter()

    def run(self) -> None:
        try:
            if self.options.save_initial_checkpoint and self.progress.position.batches == 0:
                self._save()
                if self.progress.position == Position():
                    self.saver.t7(self.learner, 0)
            self._epochs()
        except Interrupted:
            self._save()
            say(f"stopped after {self.progress.position}; the same command resumes from there")
            raise
        finally:
            self.profile.finish()
            self.reporter.close()
        self.saver.deliver()

    def _epochs(self) -> None:
        options, queue = self.options, self.context.queue
        first, done = self.progress.position
        main, loader = Torch7RNG.from_state(self.progress.main), Torch7RNG.from_state(self.progress.loader)
        last = min(first, options.n_epochs) if options.debug else options.n_epochs
        for epoch in range(first, last + 1):
            plan = EpochPlan(self.samples, options, main, loader)
            queue.then(partial(self._begin_epoch, plan, main.state()))
            train_batch = self._train_batch_for(plan)
            for index in range(done if epoch == first else 0, plan.n_batches):
                queue.addjob(self.context.load(plan.batch(index)), train_batch)
            queue.then(partial(self._end_training, plan))
            validation = self.validation if epoch % options.val_every == 0 or epoch == last else None
            if validation:
                validation.queue(epoch, lambda: self.learner.trees())
            queue.then(partial(self._end_epoch, plan, loader.state(), validation, epoch == last))
            if self._draws_masks():  # the next shuffle comes after this epoch's masks in the stream
                queue.synchronize()
                main = Torch7RNG.from_state(self.progress.main)
        queue.synchronize()

    def _train_batch_for(self, plan: EpochPlan) -> Callable[[Batch], None]:
        context, options, ranks = self.context, self.options, self.context.ranks
        clips_since_update = 0

        def train_batch(batch: Batch) -> None:
            nonlocal clips_since_update
            started, learner = time.perf_counter(), self.learner
            epoch, index = self.progress.position
            own = len(batch.kept), self.objective.weight(batch.targets.tolist()), self.saver.is_due()
            roll = context.roll_call(batch, TRAINING, own)
            counts, weights, due = zip(*roll.values)
            # A signal is heeded at once where a checkpoint can be made: between updates.
            if index % options.accumulate == 0 and (roll.signal or any(due)):
                if roll.signal:
                    raise Interrupted(roll.signal)
                self._save()
                self.idle_since += time.perf_counter() - started
                started = time.perf_counter()
            group = min(options.accumulate, plan.n_batches - index // options.accumulate * options.accumulate)
            updates = index % options.accumulate == group - 1
            learning_rate, weight_decay = self._rates(plan)

            with self.profile.step(), learner.gathering_gradients(updates):
                random = np.random.default_rng([options.manual_seed % 2**32, epoch, index])
                inputs, mix = mix_clips(context.hardware.put(batch.inputs), options, random)
                targets = context.hardware.put(batch.targets)
                self._prepare_dropout(counts, random)
                with context.hardware.autocast():
                    outputs = learner.forward(inputs)
                loss = self.objective.total(outputs, targets, mix) / (sum(weights) or 1)
                learner.scaler.scale(loss * (ranks.count / group)).backward()  # the ranks' gradients are averaged
                clips_since_update += sum(counts)
                updated = updates and clips_since_update > 0
                norm = learner.update(learning_rate, weight_decay) if updated else loss.new_full((), math.nan)
                clips_since_update *= not updates

            self.progress.position = Position(epoch, index + 1)
            if sum(counts):
                places = ranks_of(outputs, targets)
                sums = ranks.add_up(torch.stack([loss.detach().double(), (places < 1).sum(), (places < 5).sum()]))
                numbers = Later(torch.cat([sums, norm.detach().view(1)]))
                times = started - self.idle_since, time.perf_counter() - started
                self.reporter.add(Step(self.progress.position, sum(counts), learning_rate, *times, updated, numbers))
            self.idle_since = time.perf_counter()

        return train_batch

    def _rates(self, plan: EpochPlan, back: int = 0) -> tuple[float, float]:
        """Of the next batch, or of the one `back` before it."""
        learning_rate, weight_decay = schedules.epoch_rates(self.options, self.progress)
        return learning_rate * schedules.rate_factor(self.options, self.progress, plan.n_batches, back), weight_decay

    def _draws_masks(self) -> bool:
        return bool(self.learner.dropouts) and not self.context.hardware.on_gpu

    def _prepare_dropout(self, counts: tuple[int, ...], random: np.random.Generator) -> None:
        rank = self.context.ranks.rank

        def keep(shape: torch.Size, probability: float) -> Tensor:
            """Every rank draws the whole batch's mask, so that their streams stay together."""
            masks = self.main.bernoulli(probability, sum(counts) * math.prod(shape[1:]))
            return torch.from_numpy(masks).view(sum(counts), *shape[1:]).split(counts)[rank]

        if self._draws_masks():
            draw: Any = torch.compiler.disable(keep) if self.options.compile else keep
            for layer in self.learner.dropouts:
                layer.keep = draw
        elif self.learner.dropouts:
            torch.cuda.manual_seed(int(random.integers(2**62)) + rank)

    def _begin_epoch(self, plan: EpochPlan, main: dict[str, Any]) -> None:
        context, progress = self.context, self.progress
        self.main = Torch7RNG.from_state(progress.main_now or main)
        if n_trainable(self.options, progress.position.epoch) != self.learner.n_trainable:
            # Ranks and optimiser are bound to the parameters that learn, so start them again, as a resume would.
            state = self.learner.state()
            self.learner = Learner(state, self.options, progress.position.epoch, context.hardware, context.ranks)
        self.reporter.begin_epoch(progress.position, plan, progress.tally)
        self.idle_since = time.perf_counter()

    def _end_training(self, plan: EpochPlan) -> None:
        self.reporter.catch_up()
        self.saver.require_finite(self.learner, self.progress)
        self.reporter.end_training(self.progress.position.epoch, self._rates(plan, back=1)[0])
        self.learner.agree_on_statistics()

    def _end_epoch(self, plan: EpochPlan, loader: dict[str, Any], validation: Validation | None, last: bool) -> None:
        options, progress, epoch = self.options, self.progress, self.progress.position.epoch
        scores = validation.scores if validation else {}
        self.reporter.end_epoch(epoch, self._rates(plan, back=1)[0], scores)
        if epoch % options.checkpoint == 0 or last:
            self.saver.t7(self.learner, epoch)
        is_best = self.saver.best(self.learner, epoch, scores)
        if validation:
            schedules.note_validation(progress.plateau, scores[""]["loss"], options.lr_patience)
            if is_best:
                validation.write_preview("best")
            if (
                options.preview_every
                and epoch // options.preview_every > (epoch - options.val_every) // options.preview_every
            ):
                validation.write_preview(f"epoch_{epoch}")
        progress.position, progress.tally = Position(epoch + 1), Tally()
        progress.main, progress.loader, progress.main_now = self.main.state(), loader, None
        self._save()  # last: whatever is cut short before it is done again
        if signal := max(self.context.ranks.gather(self.context.signals.number)):
            raise Interrupted(signal)

    def _save(self) -> None:
        if self.progress.position == Position() and not self.options.save_initial_checkpoint:
            return
        self.reporter.sync()
        if self.progress.position.batches:
            self.progress.main_now = self.main.state()
            self.saver.require_finite(self.learner, self.progress)
        self.saver.checkpoint(self.learner, self.progress)
