"""Starting a run. Whatever can be checked without torch is checked here, before it is imported."""

import os
from pathlib import Path
from typing import Any

from t7port.config.options import Options
from t7port.config.settings import for_debugging, make_options, with_schedule
from t7port.data.batches import start_loaders
from t7port.data.dataset import Dataset
from t7port.data.requirements import dataset_for_run
from t7port.data.split_record import SplitRecord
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
    earlier = []
    for path in filter(None, (options.premodel_path, options.continue_from, options.result_path)):
        folder = os.path.dirname(path) if os.path.isfile(path) or path.endswith(".pt") else path
        if record := SplitRecord.of_run(folder.removesuffix("/checkpoints")):
            earlier.append(record)
    return dataset_for_run(options, queue, earlier, resuming=True)
