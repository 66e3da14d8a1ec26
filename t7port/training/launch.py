"""Starting a run. Whatever can be checked without torch is checked here, before it is imported."""

import os
from pathlib import Path
from typing import Any

from t7port.config.options import Options
from t7port.config.settings import for_debugging, make_options, with_schedule
from t7port.data.annotations.entries import TESTING, TRAINING, VALIDATION, Annotation
from t7port.data.batches import start_loaders
from t7port.data.dataset import Dataset, annotation_for, load_dataset, tested_subset
from t7port.errors import InputError
from t7port.tasks.task_queue import TaskQueue


def train(**flags: Any) -> Path:
    """Train, validate and test as the command line does. Returns the result folder."""
    options = with_schedule(make_options(**flags))
    if options.debug:
        options = for_debugging(options)
    run(options)
    return Path(options.result_path)


def run(options: Options) -> None:
    for name in ("premodel_path", "continue_from"):
        if (path := getattr(options, name)) and not os.path.exists(path):
            raise InputError(f"{path}: no such file or folder (--{name})")
    with start_loaders(options) as queue:
        dataset = _dataset(options, queue)

        from t7port.runtime import ranks as distributed
        from t7port.training import session

        team = distributed.team_to_start(options)
        if team is None:
            session.run(options, dataset, queue)
            return
    distributed.start(team, run, options)  # each rank comes back here, and finds the scan cached


def _dataset(options: Options, queue: TaskQueue) -> Dataset:
    annotation = annotation_for(options)
    _check_classes(options, annotation)
    needed = {TRAINING: not options.no_train, VALIDATION: False, TESTING: False}
    needed[tested_subset(options)] |= options.test_video
    needed[VALIDATION] |= (options.no_train and not options.test_video) or options.lr_schedule == "plateau"
    subsets = [s for s in needed if needed[s] or (s == VALIDATION and (not options.no_val or options.debug))]
    dataset = load_dataset(options, annotation, subsets, queue)
    for subset in subsets:
        # Validation videos that were promised and are all absent mean a wrong path, not a wish to do without.
        if needed[subset] or dataset.listed[subset]:
            dataset.require(subset)
    return dataset


def _check_classes(options: Options, annotation: Annotation) -> None:
    n_labels = len(annotation.labels)
    source = ", ".join(options.annotation_paths) or options.video_path
    if n_labels < 2 and not options.no_train:
        raise InputError(f"{source}: training needs at least two classes, and there is {n_labels}: {annotation.labels}")
    keeps_classifier = options.no_train or options.begin_epoch > 1 or options.continue_from
    n_classes = options.n_classes or (n_labels if keeps_classifier else options.rules.n_classes(n_labels))
    if n_classes < n_labels:
        raise InputError(f"--n_classes {n_classes} is too small: {source} has {n_labels} labels")
