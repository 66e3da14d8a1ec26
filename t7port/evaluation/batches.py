"""Batches on their way from the loaders to a network, shared out among the ranks."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from t7port.config.clips import LoaderOptions
from t7port.data.batches import Batch, batch_job
from t7port.data.failures import Failures
from t7port.data.plans import ClipPlan, batched
from t7port.errors import Interrupted
from t7port.runtime.hardware import Hardware
from t7port.runtime.ranks import Ranks
from t7port.runtime.signals import Signals
from t7port.tasks.task_queue import TaskQueue


class RankBatch(NamedTuple):
    """This rank's clips, on its device, and what every rank knows about the whole batch."""

    inputs: Tensor
    targets: Tensor
    kept: list[int]  # which of the plans loaded, over all ranks in their order
    labels: list[int]  # of those
    counts: list[int]  # of each rank's clips
    signal: int  # that any rank has caught; 0 for none
    arrived: float  # by this rank's `time.perf_counter`
    upload_time: float  # seconds
    clock: float  # `arrived` on the first rank, for decisions that all must share


class Feed:
    def __init__(
        self, queue: TaskQueue, options: LoaderOptions, hardware: Hardware, ranks: Ranks, failures: Failures
    ) -> None:
        self.queue, self.options, self.hardware, self.ranks, self.failures = queue, options, hardware, ranks, failures
        self.signals = Signals()
        self.evaluation_batch_size = options.test_batch_size or options.batch_size

    def add(self, plans: list[ClipPlan], subset: str, callback: Callable[[RankBatch], None]) -> None:
        """Queue a batch."""
        self.queue.addjob(
            batch_job(self.ranks.share(plans), self.options), partial(self.deliver, plans, subset, callback)
        )

    def deliver(self, plans: list[ClipPlan], subset: str, callback: Callable[[RankBatch], None], batch: Batch) -> None:
        """Every rank learns of every failure and signal, so that all stop at the same batch."""
        arrived, own = time.perf_counter(), self.ranks.share(range(len(plans)))
        report = [own[i] for i in batch.kept], batch.failures, self.signals.number, arrived
        parts, failures, signals, clocks = zip(*self.ranks.all_gather(report))
        self.failures.add((error for errors in failures for error in errors), subset)
        kept = [i for part in parts for i in part]
        labels, counts = [plans[i].label for i in kept], [len(part) for part in parts]
        inputs, targets = self.hardware.put(batch.inputs), self.hardware.put(batch.targets)
        times = arrived, time.perf_counter() - arrived, clocks[0]
        callback(RankBatch(inputs, targets, kept, labels, counts, max(signals), *times))

    def clip_of(self, plan: ClipPlan, inputs: Tensor) -> NDArray[Any]:
        """The pixels behind one row of a batch's inputs."""
        return inputs.cpu().numpy()

    def add_evaluation(
        self,
        plans: Iterable[ClipPlan],
        subset: str,
        networks: list[nn.Module],
        callback: Callable[[list[int], list[Tensor], RankBatch], None],
    ) -> None:
        """Queue clips to be passed through `networks`, which are looked at only when a batch arrives.

        `callback` gets the numbers of the clips that loaded, each network's outputs for them, and the batch.
        """

        def evaluate(first_number: int, batch: RankBatch) -> None:
            if batch.signal:
                raise Interrupted(batch.signal)
            own = [self.hardware.evaluate(network, batch.inputs) for network in networks] if len(batch.inputs) else []
            by_rank = [outputs for outputs in self.ranks.all_gather(own) if outputs]
            if batch.kept:
                callback([first_number + i for i in batch.kept], [torch.cat(parts) for parts in zip(*by_rank)], batch)

        for i, batch_plans in enumerate(batched(plans, self.evaluation_batch_size)):
            self.add(batch_plans, subset, partial(evaluate, i * self.evaluation_batch_size))
