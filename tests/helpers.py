import json
import socket
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import psutil
import torch
from PIL import Image

from t7port.cli import main
from t7port.models.formats.reading import read_model

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "tests/reference"
LOGS = ("train.log", "train_batch.log", "val.log")
# A recorded network of a few thousand weights, with batch norm, dropout and all three shortcuts.
TINY = REFERENCE / "models/tiny_double.t7"
TINY_CLIPS = {"sample_size": "20x24", "sample_duration": 8}


def tiny_run(videos, results, **flags):
    defaults = {"premodel_path": TINY, "batch_size": 4, "n_epochs": 2, "n_threads": 0, "learning_rate": 0.05}
    return {"video_path": videos, "result_path": results, "no_cuda": True, **TINY_CLIPS, **defaults, **flags}


def words(flags):
    pairs = ([f"--{name}"] + [str(value)] * (value is not True) for name, value in flags.items() if value is not None)
    return [word for pair in pairs for word in pair]


def t7port(*arguments, **flags):
    """Run a command in this process; returns its exit status."""
    return main([*map(str, arguments), *words(flags)])


def start(flags, before=(), **settings):
    command = [sys.executable, *before, str(ROOT / "main.py"), *words(flags)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **settings)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def node(flags, port, *settings):
    return start(flags, ("-m", "torch.distributed.run", "--master_addr=127.0.0.1", f"--master_port={port}", *settings))


def finish(*processes):
    screens = [process.communicate(timeout=120)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), screens
    return screens


def read_until(process, text):
    seen = []
    for line in process.stdout:
        seen.append(line)
        if text in line:
            return
    raise AssertionError(f"{text!r} was never printed:\n{''.join(seen)}")


def all_end(processes, seconds=10):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + seconds
    while any(map(running, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(running, processes))


def logs_of(folder):
    return {name: (folder / name).read_bytes() for name in LOGS}


def weights_of(path, model=None):
    return torch.cat([tensor.flatten() for tensor in read_model(path, model).network.state_dict().values()])


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def read_json(path):
    return json.loads(Path(path).read_text())


def picture(i, size=(48, 32)):
    """Frame i of footage that moves, with its number in the brightness of the top left corner."""
    y, x = np.mgrid[: size[1], : size[0]]
    pixels = np.stack([(x * 5 + i * 7) % 256, (y * 7 + i * 3) % 256, (x + y + i) * 4 % 256], -1).astype(np.uint8)
    pixels[:8, :8] = i * 2 % 256
    return pixels


def write_frames(folder, count, pattern="image_{:05d}.jpg", first=1, grey=False, **side_files):
    """Frame i (from 0) is flat, of brightness 2 x (i + 1)."""
    folder.mkdir(parents=True)
    for i in range(count):
        Image.new("L", (40, 32), 2 * (i + 1)).convert("L" if grey else "RGB").save(folder / pattern.format(first + i))
    for name, value in side_files.items():
        (folder / name).write_text(str(value))
    return folder


def frame_numbers(clip):
    """Which of `write_frames`' frames a clip shows, counted from 1; 0 for black."""
    return np.rint((np.asarray(clip)[0, :, 0, 0] + 114.7748) / 2).astype(int).tolist()


def write_video(path, count, codec="libx264", size=(48, 32), times=None, options=None, muxer=None, frames=None, **more):
    """`times` are in 25ths of a second. `more` sets attributes of the codec."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, 25, options or {})
        stream.codec_context.width, stream.codec_context.height = size
        if rotation := more.pop("rotation", None):
            stream.set_display_rotation(*rotation)
        for name, value in more.items():
            setattr(stream.codec_context, name, value)
        for i in range(count):
            frame = frames[i] if frames else av.VideoFrame.from_ndarray(picture(i, size), "rgb24")
            frame.pts, frame.time_base = times[i] if times else i, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_kinetics(path, labels, videos):
    """`videos` maps each key to its subset and label."""
    database = {key: {"subset": s, "annotations": {"label": label}} for key, (s, label) in videos.items()}
    path.write_text(json.dumps({"labels": labels, "database": database}))
    return path


def own(name):
    """The value of `--model` for a network of own_networks.py."""
    return f"{ROOT / 'tests/own_networks.py'}:{name}"


def own_run(videos, results, model, **flags):
    return tiny_run(videos, results, **{"premodel_path": None, "model": model, "learning_rate": 0.01, **flags})


def assert_same_run(a, b, epoch):
    assert logs_of(a) == logs_of(b)
    assert weights_of(a / f"model_{epoch}.t7").equal(weights_of(b / f"model_{epoch}.t7"))
    assert read_json(a / "best.json") == read_json(b / "best.json")
    assert weights_of(a / "model_best.pt").equal(weights_of(b / "model_best.pt"))
