"""A frozen backbone gives the same features for the same clip, so they are computed once and kept in the cache."""

import os
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

import t7port
from t7port import cache, console
from t7port.config.options import Options
from t7port.data.batches import Batch, batch_job, precision_of
from t7port.data.plans import ClipPlan, batched, training_view
from t7port.data.samples import Sample
from t7port.errors import VideoError
from t7port.evaluation.batches import Feed, RankBatch
from t7port.models.architectures import linear_probe
from t7port.models.fast import rewrites
from t7port.models.fast.lanes import MOST_LANES
from t7port.models.model import Model

CACHE_KIND = "features"


def can_cache_features(model: Model, options: Options) -> bool:
    """Only where the backbone is frozen, and every epoch has the same clips."""
    if model.kind != linear_probe.KIND or options.no_train:
        return False
    changing = [f"--{name}" for name in ("color_jitter", "transform", "mixup", "cutmix") if getattr(options, name)]
    if not options.n_train_views:
        changing.append("--n_train_views 0")
    if changing:
        console.say(f"with {' and '.join(changing)} no clip comes twice, so every epoch computes its features anew")
    return not changing


class FeatureFeed(Feed):
    """Its batches hold the clips' features instead of their pixels. The backbone passes those through."""

    def __init__(self, feed: Feed, model: Model) -> None:
        super().__init__(feed.queue, feed.options, feed.hardware, feed.ranks, feed.failures)
        backbone = linear_probe.backbone_of(model)
        self._backbone = rewrites.for_inference(model, backbone, self.hardware.device)
        self._size, self._dtype = sum(backbone.sizes), precision_of(self.options)
        # Besides the clip, all that the features depend on.
        arithmetic = self.hardware.device.type, self.hardware.half, self.options.precision
        self._method = t7port.__version__, linear_probe.fingerprint(model), self.options.clip_shape, arithmetic
        self._known: dict[Hashable, NDArray[Any] | VideoError] = {}
        self._queued: set[Hashable] = set()

    def compute_ahead(self, samples: list[Sample], validation_plans: list[ClipPlan]) -> None:
        """What the first epochs would otherwise do, but with a progress bar."""
        views = range(self.options.n_train_views)
        plans = [training_view(sample, view, self.options) for sample in samples for view in views] + validation_plans
        missing = self._missing(self.ranks.share(plans))
        if missing:
            console.say(f"computing the features of {console.counted(len(missing), 'clip')}; later runs reuse them")
        with console.progress("features", len(missing), "clip") as bar:
            self._queue(missing, bar.update)
            self.queue.synchronize()
        self.ranks.all_gather(None)  # after which each rank finds the others' in the cache

    def add(self, plans: list[ClipPlan], subset: str, callback: Callable[[RankBatch], None]) -> None:
        own = self.ranks.share(plans)
        self._queue(self._missing(own), lambda count: None)
        self.queue.then(lambda: self.deliver(plans, subset, callback, self._batch(own)))

    def clip_of(self, plan: ClipPlan, inputs: Tensor) -> NDArray[Any]:
        return batch_job([plan], self.options)().inputs[0]

    def _missing(self, plans: Iterable[ClipPlan]) -> list[ClipPlan]:
        """Those whose features are neither in memory, in the cache, nor on their way."""
        missing = {}
        for plan in plans:
            if plan.key not in self._known and plan.key not in self._queued:
                if stored := cache.load(CACHE_KIND, self._cache_name(plan)):
                    self._known[plan.key] = np.frombuffer(stored, self._dtype)
                else:
                    missing[plan.key] = plan
        return list(missing.values())

    def _queue(self, plans: list[ClipPlan], note_progress: Callable[[int], object]) -> None:
        def compute(plans: list[ClipPlan], batch: Batch) -> None:
            if batch.kept:
                features = self.hardware.evaluate(self._backbone, self.hardware.put(batch.inputs)).numpy()
                for i, row in zip(batch.kept, features):
                    self._known[plans[i].key] = row
                    cache.store(CACHE_KIND, self._cache_name(plans[i]), row.tobytes())
            failed = [plan for i, plan in enumerate(plans) if i not in batch.kept]
            self._known |= {plan.key: error for plan, error in zip(failed, batch.failures, strict=True)}
            note_progress(len(plans))

        self._queued.update(plan.key for plan in plans)
        for few in batched(plans, self.evaluation_batch_size if self.hardware.on_gpu else MOST_LANES):
            self.queue.addjob(batch_job(few, self.options), partial(compute, few))

    def _batch(self, plans: list[ClipPlan]) -> Batch:
        found = [self._known[plan.key] for plan in plans]
        kept = [i for i, item in enumerate(found) if not isinstance(item, VideoError)]
        inputs = np.array([found[i] for i in kept], self._dtype).reshape(len(kept), self._size)
        failures = [item for item in found if isinstance(item, VideoError)]
        return Batch(inputs, np.array([plans[i].label for i in kept], np.int64), kept, failures)

    def _cache_name(self, plan: ClipPlan) -> str:
        return repr((self._method, plan.key, _stamps(plan.video.path)))


def _stamps(path: str) -> list[list[int]]:
    """They change when the video does. A folder's own stamp would miss a frame that is overwritten."""
    try:
        files = sorted(entry.path for entry in os.scandir(path)) if os.path.isdir(path) else [path]
        return [cache.stamp(file) for file in files]
    except OSError:
        return []  # loading it will fail, and say why
