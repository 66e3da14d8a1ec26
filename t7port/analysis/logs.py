"""Logs of `optim.Logger` and of 3D-ResNets-PyTorch as DataFrames."""

import io
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from t7port.errors import InputError
from t7port.files import MEGABYTE, PathLike, require_file

MAX_BYTES = 8192 * MEGABYTE
SAMPLE = 1 << 16  # bytes from each end that show the format
COUNTERS = ("epoch", "batch", "iter", "step")
# Fractions by nature, even in a log where they happen to be all 0 or 1.
MEASURES = re.compile(r"loss|acc|lr$|rate|top\d|prec\d|norm|wait|time|second|memory", re.IGNORECASE)
TENSOR = re.compile(rb"tensor\(\[?([^,)\]\s]{1,64})[^\t\n]{0,200}\)")
EXACT_BELOW = 100_000  # `%11.4e` keeps five digits


def read_log(path: PathLike) -> pd.DataFrame:
    """One row for each complete line, with counters as integers."""
    file = require_file(path, MAX_BYTES)
    with open(file, "rb") as stream:
        size, head = file.stat().st_size, stream.read(SAMPLE)
        stream.seek(max(size - SAMPLE, 0))
        tail = stream.read(min(size, SAMPLE))
    complete = size - _unfinished(head, tail)
    start = TENSOR.sub(rb"\1", head[:complete])
    if not start.strip():
        return pd.DataFrame()
    try:
        frame = None
        if complete == size and b"tensor(" not in head + tail:
            with suppress(ValueError):
                frame = _parse(start, file)  # pandas is quickest when it opens the file itself
        if frame is None or file.stat().st_size != size:
            frame = _parse(start, io.BytesIO(TENSOR.sub(rb"\1", file.read_bytes()[:complete])))
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text") from None
    except ValueError as error:
        raise InputError(f"{path}: not a log of numbers: {str(error).strip()}") from None
    columns = {name: frame[name].to_numpy() for name in frame.columns}
    if b"e+0" in tail and {"epoch", "batch", "iter"} <= set(columns) and columns["iter"].max() >= EXACT_BELOW:
        _recover_counters(columns)
    typed = {name: values if MEASURES.search(str(name)) else _whole(values) for name, values in columns.items()}
    return pd.DataFrame(typed, copy=False)


def _unfinished(head: bytes, tail: bytes) -> int:
    """The length of a last line that may be cut anywhere: one with neither its end nor `optim.Logger`'s last tab."""
    header, last = head.partition(b"\n")[0].rstrip(b"\r"), tail.rpartition(b"\n")[2]
    finished = b"\n" in head and header.endswith(b"\t") and last.count(b"\t") == header.count(b"\t")
    return 0 if finished else len(last)


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _parse(start: bytes, source: Any) -> pd.DataFrame:
    head = start[: start.rfind(b"\n") + 1].decode("utf-8-sig").split("\n")[:50]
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
    skipped = rows[first - 1][0] + 1 if first else 0
    # The tab after the last field makes one more column.
    settings: Any = {"names": [*names, "\t"], "index_col": False, "dtype": np.float64, "skipinitialspace": True}
    frame = pd.read_csv(source, sep=separator, skiprows=skipped, **settings)
    if frame.pop("\t").count():
        raise ValueError("a row has more values than there are names")
    return frame.dropna(how="all", ignore_index=True) if frame.iloc[:, 0].hasnans and len(names) > 1 else frame


def _whole(values: np.ndarray) -> np.ndarray:
    """As integers, if that is what they all are."""
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int64, copy=False)
    return integers if (integers == values).all() else values


def _recover_counters(columns: dict[str, np.ndarray]) -> None:
    """Undo the rounding of `iter` = (epoch - 1) x stride + batch, where only one stride fits the rows."""
    epoch, batch, logged = (columns[name] for name in ("epoch", "batch", "iter"))
    if not np.isfinite(epoch.sum() + batch.sum() + logged.sum()) or epoch.max() >= EXACT_BELOW:
        return
    starts = np.append(0, np.flatnonzero(epoch[1:] != epoch[:-1]) + 1)
    lengths = np.diff(starts, append=len(epoch))
    if batch.max() >= EXACT_BELOW:
        counted = np.arange(len(batch)) + np.repeat(batch[starts] - starts, lengths)
        if (batch[starts] >= EXACT_BELOW).any() or (np.abs(counted - batch) > _slack(batch)).any():
            return
        columns["batch"] = batch = counted
    # Each row bounds its epoch's offset, and so the stride.
    offsets, earlier = logged - batch, epoch[starts] - 1
    slack = _slack(np.maximum.reduceat(logged, starts))
    least, most = np.maximum.reduceat(offsets, starts) - slack, np.minimum.reduceat(offsets, starts) + slack
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = np.ceil(np.fmax(least / earlier, 0)), np.floor(np.fmin(most / earlier, np.inf))
    if low.max() <= high.min():  # else the run was resumed with another batch size, and each epoch stands alone
        low[:], high[:] = low.max(), high.min()
    known = (low == high) | ((earlier == 0) & (low < high))
    exact = np.add(np.repeat(np.where(known, earlier * low, 0), lengths), batch, out=offsets)
    columns["iter"] = exact if known.all() else np.where(np.repeat(known, lengths), exact, logged)


def _slack(logged: np.ndarray) -> np.ndarray:
    """How far the true numbers may be from these."""
    return np.where(logged < EXACT_BELOW, 0, 10 ** (np.floor(np.log10(np.maximum(logged, 1))) - 4) / 2)
