"""Writing a run's models and checkpoints."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

from t7port.config.training import CheckpointOptions
from t7port.errors import InputError
from t7port.evaluation.validation import Validated
from t7port.models.formats.checkpoint import State, state_of, write_checkpoint
from t7port.models.formats.reading import read_ema, read_model
from t7port.models.formats.run_folder import Position
from t7port.models.formats.t7 import write_t7
from t7port.models.formats.tree import NotInTorch7
from t7port.models.model import Model
from t7port.training.checkpoints.backbone import BackboneFile
from t7port.training.checkpoints.folder import ResultFolder
from t7port.training.checkpoints.progress import Progress

# For the model and its moving average: the log and columns that hold the validation loss and accuracy.
VALIDATION_COLUMNS = {"": ("val", "loss", "acc"), "_ema": ("metrics", "val_ema_loss", "val_ema_top1")}


class Saver:
    def __init__(
        self, folder: ResultFolder, options: CheckpointOptions, model: Model, data_fingerprint: int, is_fold: bool
    ) -> None:
        self.is_fold, self.backbone = is_fold, BackboneFile(model, folder.path.parent if is_fold else folder.path)
        self.folder, self.options, self.data_fingerprint = folder, options, data_fingerprint
        self._clock_at_save: float | None = None

    def is_due(self, clock: float) -> bool:
        """Whether it is time for a checkpoint within the epoch."""
        if self._clock_at_save is None:
            self._clock_at_save = clock
        return clock - self._clock_at_save > self.options.checkpoint_minutes * 60

    def save_checkpoint(self, learner_state: State, progress: Progress) -> None:
        path = self.folder.checkpoint_path(progress.position)
        # One that exists is this very state: the run was resumed from it, or saved it a moment ago.
        if self.folder.writes and not path.exists():
            state = learner_state | {"progress": progress.to_plain(), "data": self.data_fingerprint}
            write_checkpoint(path, self.backbone.leaving_out(state))
            self.folder.prune(self.options.keep_checkpoints)
        self._clock_at_save = None

    def save_models(self, models: list[Model]) -> None:
        """As `model_N.t7` where Torch7 has the layers, else as `model_N.pt`. Only a fold's leave a backbone out."""
        for model in models if self.folder.writes else ():
            stem = self.folder.path / f"model_{model.epoch}{model.file_suffix}"
            try:
                write_t7(stem.with_suffix(".t7"), model)
            except NotInTorch7:
                state = state_of(model)
                write_checkpoint(stem.with_suffix(".pt"), self.backbone.leaving_out(state) if self.is_fold else state)

    def save_if_best(self, validated: list[Validated]) -> bool:
        """Keep each model whose validation loss is its lowest yet. True if the first one's is."""
        improved = [self.folder.writes and result.loss < self._best_loss(result.model) for result in validated]
        for result, is_best in zip(validated, improved):
            if is_best:
                state = self.backbone.leaving_out(state_of(result.model))
                _write_best(self.folder, result.model, state, result.loss, result.top1)
        return improved[0]

    def _best_loss(self, model: Model) -> float:
        return self.folder.json(f"best{model.file_suffix}.json").get("loss", math.inf)


def _write_best(folder: ResultFolder, model: Model, state: State, loss: float, accuracy: float) -> None:
    write_checkpoint(folder.path / f"model_best{model.file_suffix}.pt", state)
    folder.write_json(f"best{model.file_suffix}.json", {"epoch": model.epoch, "loss": loss, "acc": accuracy})


def restore_best(folder: ResultFolder, current: Model, own_model: Any) -> None:
    """Where a run goes on from an earlier epoch without a best model, make it the best of those that are still saved.

    Otherwise the next epoch would count as the best, however bad it is.
    """
    for suffix, (log, loss_column, accuracy_column) in VALIDATION_COLUMNS.items():
        if folder.json(f"best{suffix}.json") or not folder.rows(f"{log}.log"):
            continue
        if suffix and not current.options.get("ema"):
            continue
        from t7port.analysis.logs import read_log  # pandas is slow to import

        rows = read_log(folder.path / f"{log}.log").dropna(subset=loss_column).sort_values(loss_column, kind="stable")
        for epoch, loss, accuracy in zip(rows["epoch"], rows[loss_column], rows[accuracy_column]):
            if model := _saved_model(folder, int(epoch), suffix, own_model):
                labels, options = model.labels or current.labels, current.options | model.options
                model = replace(model, labels=labels, options=options)
                _write_best(folder, model, state_of(model), loss, accuracy)
                break


def _saved_model(folder: ResultFolder, epoch: int, suffix: str, own_model: Any) -> Model | None:
    for path in filter(None, (folder.checkpoints().get(Position(epoch + 1)), folder.models(suffix).get(epoch))):
        with suppress(InputError):  # damaged, or from before the average was kept
            return replace(read_ema(path, own_model) if suffix else read_model(path, own_model), epoch=epoch)
    return None
