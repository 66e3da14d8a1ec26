"""Where a result folder keeps its models and checkpoints."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from t7port.config.records import read_record
from t7port.errors import InputError
from t7port.files import PathLike, read_json_object

CHECKPOINT_NAME = re.compile(r"epoch_(\d+)(?:_batch_(\d+))?\.pt")
MODEL_NAME = re.compile(r"model_(\d+)(_ema)?\.(?:t7|pt)")


class Position(NamedTuple):
    """How far a run has come: `batches` of `epoch` are done, and all earlier epochs."""

    epoch: int = 1
    batches: int = 0

    @property
    def last_epoch_trained(self) -> int:
        """In whole or in part."""
        return self.epoch if self.batches else self.epoch - 1

    def __str__(self) -> str:
        return f"batch {self.batches} of epoch {self.epoch}" if self.batches else f"epoch {self.epoch - 1}"


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    def record(self) -> dict[str, Any]:
        """The stored options; none if there are none."""
        return read_record(self.path / "opts.json") if (self.path / "opts.json").exists() else {}

    def json(self, name: str) -> dict[str, Any]:
        return read_json_object(self.path / name) if (self.path / name).exists() else {}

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

    def models(self, suffix: str = "") -> dict[int, Path]:
        """The files `model_N.t7` or `model_N.pt` by epoch, oldest first."""
        matches = ((MODEL_NAME.fullmatch(path.name), path) for path in self.path.glob("model_*"))
        return dict(sorted((int(match[1]), path) for match, path in matches if match and (match[2] or "") == suffix))

    def newest_model(self) -> Path | None:
        saved = self.checkpoints() | {Position(epoch + 1): path for epoch, path in self.models().items()}
        return saved[max(saved)] if saved else None

    def scored_model(self) -> Path:
        """The model whose accuracy the run reports: the one that `--test_video` scored, or else the newest."""
        for subset in ("val", "test"):
            name = self.json(f"{subset}_accuracy.json").get("model")
            if isinstance(name, str):
                if not (self.path / name).exists():
                    raise InputError(f"{self.path}: {name}, the model that was scored, is gone; name a model's file")
                return self.path / name
        if newest := self.newest_model():
            return newest
        hint = "; name one of its fold_N folders" if (self.path / "fold_1").is_dir() else ""
        raise InputError(f"{self.path}: a folder with no model_N.t7, model_N.pt or checkpoint{hint}")


def epoch_of(path: Path) -> int | None:
    """The epoch of a model whose own file does not say, as far as its name or `best.json` does."""
    if match := MODEL_NAME.fullmatch(path.name):
        return int(match[1])
    if path.name in ("model_best.pt", "model_best_ema.pt"):
        return RunFolder(path.parent).json(path.stem.removeprefix("model_") + ".json").get("epoch")
    return None


def run_folder_of(model: Path) -> Path:
    """The folder whose run saved this model, if it has not been moved."""
    return model.parent.parent if model.parent.name == "checkpoints" else model.parent
