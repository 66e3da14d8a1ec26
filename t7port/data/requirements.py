"""What a run needs of its data. `train` and `check` refuse the same things."""

from collections.abc import Sequence

from t7port.config.options import Options
from t7port.data.annotations.entries import TESTING, TRAINING, VALIDATION
from t7port.data.annotations.folders import describe_layout
from t7port.data.dataset import Dataset, load_dataset
from t7port.data.split_record import SplitRecord
from t7port.errors import InputError
from t7port.tasks.task_queue import TaskQueue


def tested_subset(options: Options) -> str:
    return VALIDATION if options.test_subset == "val" else TESTING


def dataset_for_run(
    options: Options, queue: TaskQueue, earlier: Sequence[SplitRecord] = (), resuming: bool = False, fold: int = 0
) -> Dataset:
    dataset = load_dataset(options, _used_subsets(options), queue, earlier, resuming, fold)
    require_runnable(dataset, options)
    return dataset


def require_runnable(dataset: Dataset, options: Options) -> None:
    needed = _needed_subsets(options)
    for subset in _used_subsets(options):
        # Validation videos that were promised and are all absent mean a wrong path, not a wish to do without.
        if subset in needed or dataset.listed[subset]:
            dataset.require(subset)
    n_labels = len(dataset.labels)
    source = ", ".join(options.annotation_paths) or options.video_path
    if n_labels < 2 and not options.no_train:
        layout = f". Classes are the folders in --video_path. {describe_layout(source)}"
        raise InputError(
            f"{source}: training needs at least two classes, and there is {n_labels}: {dataset.labels}"
            + ("" if options.annotation_paths else layout)
        )
    keeps_classifier = options.no_train or options.begin_epoch > 1 or options.continue_from
    n_classes = options.n_classes or (n_labels if keeps_classifier else options.rules.n_classes(n_labels))
    if n_classes < n_labels:
        raise InputError(f"--n_classes {n_classes} is too small: {source} has {n_labels} labels")


def _needed_subsets(options: Options) -> list[str]:
    needed = []
    if not options.no_train:
        needed.append(TRAINING)
    if (options.no_train and not options.test_video) or options.lr_schedule == "plateau" or options.folds:
        needed.append(VALIDATION)
    if options.test_video:
        needed.append(tested_subset(options))
    return needed


def _used_subsets(options: Options) -> list[str]:
    used = _needed_subsets(options)
    if not options.no_val or options.debug:
        used.append(VALIDATION)
    return list(dict.fromkeys(used))
