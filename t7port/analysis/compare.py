"""Whether two runs agree."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from t7port.analysis.logs import COUNTERS
from t7port.analysis.runs import Run, readable
from t7port.config.options import FLAGS
from t7port.config.records import is_lua_record
from t7port.errors import InputError

COMPARED = ("train_batch", "train", "val")  # in the order in which an epoch writes them
SCORE_ROUNDING = 1e-6  # scores are float32, of which the logs' five digits say nothing


class Parting(NamedTuple):
    when: tuple[float, ...]  # for ordering
    text: str


@dataclass
class Comparison:
    lines: list[str] = field(default_factory=list)
    partings: list[Parting] = field(default_factory=list)
    options: dict[str, tuple[Any, Any]] = field(default_factory=dict)

    @property
    def agree(self) -> bool:
        return not self.partings

    def __str__(self) -> str:
        verdict = "The runs agree." if self.agree else f"The runs differ. They first part at {min(self.partings).text}"
        options = [f"  {name}: {a!r} against {b!r}" for name, (a, b) in self.options.items()]
        return "\n".join([verdict, *self.lines, *(["Options that differ:"] if options else []), *options])


def compare(a: Run, b: Run, tolerance: float = 0.0) -> Comparison:
    """Values agree if they are within `tolerance` of each other, relative to the larger."""
    for run in (a, b):
        if run.folds:
            raise InputError(f"{run.path}: holds folds; compare one of them, such as {run.folds[0].path}")
    result = Comparison(options=differing_options(a.options, b.options))
    for order, name in enumerate(COMPARED):
        if not (getattr(a, name).empty and getattr(b, name).empty):
            _compare_log(result, name, order, a, b, tolerance)
    if not (a.results.empty or b.results.empty):
        _compare_results(result, a.results, b.results, max(tolerance, SCORE_ROUNDING))
    if not result.lines:
        raise InputError(f"{a.path} and {b.path}: there are no logged rows or results to compare")
    return result


def differing_options(a: dict[str, Any], b: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    if not a or not b:
        return {}
    a, b = _in_effect(a), _in_effect(b)
    pairs = {name: (a.get(name), b.get(name)) for name in {**a, **b}}
    skipped = ("result_path", "scales", "given", *(() if a.get("dataset") and b.get("dataset") else ("dataset",)))
    return {
        name: pair
        for name, pair in sorted(pairs.items())
        if name not in skipped and str(_plain(pair[0])) != str(_plain(pair[1]))
    }


def options_table(runs: list[Run]) -> dict[str, list[Any]]:
    """Each option in which the runs differ, with its value in each. It is None where a run has no `opts.json`."""
    records = [run.options for run in runs if run.options]
    names = sorted({name for record in records[1:] for name in differing_options(records[0], record)})
    values = [_in_effect(run.options) if run.options else {} for run in runs]
    return {name: [_shown(record.get(name)) for record in values] for name in names}


def _in_effect(record: dict[str, Any]) -> dict[str, Any]:
    """A run's options, with the flags that did not exist yet at the values that it behaved by."""
    defaults = {name: flag.default for name, flag in FLAGS.items()}
    return {**defaults, **record, **(lua_flags(record) if is_lua_record(record) else {})}


def _shown(value: Any) -> Any:
    return readable(value) if isinstance(value, str) else value


def lua_flags(record: dict[str, Any]) -> dict[str, Any]:
    return {"legacy": True, "precision": "fp64" if record.get("no_cuda") else "fp32"}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return f"{value:.14g}" if type(value) in (int, float) else value


def _distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        relative = np.abs(x - y) / np.maximum(np.abs(x), np.abs(y))
    return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.where(np.isnan(relative), np.inf, relative))


def _compare_log(result: Comparison, name: str, order: int, a: Run, b: Run, tolerance: float) -> None:
    left, right = getattr(a, name), getattr(b, name)
    if left.empty or right.empty:
        line = f"{name}.log: only {(b if left.empty else a).name} has rows"
        result.lines.append(line)
        result.partings.append(Parting((np.inf, order), line))
        return
    keys = [key for key in ("epoch", "batch") if key in left and key in right]
    columns = [column for column in left if column in right and column not in COUNTERS]
    if not columns:
        raise InputError(f"{a.path} and {b.path}: their {name}.log files have no measured column in common")
    # Numbering repeats keeps rows paired where a counter was rounded or an epoch was logged twice.
    left, right = (f.assign(row=f.groupby(keys).cumcount() if keys else range(len(f))) for f in (left, right))
    rows = left.merge(right, "outer", [*keys, "row"], suffixes=("_a", "_b"), indicator=True, sort=True)
    shared = (rows["_merge"] == "both").to_numpy()
    sides = (rows[[f"{column}_{side}" for column in columns]].to_numpy(float) for side in "ab")
    distances = np.where(shared[:, None], _distances(*sides), 0)
    beyond = (distances > tolerance).any(axis=1)
    line = f"{name}.log: {shared.sum():,} rows compared, {beyond.sum():,} differ; "
    line += f"largest relative difference {distances.max():.3g}"
    result.lines.append(line + (f"; {(~shared).sum():,} rows are in one run only" if not shared.all() else ""))
    for i in np.flatnonzero(beyond | ~shared)[:1]:
        row = rows.iloc[i]
        place = ", ".join(f"{key} {row[key]:.0f}" for key in keys) or f"row {i + 1}"
        causes = [
            f"{column} {row[f'{column}_a']:.5g} against {row[f'{column}_b']:.5g} (relative difference {distance:.3g})"
            for column, distance in zip(columns, distances[i])
            if distance > tolerance
        ]
        cause = "; ".join(causes) or f"only {(a if row['_merge'] == 'left_only' else b).name} has this row"
        result.partings.append(Parting((row.get("epoch", 0), order), f"{place} of {name}.log: {cause}"))


def _compare_results(result: Comparison, a: pd.DataFrame, b: pd.DataFrame, tolerance: float) -> None:
    rows = a.merge(b, on=["subset", "video", "rank"], suffixes=("_a", "_b"))
    distances = np.abs(rows["score_a"] - rows["score_b"]) / np.maximum(rows["score_a"].abs(), 1)
    # Labels that change places are a difference only if their scores were further apart than the tolerance.
    by_label = a.dropna().merge(b.dropna(), on=["subset", "video", "label"], suffixes=("_a", "_b"))
    moved = np.abs(by_label["score_a"] - by_label["score_b"]) / np.maximum(by_label["score_a"].abs(), 1)
    differing = sorted({*rows["video"][distances > tolerance], *by_label["video"][moved > tolerance]})
    ours, theirs = (set(x["video"][x["subset"].isin(y["subset"])]) for x, y in ((a, b), (b, a)))
    alone = sorted(ours ^ theirs)
    line = f"test results: {rows['video'].nunique():,} videos compared, {len(differing):,} differ"
    result.lines.append(line + (f"; {len(alone):,} are in one run only" if alone else ""))
    if differing or alone:
        result.partings.append(Parting((np.inf, len(COMPARED)), f"the test's scores for {(differing or alone)[0]}"))
