"""The rows that time `--recipe pretrained` and opening a `.pth`. Run as a script, it is their other processes."""

import os
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from measure import T7PORT, flags, number, row, seconds

from t7port.config.recipes import RECIPES

RECIPE = RECIPES["pretrained"]
N_CLASSES, PER_CLASS = 2, 3  # the plain loop takes a second for each video in each epoch


def pretrained(bench):
    """From an empty cache. The plain loop has less to do: no close-up, motion stream, logs or checkpoints."""
    videos = next(bench.names)
    for folder in sorted(path for path in Path(bench.small_videos).iterdir() if path.is_dir())[:N_CLASSES]:
        (videos / folder.name).mkdir(parents=True)
        for video in sorted(folder.iterdir())[:PER_CLASS]:
            (videos / folder.name / video.name).symlink_to(video)

    def ours():
        results = next(bench.names)
        command = flags(recipe="pretrained", video_path=videos, result_path=results, val_fraction=0, no_cuda=True)
        with patch.dict(os.environ, T7PORT_CACHE=str(results / "cache")):
            return seconds(*T7PORT, "train", *command)

    times = bench.in_turn(ours=ours, peer=partial(seconds, __file__, "plain_loop", videos))
    work = f"`--recipe pretrained` on {N_CLASSES * PER_CLASS} videos, whole run"
    row(work, "s", times["ours"], "a `transformers` loop, the same clips and epochs", times["peer"], "3x")


def pth(bench):
    import torch

    from t7port.config.settings import make_options
    from t7port.models.architectures.successors import from_flags

    for name, widen in {"ResNet-50": 1.0, "ResNet-50 with ten times the weights": 3.1875}.items():
        options = make_options(model_depth=50, resnet_widen_factor=widen)
        weights = from_flags(options).build(400).state_dict()
        path = next(bench.names).with_suffix(".pth")
        torch.save({key.replace(".body.", "."): torch.ones_like(tensor) for key, tensor in weights.items()}, path)
        times = bench.in_turn(**{how: partial(number, __file__, how, path) for how in ("load_model", "torch_load")})
        row(
            f"`load_model` on a `.pth` of a {name}", "s", times["load_model"], "`torch.load` alone", times["torch_load"]
        )
        path.unlink()


def plain_loop(videos):
    """A linear layer on a frozen X-CLIP, which every epoch runs again. The clips are decoded once."""
    import av
    import numpy as np
    import torch
    from transformers import XCLIPModel

    clips, labels = [], []
    for label, folder in enumerate(sorted(Path(videos).iterdir())):
        for path in folder.iterdir():
            frames = list(av.open(path).decode(video=0))
            chosen = [frames[int((i + 0.5) * len(frames) / 8)] for i in range(8)]
            clips.append([frame.reformat(224, 224, "rgb24").to_ndarray() for frame in chosen])
            labels.append(label)
    pixels = (torch.tensor(np.array(clips)) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    pixels, targets = pixels.permute(0, 1, 4, 2, 3), torch.tensor(labels)
    backbone = XCLIPModel.from_pretrained(RECIPE["premodel_path"]).eval()
    head = torch.nn.Linear(backbone.config.projection_dim, N_CLASSES)
    optimiser = torch.optim.SGD(head.parameters(), RECIPE["learning_rate"])
    for _ in range(RECIPE["n_epochs"]):
        for batch in torch.randperm(len(pixels)).split(RECIPE["batch_size"]):
            with torch.no_grad():
                features = backbone.get_video_features(pixels[batch]).pooler_output
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(head(features), targets[batch]).backward()
            optimiser.step()


def load_model(path):
    from t7port import load_model

    return _timed(load_model, path)


def torch_load(path):
    import torch

    return _timed(torch.load, path)


def _timed(load, path):
    started = time.perf_counter()
    load(path)
    return time.perf_counter() - started


ROWS = {"pretrained": pretrained, "pth": pth}

if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
