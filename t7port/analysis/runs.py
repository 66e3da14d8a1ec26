"""A result folder, of the port or of the Lua, read whole."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from t7port.analysis.logs import COUNTERS, read_log
from t7port.config.records import read_record
from t7port.errors import InputError
from t7port.files import PathLike, read_json_object

LOGS = ("train", "val", "train_batch", "metrics", "metrics_batch")
TIDY_COLUMNS = ["run", "log", "epoch", "batch", "iter", "metric", "value"]


@dataclass
class Run:
    """Each log is a DataFrame, empty if the run has no such file. Files are read when first used."""

    path: Path
    name: str

    def log(self, name: str) -> pd.DataFrame:
        file = self.path / f"{name}.log"
        return read_log(file) if file.exists() else pd.DataFrame()

    train = cached_property(lambda self: self.log("train"))
    val = cached_property(lambda self: self.log("val"))
    train_batch = cached_property(lambda self: self.log("train_batch"))
    metrics = cached_property(lambda self: self.log("metrics"))
    metrics_batch = cached_property(lambda self: self.log("metrics_batch"))

    @cached_property
    def options(self) -> dict[str, Any]:
        return read_record(self.path / "opts.json") if (self.path / "opts.json").exists() else {}

    def _json(self, name: str) -> dict[str, Any]:
        return read_json_object(self.path / name) if (self.path / name).exists() else {}

    @cached_property
    def best(self) -> dict[str, Any]:
        return self._json("best.json")

    @cached_property
    def accuracy(self) -> dict[str, dict[str, Any]]:
        """The figures of --test_video, under 'val' or 'test'."""
        return {subset: found for subset in ("val", "test") if (found := self._json(f"{subset}_accuracy.json"))}

    @cached_property
    def events(self) -> dict[str, dict[str, Any]]:
        """The held-out recordings that --test_video scored whole, under 'val' or 'test'."""
        return {subset: found for subset in ("val", "test") if (found := self._json(f"{subset}_events.json"))}

    @cached_property
    def folds(self) -> list["Run"]:
        """The runs of --folds, in order."""
        folders = [path for path in self.path.glob("fold_*") if re.fullmatch("fold_[0-9]+", path.name)]
        folders.sort(key=lambda path: int(path.name.removeprefix("fold_")))
        return [Run(path, f"{self.name}/{path.name}") for path in folders if path.is_dir()]

    @cached_property
    def results(self) -> pd.DataFrame:
        """Each tested video's best classes: subset, video, rank (from 1), label, score."""
        rows = []
        for subset in ("val", "test"):
            try:
                for video, best in self._json(f"{subset}_video.json").get("results", {}).items():
                    for rank, found in enumerate(best, 1):
                        label = readable(found["label"]) if "label" in found else None
                        rows.append((subset, readable(video), rank, label, float(found["score"])))
            except (AttributeError, TypeError, KeyError, ValueError):
                raise InputError(
                    f"{self.path / subset}_video.json: not a list of labels and scores per video"
                ) from None
        return pd.DataFrame(rows, columns=["subset", "video", "rank", "label", "score"])

    def tidy(self, logs: Iterable[str] = LOGS) -> pd.DataFrame:
        """One row for each logged value, those of the folds included."""
        logs = list(logs)
        parts = [fold.tidy(logs) for fold in self.folds]
        for name in logs:
            frame = getattr(self, name) if name in LOGS else self.log(name)
            if not frame.empty:
                counters = [column for column in COUNTERS if column in frame]
                parts.append(frame.melt(counters, var_name="metric").assign(run=self.name, log=name))
        whole = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
        return whole.reindex(columns=TIDY_COLUMNS).astype(dict.fromkeys(("epoch", "batch", "iter"), "Int64"))


def readable(name: object) -> str:
    """A name as text that can be drawn and stored: bytes of a file name that are not UTF-8 are escaped."""
    return str(name).encode("utf-8", "backslashreplace").decode()


def by_epoch(log: pd.DataFrame, column: str) -> pd.Series | None:
    """A column of a log, if it has one. Forks of 3D-ResNets-PyTorch call the accuracy `prec1`, in percent."""
    if column == "acc" and "prec1" in log:
        log = log.assign(acc=log["prec1"] / 100)
    if column == "wait" and {"data_wait", "step_time"} <= set(log.columns):
        log = log.assign(wait=log["data_wait"] / (log["data_wait"] + log["step_time"]))
    if not {"epoch", column} <= set(log.columns):
        return None
    series = log.dropna(subset="epoch").set_index("epoch")[column]
    return series if len(series) else None


def read_run(folder: PathLike) -> Run:
    path = Path(os.path.abspath(folder))
    if not path.is_dir():
        raise InputError(f"{folder}: no such result folder")
    if not any(next(path.glob(pattern), None) for pattern in ("*.log", "opts.json", "*_video.json")):
        raise InputError(f"{folder}: not a result folder; it has no .log, opts.json or *_video.json")
    return Run(path, readable(path.name))


def named_runs(folders: Iterable[PathLike]) -> list[Run]:
    """Runs named by as much of their paths as tells them apart."""
    if isinstance(folders, str | os.PathLike):
        folders = [folders]
    runs = list({run.path: run for run in map(read_run, folders)}.values())
    if len({run.name for run in runs}) < len(runs):
        common = os.path.commonpath([run.path.parent for run in runs])
        for run in runs:
            run.name = readable(os.path.relpath(run.path, common))
    return runs


def read_runs(folders: Iterable[PathLike], logs: Iterable[str] = LOGS) -> pd.DataFrame:
    """Several runs in one frame: run, log, epoch, batch, iter, metric, value."""
    names = list(logs)
    return pd.concat([run.tidy(names) for run in named_runs(folders)], ignore_index=True)
