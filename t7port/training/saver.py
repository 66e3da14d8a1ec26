"""Writing a run's models and checkpoints."""

import math
import os
import shutil
import time

from t7port.config.settings import to_record
from t7port.errors import T7portError
from t7port.files import replacing, write_json
from t7port.models.formats.checkpoint import State, map_tensors, write_checkpoint, write_shards
from t7port.models.formats.storage import dtype_of, write_t7
from t7port.training.context import Context
from t7port.training.learner import Learner, own_part
from t7port.training.progress import Progress


class Saver:
    """Every rank calls these methods, as a sharded model needs them all; only the first writes."""

    def __init__(self, context: Context) -> None:
        self.context, self.folder, self.ranks = context, context.folder, context.ranks
        self.about: State = {"labels": context.dataset.labels, "options": to_record(context.options)}
        self.saved_at = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self.saved_at > self.context.options.checkpoint_minutes * 60

    def require_finite(self, learner: Learner, progress: Progress) -> None:
        if not all(self.ranks.gather(learner.is_finite())):
            raise T7portError(
                f"the weights are not finite after {progress.position}. The checkpoints so far are intact; "
                "try a lower --learning_rate, or --clip_grad"
            )

    def checkpoint(self, learner: Learner, progress: Progress) -> None:
        state: State = {**learner.state(own_part), **self.about, "progress": progress.to_state()}
        state["data"] = self.context.dataset.fingerprint
        path = self.folder.checkpoint_path(progress.position)
        shards = self.ranks.gather_to_first(map_tensors(state, lambda t: t.cpu())) if learner.sharded else []
        # One that exists is this very state: the run was resumed from it, or saved it a moment ago.
        if self.ranks.first and not path.exists():
            if shards:
                write_shards(path, shards)
            else:
                write_checkpoint(path, state)
            self.folder.prune(self.context.options.keep_checkpoints)
        self.saved_at = time.monotonic()

    def t7(self, learner: Learner, epoch: int) -> None:
        for variant, tree in learner.trees().items():
            if self.ranks.first:
                path = self.folder.path / f"model_{epoch}{variant}.t7"
                write_t7(path, tree, dtype_of(self.context.options), **self.about)

    def best(self, learner: Learner, epoch: int, scores: dict[str, dict[str, float]]) -> bool:
        """Keep each network whose validation loss is its lowest yet. True if the plain one's is."""
        improved = []
        for variant, tree in learner.trees().items() if scores else ():
            loss = scores[variant]["loss"]
            if self.ranks.first and loss < self.folder.best(variant).get("loss", math.inf):
                write_checkpoint(self.folder.path / f"model_best{variant}.pt", {"network": tree, **self.about})
                figures = {"epoch": epoch, "loss": loss, "acc": scores[variant]["top1"]}
                write_json(self.folder.path / f"best{variant}.json", figures)
                improved.append(variant)
        return "" in improved

    def deliver(self) -> None:
        """SageMaker keeps what is in SM_MODEL_DIR as the job's model."""
        target = os.environ.get("SM_MODEL_DIR")
        if not target or not self.ranks.first or os.path.abspath(target) == str(self.folder.path):
            return
        patterns = (
            "model_best*.pt",
            "best*.json",
            "opts.json",
            f"model_{self.context.options.n_epochs}[._]*",
        )
        for path in (path for pattern in patterns for path in self.folder.path.glob(pattern)):
            with open(path, "rb") as source, replacing(os.path.join(target, path.name)) as copy:
                shutil.copyfileobj(source, copy)
