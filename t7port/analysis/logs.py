"""Logs of `optim.Logger` and of 3D-ResNets-PyTorch as DataFrames."""

import io
import re
from typing import Any

import numpy as np
import pandas as pd

from t7port.errors import InputError
from t7port.files import MEGABYTE, PathLike, require_file

MAX_BYTES = 8192 * MEGABYTE
COUNTERS = ("epoch", "batch", "iter", "step")
# Fractions by nature, even in a log where they happen to be all 0 or 1.
MEASURES = re.compile(r"loss|acc|lr$|rate|top\d|prec\d|norm|wait|time|second|memory", re.IGNORECASE)
TENSOR = re.compile(rb"tensor\(\[?([^,)\]\s]{1,64})[^\t\n]{0,200}\)")
EXACT_BELOW = 100_000  # `%11.4e` keeps five digits


def read_log(path: PathLike) -> pd.DataFrame:
    """One row for each complete line, with counters as integers."""
    data = require_file(path, MAX_BYTES).read_bytes()
    if not data.endswith(b"\n"):
        data = _without_unfinished_line(data)
    if not data or data.isspace():
        return pd.DataFrame()
    if b"(" in data[data.find(b"\n") :][:MEGABYTE] or b"(" in data[-4096:]:
        data = TENSOR.sub(rb"\1", data)
    try:
        frame = _parse(data)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text") from None
    except ValueError as error:
        raise InputError(f"{path}: not a log of numbers: {str(error).strip()}") from None
    rounded = b"e+0" in data[-4096:]
    if rounded and {"epoch", "batch", "iter"} <= set(frame.columns) and frame["iter"].max() >= EXACT_BELOW:
        _recover_counters(frame)
    for name in frame.columns:
        if not MEASURES.search(str(name)) and _is_whole(frame[name].to_numpy()):
            frame[name] = frame[name].to_numpy().astype(np.int64)
    return frame


def _without_unfinished_line(data: bytes) -> bytes:
    """A line without its end may be cut anywhere, unless it has the tab that follows `optim.Logger`'s last field."""
    complete, _, last = data.rpartition(b"\n")
    header = complete[:65536].partition(b"\n")[0].rstrip(b"\r")
    finished = header.endswith(b"\t") and last.count(b"\t") == header.count(b"\t")
    return data if finished else complete + b"\n"


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _parse(data: bytes) -> pd.DataFrame:
    head = data[: data.rfind(b"\n", 0, MEGABYTE) + 1].decode("utf-8-sig").split("\n")[:50]
    lines = [(number, line.rstrip("\r")) for number, line in enumerate(head) if line.strip("\r\t ,;")]
    if not lines:
        raise ValueError("it has no header")
    separator = next((mark for mark in "\t;," if mark in lines[-1][1]), "\t")
    rows = [
        (number, [cell.strip(' "') for cell in line.rstrip(separator + " ").split(separator)]) for number, line in lines
    ]
    # The header is the line above the first row of numbers. A logger that was given no names wrote none.
    first = next((i for i, (_, cells) in enumerate(rows) if _is_number(cells[0])), len(rows))
    if first > 5 or (first == len(rows) > 1):
        raise ValueError("no line starts with a number")
    names: list[Any] = rows[first - 1][1] if first else list(range(len(rows[0][1])))
    names = [name.lower() if str(name).lower() in (*COUNTERS, "loss", "acc", "lr") else name for name in names]
    if first < len(rows) and len(rows[first][1]) > len(names):
        raise ValueError(f"line {rows[first][0] + 1} has {len(rows[first][1])} values under {len(names)} names")
    frame = pd.read_csv(
        io.BytesIO(data),
        sep=separator,
        skiprows=rows[first - 1][0] + 1 if first else 0,
        names=names,
        usecols=range(len(names)) if first < len(rows) else None,
        index_col=False,
        dtype=np.float64,
        skipinitialspace=True,
    )
    return frame.dropna(how="all", ignore_index=True) if frame.iloc[:, 0].isna().any() and len(names) > 1 else frame


def _is_whole(values: np.ndarray) -> bool:
    return all(bool((np.rint(part) == part).all() and (np.abs(part) < 2**53).all()) for part in (values[:64], values))


def _recover_counters(frame: pd.DataFrame) -> None:
    """Undo the rounding of `iter` = (epoch - 1) x stride + batch, if only one stride fits the rows."""
    epoch, batch, logged = (frame[name].to_numpy() for name in ("epoch", "batch", "iter"))
    if not np.isfinite(epoch.sum() + batch.sum() + logged.sum()) or epoch.max() >= EXACT_BELOW:
        return
    if batch.max() >= EXACT_BELOW:
        rows = np.arange(len(batch))
        starts = np.maximum.accumulate(np.where(np.diff(epoch, prepend=np.nan) != 0, rows, 0))
        counted = batch[starts] + rows - starts
        if (batch[starts] >= EXACT_BELOW).any() or (np.abs(counted - batch) > _slack(batch)).any():
            return
        frame["batch"] = batch = counted
    # A run resumed with another batch size changes the stride; then each epoch must determine its own.
    pieces = [slice(None)]
    edges = [0, *(np.flatnonzero(epoch[1:] != epoch[:-1]) + 1), len(epoch)]
    exact, slack = logged.copy(), _slack(logged)
    while pieces:
        piece = pieces.pop()
        earlier, offset = epoch[piece] - 1, logged[piece] - batch[piece]
        with np.errstate(divide="ignore", invalid="ignore"):
            low = np.ceil(np.nanmax((offset - slack[piece]) / earlier, initial=0))
            high = np.floor(np.nanmin((offset + slack[piece]) / earlier, initial=np.inf))
        if low == high or (low < high and not earlier.any()):
            exact[piece] = earlier * low + batch[piece]
        elif low > high and piece == slice(None) and len(edges) > 2:
            pieces = [slice(start, end) for start, end in zip(edges, edges[1:])]
    frame["iter"] = exact


def _slack(logged: np.ndarray) -> np.ndarray:
    """How far the true numbers may be from these."""
    slack = np.zeros_like(logged)
    for digits in range(5, len(f"{logged.max():.0f}")):
        slack[logged >= 10**digits] = 10 ** (digits - 4) / 2
    return slack
