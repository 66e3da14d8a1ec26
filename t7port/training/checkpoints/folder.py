"""Writing to a result folder. Nothing here destroys a result: what is replaced is set aside."""

import os
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

from t7port.console import say
from t7port.errors import InputError
from t7port.files import PathLike, json_bytes, remove, replacing, write_json
from t7port.models.formats.run_folder import Position, RunFolder
from t7port.models.model import Model

EPOCH_LOGS = ("train.log", "val.log", "metrics.log")
BATCH_LOGS = ("train_batch.log", "metrics_batch.log")
MODEL_SUFFIXES = ("", "_ema")  # of the files of the model and of its moving average
MID_EPOCH_CHECKPOINTS = 2  # one more than is needed, in case the newest is damaged


class ResultFolder(RunFolder):
    def __init__(self, path: PathLike, writes: bool = True) -> None:
        """Of several ranks, only the first `writes`."""
        super().__init__(path)
        self.writes = writes

    def rows(self, log: str) -> list[bytes]:
        """A log's lines, less the header."""
        return (self.path / log).read_bytes().splitlines(True)[1:] if (self.path / log).exists() else []

    def holds_folds(self) -> bool:
        return (self.path / "fold_1/opts.json").exists()

    def holds_run(self) -> bool:
        """Whether anything has been trained here."""
        logs = (self.path / name for name in ("train.log", "train_batch.log"))
        has_rows = any(log.exists() and log.stat().st_size for log in logs)
        return bool(has_rows or self.checkpoints() or self.models() or self.holds_folds())

    def owns(self, file: Path) -> bool:
        """Whether a model's file is one of this run's current ones."""
        return file.resolve().parent in (self.path.resolve(), self.path.resolve() / "checkpoints")

    def file_of(self, model: Model) -> Path | None:
        """The file to name in results: `model_N` for the run's own weights after epoch N, if that was saved."""
        if model.epoch is None or (model.path and (not self.owns(model.path) or "_batch_" in model.path.name)):
            return model.path
        checkpoint = self.checkpoints().get(Position(model.epoch + 1))
        return self.models(model.file_suffix).get(model.epoch) or model.path or checkpoint

    def name_of(self, model: Model) -> str:
        """Relative for one of the run's own, so that the folder can move."""
        if model.path is None:
            return ""
        if self.owns(model.path):
            return str(model.path.resolve().relative_to(self.path.resolve()))
        return os.path.abspath(model.path)

    def write_json(self, name: str, content: Any, indent: int | None = 1, keep_old: bool = False) -> None:
        """With `keep_old`, a file that holds something else is set aside first."""
        if not self.writes:
            return
        if keep_old and (self.path / name).exists():
            if (self.path / name).read_bytes() == json_bytes(content, indent):
                return
            self.set_aside(self.path / name)
        write_json(self.path / name, content, indent)

    def prune(self, keep: int) -> None:
        """Keep the newest checkpoints of whole epochs, the initial one, and the newest from within the next epoch."""
        saved = self.checkpoints()
        whole = [position for position in saved if position.batches == 0]
        within = [position for position in saved if position > max(whole, default=Position(0))]
        kept = {Position(), *whole[-keep:], *within[-min(keep, MID_EPOCH_CHECKPOINTS) :]}
        for position, path in saved.items():
            if position not in kept:
                remove(path)

    @cached_property
    def _aside(self) -> Path:
        parent = self.path / "replaced"
        taken = (int(path.name) for path in parent.glob("*") if path.name.isdecimal())
        folder = parent / str(max(taken, default=0) + 1)
        folder.mkdir(parents=True)
        say(f"what this command replaces is set aside in {folder}")
        return folder

    def set_aside(self, *paths: Path, copy: bool = False) -> None:
        for path in paths:
            if path.exists():
                (shutil.copy if copy else shutil.move)(path, self._aside / path.name)

    def rewind(self, position: Position, rows_in_epoch: int) -> None:
        """Set aside everything from after `position`, at which its epoch had logged so many batches."""
        # Checkpoints first: if this is cut short, no later start may find one whose rows are gone.
        self.set_aside(*(path for later, path in reversed(self.checkpoints().items()) if later > position))
        for suffix in MODEL_SUFFIXES:
            self.set_aside(*(path for epoch, path in self.models(suffix).items() if epoch >= position.epoch))
            if self.json(f"best{suffix}.json").get("epoch", 0) >= position.epoch:
                self.set_aside(self.path / f"model_best{suffix}.pt", self.path / f"best{suffix}.json")
        for log in (*EPOCH_LOGS, *BATCH_LOGS):
            self._cut(log, position.epoch, rows_in_epoch if log in BATCH_LOGS else 0)

    def set_aside_scores(self) -> None:
        """Test results describe weights that training is about to leave behind."""
        for subset in ("val", "test"):
            for kind in ("video", "accuracy", "events"):
                self.set_aside(*(self.path / f"{subset}_{kind}{suffix}.json" for suffix in MODEL_SUFFIXES))

    def _cut(self, log: str, epoch: int, rows_in_epoch: int) -> None:
        """Keep the rows before `epoch`, and so many of its own."""
        path = self.path / log
        lines = path.read_bytes().splitlines(True) if path.exists() else []
        if not lines:
            return
        names = lines[0].removeprefix(b"\xef\xbb\xbf").rstrip().split(b"\t")
        kept = 1 if lines[0].endswith(b"\n") else 0
        for line in lines[1:]:
            if not line.endswith(b"\n"):
                break
            try:
                row_epoch = float(line.split(b"\t")[names.index(b"epoch")]) if line.strip() else 0
            except (ValueError, IndexError):
                raise InputError(f"{path}, line {kept + 1}: not a row of a training log") from None
            if row_epoch == epoch:
                rows_in_epoch -= 1
            if row_epoch > epoch or rows_in_epoch < 0:
                break
            kept += 1
        if kept < len(lines):
            with replacing(self._aside / log) as file:
                file.writelines([lines[0], *lines[max(kept, 1) :]])
            os.truncate(path, sum(map(len, lines[:kept])))
