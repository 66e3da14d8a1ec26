"""One process's part in a run: find the start, prepare the folder, train or evaluate, test."""

import importlib.util
import shutil
from contextlib import ExitStack

from t7port.config.options import Options
from t7port.config.settings import to_record
from t7port.console import counted, say
from t7port.data.annotations.entries import TRAINING, VALIDATION
from t7port.data.dataset import Dataset
from t7port.data.failures import Failures
from t7port.data.requirements import tested_subset
from t7port.data.samples import left_out_table
from t7port.data.split_record import SPLIT_FILE
from t7port.errors import InputError
from t7port.files import locked_folder, write_json, write_text
from t7port.models.formats.tree import Tree
from t7port.runtime.hardware import Hardware
from t7port.runtime.ranks import joined
from t7port.runtime.signals import catching_signals
from t7port.tasks.task_queue import TaskQueue
from t7port.torch7.logger import Logger
from t7port.training.context import Context
from t7port.training.evaluation import Validation
from t7port.training.loop import Training
from t7port.training.objective import class_weights
from t7port.training.reporter import COLUMNS
from t7port.training.result_folder import Position, ResultFolder
from t7port.training.start import Start, choose_start
from t7port.training.video_test import VideoTest


def run(options: Options, dataset: Dataset, queue: TaskQueue) -> None:
    if options.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs the tensorboard extra: pip install tensorboard")
    folder = ResultFolder(options.result_path)
    with joined(options) as ranks, ExitStack() as held:
        if len(set(ranks.gather(dataset.fingerprint))) > 1:
            raise InputError(f"{options.video_path}: the ranks see different training videos")

        def open_folder() -> Start:
            if options.debug and folder.record().get("debug"):
                with locked_folder(folder.path):
                    shutil.rmtree(folder.path)
            held.enter_context(locked_folder(folder.path))
            start = choose_start(options, dataset.labels)
            _write_beginning(start, dataset, folder)
            return start

        start = ranks.from_first(open_folder)
        options = start.options
        if start.state["labels"] != dataset.labels:
            dataset.relabel(start.state["labels"])
        failures = Failures(dataset, folder.path if ranks.first else None)
        context = Context(options, dataset, queue, folder, ranks, Hardware(ranks.device, options), failures)
        _announce(context)
        trees = _evaluate(context, start) if options.no_train else _train(context, start)
        if options.test_video or (options.debug and dataset.videos.get(tested_subset(options))):
            VideoTest(context, trees).run()
        say(f"results are in {folder.path}")


def _write_beginning(start: Start, dataset: Dataset, folder: ResultFolder) -> None:
    """All checks have passed; only now does the folder change."""
    options, progress = start.options, start.progress
    class_weights(options, [], len(start.state["labels"]))  # refuses a list of the wrong length
    suffix = "_eval" if options.no_train and folder.holds_run() else ""
    if not options.no_train:
        if start.state.get("data", dataset.fingerprint) != dataset.fingerprint and start.resumed:
            say("the training videos have changed since the checkpoint; going on with those there are now")
        if progress.position.epoch <= options.n_epochs:
            if not start.resumed and folder.holds_run():
                folder.set_aside(folder.path / "opts.json", copy=True)
            builds_on_folder = start.resumed or options.begin_epoch > 1
            folder.rewind(progress.position if builds_on_folder else Position(0), progress.tally.batches)
            folder.set_aside_scores()
        elif folder.holds_run():
            suffix = "_eval"  # nothing will be trained, so the record of what was stays as it is
    write_json(folder.path / f"opts{suffix}.json", to_record(options))
    if dataset.split_here and not (suffix and (folder.path / SPLIT_FILE).exists()):
        write_json(folder.path / SPLIT_FILE, dataset.split_json())
    left_out = folder.path / f"left_out{suffix}.tsv"
    if dataset.left_out or left_out.exists():
        write_text(left_out, left_out_table(dataset.left_out))
    say(dataset.summary() + (f" (listed in {left_out})" if dataset.left_out else ""))
    for note in dataset.notes:
        say(note)


def _announce(context: Context) -> None:
    options, ranks = context.options, context.ranks
    reason = "" if context.hardware.on_gpu or options.no_cuda else "no GPU found: "
    say(f"{reason}using {context.hardware}" + (f", {ranks.count} ranks" if ranks.count > 1 else ""))
    if not options.no_val and not context.dataset.samples(VALIDATION):
        say("there are no validation videos, so nothing is validated")
    n_samples = len(context.dataset.samples(TRAINING))
    if not options.no_train and options.rules.n_batches(n_samples, options.batch_size) == 0:
        say(f"as in the Lua, {counted(n_samples, 'sample')} make no batch of {options.batch_size}: nothing is learnt")
    say("run")


def _train(context: Context, start: Start) -> dict[str, Tree]:
    if start.progress.position.epoch > context.options.n_epochs:
        say(f"{start.progress.position} is done already; raise --n_epochs to train on")
    training = Training(context, start.state)
    start.state.clear()  # the learner has what it needs
    with catching_signals() as context.signals:
        training.run()
    return training.learner.trees()


def _evaluate(context: Context, start: Start) -> dict[str, Tree]:
    options = context.options
    variants = ("", "_ema") if options.ema and "network_ema" in start.state else ("",)
    trees = {variant: start.state[f"network{variant}"] for variant in variants}
    if not options.no_val and context.dataset.samples(VALIDATION):
        position = start.progress.position
        epoch = position.epoch - (position.batches == 0)
        validation = Validation(context)
        validation.queue(epoch, lambda: trees)
        context.queue.synchronize()
        validation.write_preview("evaluation")
        if context.ranks.first:
            log = Logger(
                context.folder.path / ("val_eval.log" if context.folder.holds_run() else "val.log"),
                COLUMNS["val"],
            )
            log.add([epoch, validation.scores[""]["loss"], validation.scores[""]["top1"], options.learning_rate])
    return trees
