import json

import numpy as np
import pytest
from helpers import REFERENCE, logs_of, read_json, t7port
from replay import replay

from t7port.config.settings import make_options
from t7port.data.batches import load_batch
from t7port.data.plans import training_clip
from t7port.data.samples import Sample
from t7port.torch7.random import Torch7RNG
from t7port.video.opening import open_video


@pytest.mark.parametrize("name", ["activitynet", "finetune", "resnet18_random_crop", "resnet50_weight_init", "resume"])
def test_quicker_runs_match_byte_for_byte(name, tmp_path):
    assert max(replay(REFERENCE, name, tmp_path)) <= 1e-9


@pytest.mark.parametrize("case", read_json(REFERENCE / "parts/clips.json"), ids=lambda case: case["name"])
def test_recorded_clips(case, drawn):
    options = make_options(legacy=True, **{name: case[name] for name in ("crop", "sample_size", "sample_duration")})
    sample = Sample(open_video(drawn / case["video"]).describe(), *case["segment"], 0)
    plan = training_clip(sample, Torch7RNG(case["seed"]).words(4 + (case["crop"] == "r")).tolist(), options)
    double, single = (load_batch([plan], options.clip_shape, dtype).inputs for dtype in (np.float64, np.float32))
    assert double.astype(np.float32).tobytes() == (REFERENCE / f"parts/{case['name']}.out").read_bytes()
    assert np.abs(single - double).max() < 1e-3


def test_reproduce_agrees_with_a_recorded_run(drawn, tmp_path, capsys):
    recorded = REFERENCE / "runs/c3d_batch_norm_global"
    assert t7port("reproduce", recorded, result_path=tmp_path, root_path=drawn) == 0
    screen = capsys.readouterr().out
    assert "The runs agree." in screen and "cannot match" not in screen
    assert logs_of(tmp_path) == logs_of(recorded)


def test_reproduce_says_first_what_cannot_match(drawn, tmp_path, capsys):
    lua = {**json.loads((REFERENCE / "runs/resnet10/opts.json").read_text()), "model": "c3d"}
    (tmp_path / "opts.json").write_text(json.dumps({**lua, "n_threads": 4, "no_cuda": False}))
    assert t7port("reproduce", tmp_path, result_path=tmp_path / "out", root_path=tmp_path / "nowhere") == 1
    screen = capsys.readouterr()
    assert all(cause in screen.out for cause in ("4 loader threads", "GPU", "cuRAND"))
    assert "nowhere/kinetics: no such folder" in screen.err
