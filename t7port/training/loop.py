"""The training loop. This is the Lua's `train.lua`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from t7port.console import say
from t7port.data.annotations.entries import TRAINING
from t7port.data.plans import EpochPlan
from t7port.data.samples import Sample
from t7port.errors import Interrupted
from t7port.evaluation.batches import Feed, RankBatch
from t7port.evaluation.metrics import count_correct
from t7port.evaluation.validation import Validated, Validation
from t7port.models.formats.run_folder import Position
from t7port.models.model import Model
from t7port.torch7.random import Torch7RNG
from t7port.training.augmentation import Augmentation
from t7port.training.checkpoints.saver import Saver
from t7port.training.checkpoints.start import Start
from t7port.training.criterion import Criterion, class_weights
from t7port.training.learner import Learner
from t7port.training.randomness import Randomness
from t7port.training.reporter import Reporter
from t7port.training.schedules import Schedule


class Trainer:
    """Jobs are queued ahead, across phases and epochs. `progress` says how far their callbacks have come."""

    def __init__(
        self,
        start: Start,
        samples: list[Sample],
        feed: Feed,
        validation: Validation | None,
        reporter: Reporter,
        saver: Saver,
    ) -> None:
        self.samples, self.feed, self.validation, self.reporter, self.saver = samples, feed, validation, reporter, saver
        self.options = options = start.options
        self.progress = start.progress
        weights = class_weights(options.class_weights, [sample.label for sample in samples], start.model)
        self.criterion = Criterion(weights, options.label_smoothing)
        self.augment = Augmentation(options)
        self.schedule = Schedule(options, self.progress)
        self.randomness = Randomness(options.manual_seed, feed.ranks)
        self.learner = Learner(*start.hand_over(), self.progress.position.epoch, options, feed.hardware, feed.ranks)

    def run(self) -> list[Model]:
        """Train to the last epoch. Returns the model, and its moving average if there is one."""
        try:
            if self.options.save_initial_checkpoint and self.progress.position.batches == 0:
                self._save_checkpoint()
            if self.progress.position == Position() and (
                self.options.save_initial_checkpoint or not self.options.n_epochs
            ):
                self.saver.save_models(self.learner.models(epoch=0))
            self._queue_epochs()
            self.feed.queue.synchronize()
        except Interrupted:
            self._save_checkpoint()
            say(f"stopped after {self.progress.position}; the same command resumes from there")
            raise
        finally:
            self.reporter.close()
        return self.learner.models(self.progress.position.last_epoch_trained)

    def _queue_epochs(self) -> None:
        options, queue = self.options, self.feed.queue
        first_epoch, batches_done = self.progress.position
        rng, loader_rng = map(Torch7RNG.from_state, (self.progress.rng_state, self.progress.loader_rng_state))
        for epoch in range(first_epoch, options.n_epochs + 1):
            plan = EpochPlan(self.samples, options, rng, loader_rng)
            queue.then(partial(self._begin_epoch, plan, rng.state()))
            train_batch = self._train_batch_for(plan)
            for index in range(batches_done if epoch == first_epoch else 0, plan.n_batches):
                self.feed.add(plan.batch(index), TRAINING, train_batch)
            queue.then(partial(self._end_training, plan))
            end_epoch = partial(self._end_epoch, plan, loader_rng.state())
            if self.validation and (epoch % options.val_every == 0 or epoch == options.n_epochs):
                self.validation.queue(epoch, partial(self._models, epoch), end_epoch)
            else:
                queue.then(partial(end_epoch, []))
            if self.learner.torch7_dropouts:
                # Their masks come from the generator that also shuffles, so the next epoch cannot be planned yet.
                queue.synchronize()
                rng = Torch7RNG.from_state(self.progress.rng_state)

    def _train_batch_for(self, plan: EpochPlan) -> Callable[[RankBatch], None]:
        progress, reporter = self.progress, self.reporter

        def train_batch(batch: RankBatch) -> None:
            self._save_or_stop_if_asked(batch)
            learner = self.learner
            learning_rate, weight_decay = self.schedule.next_rates(plan.n_batches)
            with reporter.timing(batch), learner.accumulating(batch, progress.position.batches, plan.n_batches):
                random = self.randomness.for_batch(progress.position, batch.counts, learner.torch7_dropouts)
                inputs, mix = self.augment(batch.inputs, random)
                outputs = learner.forward(inputs)
                loss = self.criterion(outputs, batch.targets, batch.labels, mix)
                learner.backward(loss)
                grad_norm = learner.step(learning_rate, weight_decay)
                correct = count_correct(outputs, batch.targets)
                loss, correct = self.feed.ranks.sum_of_each(loss, correct)
            progress.next_batch()
            reporter.log_batch(progress.position, len(batch.kept), loss, correct, grad_norm, learning_rate)

        return train_batch

    def _save_or_stop_if_asked(self, batch: RankBatch) -> None:
        """Only between updates: a checkpoint does not hold accumulated gradients."""
        if self.progress.position.batches % self.options.accumulate == 0:
            if batch.signal:
                raise Interrupted(batch.signal)
            if self.saver.is_due(batch.clock):
                self._save_checkpoint()

    def _models(self, epoch: int) -> list[Model]:
        return self.learner.models(epoch)  # looked up late: unfreezing makes a new learner

    def _begin_epoch(self, plan: EpochPlan, rng_state: dict[str, Any]) -> None:
        self.randomness.dropout_rng = Torch7RNG.from_state(self.progress.dropout_rng_state or rng_state)
        self.learner = self.learner.for_epoch(self.progress.position.epoch)
        self.reporter.begin_epoch(self.progress.position, self.options.n_epochs, plan, self.progress.metrics)

    def _end_training(self, plan: EpochPlan) -> None:
        self.reporter.catch_up()
        self.learner.require_finite(self.progress.position)
        self.reporter.end_training(self.progress.position.epoch, self.schedule.last_rate(plan.n_batches))
        self.learner.broadcast_statistics()

    def _end_epoch(self, plan: EpochPlan, loader_rng_state: dict[str, Any], validated: list[Validated]) -> None:
        options, epoch = self.options, self.progress.position.epoch
        self.reporter.end_epoch(epoch, self.schedule.last_rate(plan.n_batches), validated)
        if epoch % options.checkpoint == 0 or epoch == options.n_epochs:
            self.saver.save_models(self._models(epoch))
        if self.validation and validated:
            self.schedule.note_validation(validated[0].loss)
            if self.saver.save_if_best(validated):
                self.validation.preview.write(self.saver.folder.path, "best")
            every = options.preview_every or math.inf
            if epoch // every > (epoch - options.val_every) // every:  # the first validation since a preview was due
                self.validation.preview.write(self.saver.folder.path, f"epoch_{epoch}")
        self.progress.next_epoch(self.randomness.dropout_rng.state(), loader_rng_state)
        self._save_checkpoint()  # last, so that whatever is cut short before it is done again
        if signal := max(self.feed.ranks.all_gather(self.feed.signals.number)):
            raise Interrupted(signal)

    def _save_checkpoint(self) -> None:
        position = self.progress.position
        if position == Position() and not self.options.save_initial_checkpoint:
            return
        self.reporter.sync()
        if position.batches:
            self.progress.dropout_rng_state = self.randomness.dropout_rng.state()
            self.learner.require_finite(position)
        self.saver.save_checkpoint(self.learner.state(position.last_epoch_trained), self.progress)
