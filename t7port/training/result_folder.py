"""The files of a run. Nothing here destroys a result: what is replaced is set aside."""

import os
import re
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from t7port.config.settings import read_record
from t7port.console import say
from t7port.errors import InputError
from t7port.files import read_json_object, remove, replacing

EPOCH_LOGS = ("train.log", "val.log", "metrics.log")
BATCH_LOGS = ("train_batch.log", "metrics_batch.log")
CHECKPOINT_NAME = re.compile(r"epoch_(\d+)(?:_batch_(\d+))?\.pt")
T7_NAME = re.compile(r"model_(\d+)(_ema)?\.t7")


class Position(NamedTuple):
    """How far a run has come: `batches` of `epoch` are done, and all earlier epochs."""

    epoch: int = 1
    batches: int = 0

    def __str__(self) -> str:
        return f"batch {self.batches} of epoch {self.epoch}" if self.batches else f"epoch {self.epoch - 1}"


class ResultFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path)

    def record(self) -> dict[str, Any]:
        """The stored options; none if there are none."""
        return read_record(self.path / "opts.json") if (self.path / "opts.json").exists() else {}

    def rows(self, log: str) -> list[bytes]:
        """A log's lines, less the header."""
        return (self.path / log).read_bytes().splitlines(True)[1:] if (self.path / log).exists() else []

    def holds_run(self) -> bool:
        logs = (self.path / name for name in ("train.log", "train_batch.log"))
        return bool(self.checkpoints() or self.t7_models() or any(log.exists() and log.stat().st_size for log in logs))

    def checkpoint_path(self, position: Position) -> Path:
        epoch, batches = position
        name = f"epoch_{epoch:04d}_batch_{batches:06d}.pt" if batches else f"epoch_{epoch - 1:04d}.pt"
        return self.path / "checkpoints" / name

    def checkpoints(self) -> dict[Position, Path]:
        """Oldest first."""
        found = {}
        for path in self.path.glob("checkpoints/epoch_*"):
            if match := CHECKPOINT_NAME.fullmatch(path.name):
                epoch = int(match[1])
                found[Position(epoch, int(match[2])) if match[2] else Position(epoch + 1)] = path
        return dict(sorted(found.items()))

    def t7_models(self) -> dict[int, Path]:
        """By epoch, oldest first."""
        matches = ((T7_NAME.fullmatch(path.name), path) for path in self.path.glob("model_*.t7"))
        return dict(sorted((int(match[1]), path) for match, path in matches if match and not match[2]))

    def prune(self, keep: int) -> None:
        prunable = [path for position, path in self.checkpoints().items() if position != Position()]
        for path in prunable[:-keep]:
            remove(path)

    def best(self, variant: str) -> dict[str, Any]:
        path = self.path / f"best{variant}.json"
        return read_json_object(path) if path.exists() else {}

    @cached_property
    def _aside(self) -> Path:
        parent = self.path / "replaced"
        taken = (int(path.name) for path in parent.glob("*") if path.name.isdecimal())
        folder = parent / str(max(taken, default=0) + 1)
        folder.mkdir(parents=True)
        say(f"what this run replaces is set aside in {folder}")
        return folder

    def set_aside(self, *paths: Path, copy: bool = False) -> None:
        for path in paths:
            if path.exists():
                (shutil.copy if copy else shutil.move)(path, self._aside / path.name)

    def rewind(self, position: Position, rows_in_epoch: int) -> None:
        """Set aside everything from after `position`, at which its epoch had logged so many batches."""
        # Checkpoints first: if this is cut short, no later start may find one whose rows are gone.
        self.set_aside(*(path for later, path in reversed(self.checkpoints().items()) if later > position))
        for path in self.path.glob("model_*.t7"):
            if (match := T7_NAME.fullmatch(path.name)) and int(match[1]) >= position.epoch:
                self.set_aside(path)
        for variant in ("", "_ema"):
            if self.best(variant).get("epoch", 0) >= position.epoch:
                self.set_aside(self.path / f"model_best{variant}.pt", self.path / f"best{variant}.json")
        for log in (*EPOCH_LOGS, *BATCH_LOGS):
            self._cut(log, position.epoch, rows_in_epoch if log in BATCH_LOGS else 0)

    def set_aside_scores(self) -> None:
        """Test results describe weights that training is about to leave behind."""
        for subset in ("val", "test"):
            for kind in ("video", "accuracy"):
                self.set_aside(*(self.path / f"{subset}_{kind}{variant}.json" for variant in ("", "_ema")))

    def _cut(self, log: str, epoch: int, rows_in_epoch: int) -> None:
        path = self.path / log
        lines = path.read_bytes().splitlines(True) if path.exists() else []
        if not lines:
            return
        names = lines[0].removeprefix(b"\xef\xbb\xbf").rstrip().split(b"\t")
        kept = int(lines[0].endswith(b"\n"))
        for line in lines[1:]:
            if not line.endswith(b"\n"):
                break
            try:
                row_epoch = float(line.split(b"\t")[names.index(b"epoch")]) if line.strip() else 0
            except (ValueError, IndexError):
                raise InputError(f"{path}, line {kept + 1}: not a row of a training log") from None
            rows_in_epoch -= row_epoch == epoch
            if row_epoch > epoch or rows_in_epoch < 0:
                break
            kept += 1
        if kept < len(lines):
            with replacing(self._aside / log) as file:
                file.writelines([lines[0], *lines[max(kept, 1) :]])
            os.truncate(path, sum(map(len, lines[:kept])))
