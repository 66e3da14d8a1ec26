"""One test for each row of the table in docs/lua.md."""

import json

import pytest
import torch
from helpers import frame_numbers, read_json, tiny_run, write_frames, write_kinetics
from torch import nn

import t7port
from t7port.models.formats.t7 import write_t7
from t7port.models.layers import Conv, Flatten, Linear, LogSoftmax
from t7port.models.surgery import torch7_model

both = pytest.mark.parametrize("legacy", [True, False])


def dataset(root, training, validation):
    """Videos of these lengths. Training videos are all of class a; validation ones go a, b, b, ..."""
    videos = {f"t{i}_000000_000010": ("training", "a") for i in range(len(training))}
    videos |= {f"v{i}_000000_000010": ("validation", "ab"[i > 0]) for i in range(len(validation))}
    for (key, (_, label)), length in zip(videos.items(), training + validation):
        write_frames(root / "frames" / label / key, length, n_frames=length)
    return {"video_path": root / "frames", "annotation_path": write_kinetics(root / "a.json", ["a", "b"], videos)}


def constant_run(root, data, legacy, **flags):
    """Train at rate 0 a network that always says a with probability 0.8: losses are 0.22314 and 1.60944."""
    network = nn.Sequential(Conv(3, 1, 1), nn.AvgPool3d(4), Flatten(1), Linear(1, 2), LogSoftmax())
    for parameter in network.parameters():
        nn.init.zeros_(parameter)
    network[3].bias.data = torch.tensor([0.8, 0.2]).log()
    write_t7(root / "out/model_1.t7", torch7_model(network.double()))
    settings = {"begin_epoch": 2, "n_epochs": 2, "learning_rate": 0, "sample_size": 4, "sample_duration": 4}
    return t7port.read_run(
        t7port.train(**data, **settings, result_path=root / "out", n_threads=0, legacy=legacy, **flags)
    )


def clips(data, legacy, subset="validation", **flags):
    with t7port.ClipLoader(
        **data, subset=subset, legacy=legacy, sample_size=4, sample_duration=4, n_threads=0, **flags
    ) as loader:
        return sorted(frame_numbers(clip) for inputs, _ in loader for clip in inputs)


@pytest.mark.parametrize("n, lua, default", [(6, 1, 2), (7, 2, 2), (2, 0, 1)])
def test_batches_in_an_epoch(tmp_path, n, lua, default):
    data = dataset(tmp_path, [5] * n, [])
    assert len(clips(data, True, "training", batch_size=3)) == lua * 3
    assert len(clips(data, False, "training", batch_size=3)) == min(default * 3, n)


@both
def test_train_log(tmp_path, legacy):
    run = constant_run(tmp_path, dataset(tmp_path, [5] * 6, []), legacy, batch_size=2)
    expected = (2 * 0.22314 / 3, 4 / 6) if legacy else (0.22314, 1)
    assert run.train[["loss", "acc"]].iloc[0].tolist() == pytest.approx(expected, abs=1e-4)
    assert run.train_batch["iter"].tolist() == ([4, 5] if legacy else [4, 5, 6])


@both
def test_validation_and_test_clips(tmp_path, legacy):
    data = dataset(tmp_path, [5, 5], [8, 4, 3])
    expected = [[1, 2, 3, 4]] if legacy else [[1, 2, 3, 1], [1, 2, 3, 4], [1, 2, 3, 4], [5, 6, 7, 8]]
    assert clips(data, legacy) == expected
    run = constant_run(tmp_path, data, legacy, batch_size=1, test_video=True)
    assert (run.accuracy["val"]["videos_scored"], run.accuracy["val"]["videos_missing"]) == (
        (1, 2) if legacy else (3, 0)
    )
    assert sum(best == [] for best in read_json(run.path / "val_video.json")["results"].values()) == (
        2 if legacy else 0
    )


@both
def test_val_log_loss(tmp_path, legacy):
    data = dataset(tmp_path, [5] * 3, [5, 5, 5])
    with t7port.ClipLoader(**data, subset="validation", batch_size=2, sample_duration=4, n_threads=0) as loader:
        a_is_alone = [targets.tolist() for _, targets in loader][1] == [0]
    a, b = 0.22314, 1.60944
    expected = ((b + a) / 2 if a_is_alone else ((a + b) / 2 + b) / 2) if legacy else (a + 2 * b) / 3
    assert constant_run(tmp_path, data, legacy, batch_size=2).val["loss"][0] == pytest.approx(expected, abs=1e-4)


@both
def test_segment_past_the_last_frame(tmp_path, legacy, capsys):
    write_frames(tmp_path / "v_x", 10, fps=1)
    notes = [{"label": "a", "segment": [8, 13]}, {"label": "a", "segment": [20, 25]}]
    taxonomy = [{"nodeId": i, "nodeName": name, "parentId": None} for i, name in enumerate("ab")]
    database = {"x": {"subset": "validation", "annotations": notes}}
    (tmp_path / "a.json").write_text(json.dumps({"taxonomy": taxonomy, "database": database}))
    found = clips({"video_path": tmp_path, "annotation_path": tmp_path / "a.json"}, legacy)
    assert found == ([[0, 0, 0, 0]] * legacy + [[8, 9, 10, 8]])
    assert ("1 unreadable or empty" in capsys.readouterr().err) != legacy


@both
def test_training_clip_of_a_short_segment(tmp_path, legacy):
    write_frames(tmp_path / "v_x", 20, fps=1)
    taxonomy = [{"nodeId": i, "nodeName": name, "parentId": None} for i, name in enumerate("ab")]
    database = {"x": {"subset": "training", "annotations": [{"label": "a", "segment": [8, 9]}] * 33}}
    (tmp_path / "a.json").write_text(json.dumps({"taxonomy": taxonomy, "database": database}))
    found = clips({"video_path": tmp_path, "annotation_path": tmp_path / "a.json"}, legacy, "training", batch_size=8)
    assert set(map(tuple, found)) == ({(7, 8, 9, 10), (8, 9, 10, 11)} if legacy else {(8, 9, 8, 9)})


@both
def test_stale_n_frames(tmp_path, legacy):
    data = dataset(tmp_path, [], [8])
    (tmp_path / "frames/a/v0_000000_000010/n_frames").write_text("13")
    assert clips(data, legacy) == ([[1, 2, 3, 4], [6, 7, 8, 6]] if legacy else [[1, 2, 3, 4], [5, 6, 7, 8]])


@both
def test_classes_and_result_keys(tmp_path, legacy, capsys):
    data = dataset(tmp_path, [9] * 3, [9])
    annotation = read_json(data["annotation_path"])
    annotation["database"]["v0_000010_000020"] = {"subset": "validation", "annotations": {"label": "a"}}
    data["annotation_path"].write_text(json.dumps(annotation))
    write_frames(tmp_path / "frames/a/v0_000010_000020", 9)
    out = t7port.train(**{**tiny_run(None, tmp_path / "out", batch_size=2), **data}, legacy=legacy, test_video=True)
    assert t7port.load_model(out / "model_2.t7")(torch.zeros(1, 3, 8, 20, 24)).shape == (1, 200 if legacy else 2)
    keys = sorted(read_json(out / "val_video.json")["results"])
    assert keys == (["a/v0"] if legacy else ["v0_000000_000010", "v0_000010_000020"])
    assert ("1 result replaced" in capsys.readouterr().out) == legacy
