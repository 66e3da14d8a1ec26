"""What every phase of a run works with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from t7port.config.options import Options
from t7port.data.batches import Batch, batch_job
from t7port.data.dataset import Dataset
from t7port.data.failures import Failures
from t7port.data.plans import ClipPlan
from t7port.runtime.hardware import Hardware
from t7port.runtime.ranks import Ranks
from t7port.runtime.signals import Signals
from t7port.tasks.task_queue import TaskQueue
from t7port.training.result_folder import ResultFolder


class Roll(NamedTuple):
    """What the ranks tell each other about a batch."""

    values: list[Any]  # one from each rank
    signal: int  # that any of them has caught


@dataclass
class Context:
    options: Options
    dataset: Dataset
    queue: TaskQueue
    folder: ResultFolder
    ranks: Ranks
    hardware: Hardware
    failures: Failures
    signals: Signals = field(default_factory=Signals)

    def load(self, plans: list[ClipPlan]) -> Callable[[], Batch]:
        """The job that loads this rank's part of a batch."""
        return batch_job(self.ranks.share(plans), self.options)

    def roll_call(self, batch: Batch, subset: str, value: Any) -> Roll:
        """Every rank learns of every failure and signal, so that all stop at the same batch."""
        values, failures, signals = zip(*self.ranks.gather((value, batch.failures, self.signals.number)))
        self.failures.add((error for errors in failures for error in errors), subset)
        return Roll(list(values), max(signals))
