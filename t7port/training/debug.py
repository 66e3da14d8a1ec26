"""`--debug`: a few steps of every phase, in one process and a folder of its own."""

import shutil
from dataclasses import replace
from pathlib import Path

from t7port.config.options import Options
from t7port.config.records import read_record
from t7port.data.annotations.entries import TRAINING, VALIDATION
from t7port.data.dataset import Dataset
from t7port.errors import InputError
from t7port.locking import locked_folder

STEPS = 3


def in_own_folder(options: Options) -> Options:
    """Also removes what the last `--debug` left there."""
    if options.begin_epoch > 1:
        raise InputError("--debug runs in a folder of its own, where --begin_epoch finds no model")
    folder = Path(options.result_path, "debug")
    if (folder / "opts.json").exists() and read_record(folder / "opts.json").get("debug"):
        with locked_folder(folder):
            shutil.rmtree(folder)
    changes = {"result_path": str(folder), "max_steps_per_epoch": STEPS, "n_threads": 0, "folds": 0}
    return replace(options, **changes, given=options.given | set(changes))  # type: ignore[arg-type]


def shortened(options: Options, dataset: Dataset, first_epoch: int) -> Options:
    """One epoch and the test. All but a few of the validation and test videos are removed from `dataset`."""
    for subset, videos in dataset.videos.items():
        if subset != TRAINING:
            del videos[STEPS:]
            dataset.listed[subset] = len(videos)
    dataset.background = ""  # or the test would go on to score whole recordings
    can_test = options.test_subset == "val" and bool(dataset.videos.get(VALIDATION))
    return replace(options, n_epochs=min(options.n_epochs, first_epoch), test_video=options.test_video or can_test)
