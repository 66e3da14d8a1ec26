"""A run from its options to its results. This is the Lua's `main.lua`."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from torch import nn

from t7port.config.options import Options
from t7port.console import counted, say
from t7port.data.annotations.entries import TRAINING, VALIDATION
from t7port.data.dataset import Dataset
from t7port.data.failures import Failures
from t7port.data.requirements import dataset_for_run, tested_subset
from t7port.errors import InputError
from t7port.evaluation.batches import Feed
from t7port.evaluation.recording_test import RecordingTest
from t7port.evaluation.validation import Validation
from t7port.evaluation.video_test import VideoTest
from t7port.locking import locked_folder
from t7port.models.model import Model, weights_of
from t7port.models.surgery import count_layers_from
from t7port.runtime import sagemaker
from t7port.runtime.hardware import Hardware
from t7port.runtime.ranks import Ranks, joined
from t7port.tasks.task_queue import TaskQueue
from t7port.training import debug, folds
from t7port.training.advice import Advice
from t7port.training.augmentation import Augmentation
from t7port.training.checkpoints.folder import ResultFolder
from t7port.training.checkpoints.opening import open_folder
from t7port.training.checkpoints.saver import Saver
from t7port.training.checkpoints.start import Start, find_start, with_classes
from t7port.training.criterion import class_weights
from t7port.training.feature_cache import FeatureFeed, can_cache_features
from t7port.training.loop import Trainer
from t7port.training.profiling import Profile
from t7port.training.reporter import Logs, Reporter, log_evaluation
from t7port.training.testing import test_recordings, test_videos


def run(options: Options, queue: TaskQueue) -> Path:
    """This process's part of the job. Returns the folder that holds the results."""
    with joined(options) as ranks:
        if not options.folds:
            return run_once(options, queue, ranks)
        folds.cross_validate(options, ranks, lambda options, fold: run_once(options, queue, ranks, fold))
        return Path(options.result_path)


def run_once(options: Options, queue: TaskQueue, ranks: Ranks, fold: int = 0) -> Path:
    with ExitStack() as held:
        # The first rank finds where to start and opens the result folder. The others are told.
        if ranks.first:
            with ranks.sending_errors():
                held.enter_context(locked_folder(Path(options.result_path)))
                start = find_start(options)
                start, dataset = _load_dataset(start, queue, fold)
                start = with_classes(start, dataset)
                check_before_writing(start)
                start = open_folder(start, dataset)
            ranks.send(start.to_plain() if ranks.count > 1 else None)
        else:
            start, dataset = _load_dataset(Start.from_plain(ranks.receive(), options), queue, fold)
            dataset.relabel(start.model.labels)
        if len(set(ranks.all_gather(dataset.fingerprint))) > 1:
            raise InputError(f"{options.video_path}: the ranks see different training videos")

        options = start.options
        folder = ResultFolder(options.result_path, writes=ranks.first)
        hardware = Hardware(ranks.device, options.amp, options.rules.allows_tf32)
        feed = Feed(queue, options, hardware, ranks, Failures(dataset, folder.path if ranks.first else None))
        if can_cache_features(start.model, options):
            feed = FeatureFeed(feed, start.model)
        # On a terminal a progress bar takes the place of the batches' lines, unless they were asked for.
        print_every = options.print_freq if "print_freq" in options.given or not sys.stdout.isatty() else 0
        validation = None
        if not options.no_val and dataset.samples(VALIDATION):
            validation = Validation(dataset, feed, print_every, previews=options.preview_every > 0)
        _announce(options, dataset, feed)

        if options.no_train:
            models = _evaluate(start, validation, folder)
        else:
            models = _train(start, dataset, feed, validation, folder, print_every)
        if options.test_video:
            subset = tested_subset(options)
            test_videos(VideoTest(models, dataset, subset, feed, print_every), options.test_subset, folder)
            if dataset.background:
                test_recordings(RecordingTest(dataset, subset, feed), models, options.test_subset, folder)

        if ranks.first and not options.no_train:
            sagemaker.deliver(folder.path, options.n_epochs)
        if isinstance(options.own_model, nn.Module) and not options.no_train and not fold:
            options.own_model.load_state_dict(weights_of(models[0].network), strict=False)
        say(f"results are in {folder.path}")
        return folder.path


def _load_dataset(start: Start, queue: TaskQueue, fold: int) -> tuple[Start, Dataset]:
    is_same_run = start.resumed or start.options.begin_epoch > 1
    dataset = dataset_for_run(start.options, queue, start.earlier_splits, is_same_run, fold)
    if start.options.debug:
        start = replace(start, options=debug.shortened(start.options, dataset, start.progress.position.epoch))
    return start, dataset


def check_before_writing(start: Start) -> None:
    """Whatever the trainer would refuse must not first change the result folder."""
    class_weights(start.options.class_weights, [], start.model)
    Augmentation(start.options)
    if start.options.ft_begin_module:
        count_layers_from(start.model, start.options.ft_begin_module)


def _announce(options: Options, dataset: Dataset, feed: Feed) -> None:
    reason = "" if feed.hardware.on_gpu or options.no_cuda else "no GPU found: "
    say(f"{reason}using {feed.hardware}" + (f", {feed.ranks.count} ranks" if feed.ranks.count > 1 else ""))
    if not options.no_val and not dataset.samples(VALIDATION):
        say("there are no validation videos, so nothing is validated")
    n_samples = len(dataset.samples(TRAINING))
    if not options.no_train and options.rules.n_batches(n_samples, options.batch_size) == 0:
        say(f"as in the Lua, {counted(n_samples, 'sample')} make no batch of {options.batch_size}: nothing is learnt")
    say("run")


def _train(
    start: Start, dataset: Dataset, feed: Feed, validation: Validation | None, folder: ResultFolder, print_every: int
) -> list[Model]:
    """Returns the last epoch's model, and its moving average if there is one."""
    options = start.options
    if start.progress.position.epoch > options.n_epochs:
        say(f"{start.progress.position} is done already; raise --n_epochs to train on")
    elif isinstance(feed, FeatureFeed) and not options.max_steps_per_epoch:
        feed.compute_ahead(dataset.samples(TRAINING), validation.plans if validation else [])
    logs = Logs(folder, validates=not options.no_val, tensorboard=options.tensorboard)
    profile = Profile(options.prof if folder.writes else 0, folder.path / "trace.json")
    advice = Advice(dataset, options.n_threads)
    reporter = Reporter(logs, profile, advice, feed.hardware, options.rules, len(dataset.labels), print_every)
    saver = Saver(folder, options, start.model, dataset.fingerprint, is_fold=options.folds > 0)
    trainer = Trainer(start, dataset.samples(TRAINING), feed, validation, reporter, saver)
    with feed.signals.catching():
        return trainer.run()


def _evaluate(start: Start, validation: Validation | None, folder: ResultFolder) -> list[Model]:
    """Validate the start's model, as `--no_train` does. Returns it, and its moving average with `--ema`."""
    models = start.models(with_ema=start.options.ema > 0)
    if validation:
        say(f"evaluating {start.model} on the validation set")
        epoch = start.model.epoch or 0
        validation.queue(
            epoch, lambda: models, lambda found: log_evaluation(folder, found[0], start.options.learning_rate)
        )
        validation.feed.queue.synchronize()
        validation.preview.write(folder.path, "evaluation")
    return models
