"""The steps that `train` takes before its first batch, with nothing written."""

import os
import tempfile
from dataclasses import replace
from typing import TYPE_CHECKING

from t7port.config.options import Options
from t7port.data.dataset import SUBSETS, Dataset, load_dataset
from t7port.data.requirements import require_runnable
from t7port.tasks.task_queue import TaskQueue
from t7port.training.launch import require_extras

if TYPE_CHECKING:
    from t7port.training.checkpoints.start import Start

# Flags that can only be judged with the model at hand. Without them, torch is not imported and nothing is downloaded.
MODEL_FLAGS = {
    *("model", "premodel_path", "pretrained_2d", "continue_from", "begin_epoch"),
    *("no_train", "result_path", "class_weights", "transform"),
}


class Rehearsal:
    """Making it loads the dataset, or its first fold. `finish` raises whatever else `train` would."""

    def __init__(self, options: Options, queue: TaskQueue) -> None:
        require_extras(options)
        self._asked, self._queue = options, queue
        self._start, self.dataset = self._load(min(options.folds, 1))
        self.options = self._start.options if self._start else options

    def finish(self) -> None:
        self._judge(self._start, self.dataset)
        for fold in range(2, self._asked.folds + 1):
            self._judge(*self._load(fold))

    def _load(self, fold: int) -> tuple["Start | None", Dataset]:
        options = self._asked
        if not options.given & MODEL_FLAGS:
            return None, load_dataset(options, SUBSETS, self._queue, fold=fold)
        from t7port.training.checkpoints.start import find_start

        with tempfile.TemporaryDirectory() as empty:
            # A run that happens to lie in ./results has nothing to do with this one.
            is_meant = options.given & {"result_path", "begin_epoch"} or options.no_train
            folder = options.result_path if is_meant else empty
            start = find_start(replace(options, result_path=os.path.join(folder, f"fold_{fold}") if fold else folder))
        return start, load_dataset(start.options, SUBSETS, self._queue, start.earlier_splits, start.resumed, fold)

    def _judge(self, start: "Start | None", dataset: Dataset) -> None:
        require_runnable(dataset, start.options if start else self._asked)
        if start:
            from t7port.training.checkpoints.start import with_classes
            from t7port.training.run import check_before_writing

            check_before_writing(with_classes(start, dataset))
