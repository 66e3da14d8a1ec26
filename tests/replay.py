"""Replay recorded Lua runs and compare: python tests/replay.py [REFERENCE_FOLDER [RUN...]]"""

import contextlib
import io
import json
import lzma
import re
import shutil
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch

from t7port.cli import main
from t7port.models.formats.reading import load_model
from t7port.models.layers import leaves
from t7port.torch7.logger import Logger

REFERENCE = Path(__file__).parent / "reference"
LOGS = ("train.log", "train_batch.log", "val.log")
TOLERANCE = 1e-9


def unpack_model(reference, name, target):
    with lzma.open(reference / "models" / f"{name}.xz") as packed, open(target, "wb") as file:
        shutil.copyfileobj(packed, file)
    return target


def lay_out(reference, name, root):
    """Put what the run needs in `root`, and return its flags."""
    flags = (reference / "runs" / name / "flags.txt").read_text().split()
    with tarfile.open(reference / ("ucf50.tar.xz" if "ucf.json" in flags else "drawn.tar.xz")) as archive:
        archive.extractall(root, filter="data")
    (root / "results").mkdir()
    if "--premodel_path" in flags:
        unpack_model(reference, "resnet10_B_double.t7", root / "resnet10_B_double.t7")
    if "--begin_epoch" in flags:
        unpack_model(reference, "resnet10_B_double.t7", root / "results/model_1.t7")
    return [*flags, "--root_path", str(root), "--legacy", "--precision", "fp64"]


def distance(ours, theirs):
    """Relative, or absolute near zero."""
    return abs(ours - theirs) / max(abs(theirs), 1)


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def console_lines(text):
    return re.sub(r"(Time(\(s\):)?) [\d.]+", r"\1", text[text.index("run\n") :]).splitlines()


def replay(reference, name, root):
    """Assert that the port repeats the run. Returns the largest distance in logged values and in weights."""
    recorded, results = reference / "runs" / name, root / "results"
    rows, add, screen = [], Logger.add, io.StringIO()

    def add_and_note(logger, row):
        if logger.path.name in LOGS:
            rows.append({"log": logger.path.stem, **row})
        add(logger, row)

    with mock.patch.object(Logger, "add", add_and_note), contextlib.redirect_stdout(screen):
        assert main(["train", *lay_out(reference, name, root)]) == 0
    for log in LOGS:
        assert (results / log).read_bytes() == (recorded / log).read_bytes(), log
    lua_lines = console_lines((recorded / "stdout.txt").read_text())
    assert console_lines(screen.getvalue())[: len(lua_lines)] == lua_lines

    exact = read_lines(recorded / "exact.jsonl")
    assert [row["log"] for row in rows] == [row["log"] for row in exact]
    values = max(distance(a[key], b[key]) for a, b in zip(rows, exact) for key in b if key != "log")

    network = load_model(results / f"model_{exact[-1]['epoch']}.t7", torch.float64)
    tensors = [tensor for layer in leaves(network) for tensor in layer.state_dict().values()]
    final = read_lines(recorded / "final_weights.jsonl")
    assert [list(tensor.shape) for tensor in tensors] == [row["shape"] for row in final]
    weights = max(
        max(distance(float(tensor.sum()), row["sum"]), distance(float(tensor.norm()), row["norm"]))
        for tensor, row in zip(tensors, final)
    )
    assert values <= TOLERANCE and weights <= TOLERANCE, (values, weights)

    for path in recorded.glob("*_video.json"):
        assert json.loads((results / path.name).read_text()) == json.loads(path.read_text())
    return values, weights


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else REFERENCE
    for run in sys.argv[2:] or sorted(path.name for path in (folder / "runs").iterdir()):
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            worst = replay(folder, run, Path(scratch))
        print(f"{run:24} logs identical; values within {worst[0]:.0e}, weights {worst[1]:.0e}", end="")
        print(f" ({time.monotonic() - started:.0f} s)", flush=True)
