"""No result is destroyed, and each says what it is."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import (
    REFERENCE,
    ROOT,
    TINY,
    TINY_CLIPS,
    read_json,
    read_until,
    snapshot,
    start,
    t7port,
    tiny_run,
    weights_of,
    words,
)

from t7port import ClipLoader, load_model, read_log, read_run, train
from t7port.training.checkpoints.folder import ResultFolder


def test_scores_name_their_model_epoch_and_subset(videos, tmp_path, capsys):
    train(**tiny_run(videos, tmp_path, test_video=True, ema=0.5))
    screen = capsys.readouterr().out
    for suffix in ("", "_ema"):
        stored = read_json(tmp_path / f"val_accuracy{suffix}.json")
        assert (stored["model"], stored["epoch"], stored["subset"]) == (f"model_2{suffix}.t7", 2, "validation")
        assert f"{tmp_path}/model_2{suffix}.t7 (epoch 2) on the validation set" in screen
    assert "top-5" not in screen and read_run(tmp_path).metrics[["top5", "val_top5"]].isna().all(axis=None)


def test_top_5_by_hand(drawn, tmp_path):
    data = {"video_path": drawn / "kinetics", "annotation_path": drawn / "kinetics.json"}
    run = read_run(train(**{**tiny_run(None, tmp_path, n_epochs=1, test_video=True, n_val_samples=99), **data}))
    with ClipLoader(**data, subset="validation", n_val_samples=99, batch_size=999, n_threads=0, **TINY_CLIPS) as loader:
        [(clips, targets)] = loader  # with so many for each video, these are also the test's clips
    best = load_model(tmp_path)(clips).topk(5).indices
    by_hand = float((best == targets[:, None]).any(1).double().mean())
    assert run.accuracy["val"]["clip_top1"] < by_hand < 1
    assert run.accuracy["val"]["clip_top5"] == pytest.approx(by_hand)
    assert run.metrics["val_top5"][0] == pytest.approx(by_hand, rel=1e-4)
    truth = {video["key"]: video["labels"] for video in run.accuracy["val"]["videos"]}
    five = run.results.query("rank <= 5").groupby("video")["label"].agg(set)
    assert run.accuracy["val"]["video_top5"] == np.mean([truth[key][0] in labels for key, labels in five.items()])


def test_a_run_folder_means_the_model_that_was_scored(videos, tmp_path):
    train(**tiny_run(videos, tmp_path, checkpoint=1))
    clips = torch.randn(1, 3, 8, 20, 24)
    assert load_model(tmp_path)(clips).equal(load_model(tmp_path / "model_2.t7")(clips))
    train(**tiny_run(videos, tmp_path, no_train=True, test_video=True, begin_epoch=2))
    assert t7port("convert", tmp_path, tmp_path / "scored.pt") == 0
    assert weights_of(tmp_path / "scored.pt").equal(weights_of(tmp_path / "model_1.t7"))


@pytest.mark.parametrize("what", ["another run's model", "an earlier epoch", "other videos"])
def test_evaluating_something_else_leaves_the_run_s_results_alone(videos, finished, run, tmp_path, what):
    shutil.copytree(videos, tmp_path / "more/val")
    flags = {
        "another run's model": {"premodel_path": finished / "model_3.t7"},
        "an earlier epoch": {"premodel_path": run / "checkpoints/epoch_0001.pt"},
        "other videos": {"premodel_path": None, "video_path": tmp_path / "more"},
    }[what]
    before = snapshot(run)
    places = {train(**{**tiny_run(videos, run, no_train=True, test_video=True), **flags}) for _ in range(2)}
    [place] = places
    assert place.parent == run / "evaluations" and read_run(place).accuracy["val"]["model"].startswith("/")
    assert {path: data for path, data in snapshot(run).items() if place not in path.parents} == before


def test_testing_again_in_another_way_sets_the_first_results_aside(videos, finished, run):
    train(**tiny_run(videos, run, n_epochs=3, test_video=True, test_crops=3))
    assert read_json(run / "val_accuracy.json")["test_crops"] == 3
    for name in ("val_video.json", "val_accuracy.json"):
        assert (run / "replaced/1" / name).read_bytes() == (finished / name).read_bytes()


def test_evaluating_needs_a_model(videos, tmp_path, capsys):
    assert t7port("train", **tiny_run(videos, tmp_path / "mistyped", premodel_path=None, no_train=True)) == 1
    assert "mistyped: holds no model for --no_train" in capsys.readouterr().err
    assert not (tmp_path / "mistyped").exists()


def test_saves_within_an_epoch_leave_those_of_whole_epochs(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    within = [f"epoch_0004_batch_{batch:06d}" for batch in range(1, 9)]
    for name in ("epoch_0001", "epoch_0002", "epoch_0003_batch_000005", "epoch_0003", *within):
        (tmp_path / f"checkpoints/{name}.pt").touch()
    ResultFolder(tmp_path).prune(2)
    assert sorted(path.stem for path in tmp_path.glob("checkpoints/*")) == ["epoch_0002", "epoch_0003", *within[-2:]]


@pytest.mark.parametrize("of_the_lua", [False, True])
def test_a_bad_epoch_after_begin_epoch_is_not_the_best(videos, tmp_path, of_the_lua):
    if of_the_lua:
        for name in ("train.log", "val.log", "opts.json"):
            shutil.copy(REFERENCE / "runs/resnet10" / name, tmp_path)
        shutil.copy(TINY, tmp_path / "model_1.t7")
    else:
        train(**tiny_run(videos, tmp_path, n_epochs=5, checkpoint=1, learning_rate=0.5))  # the first epoch overshoots
        assert read_json(tmp_path / "best.json")["epoch"] > 1
    train(**tiny_run(videos, tmp_path, begin_epoch=2, learning_rate=20))
    losses = read_log(tmp_path / "val.log")["loss"]
    assert losses[1] > 10 * losses[0]
    assert read_json(tmp_path / "best.json")["loss"] == losses[0]
    assert weights_of(tmp_path / "model_best.pt").equal(weights_of(tmp_path / "model_1.t7"))


def test_ctrl_c_on_a_pipeline_saves(videos, tmp_path):
    flags = tiny_run(videos, tmp_path / "out", n_epochs=10**6, batch_size=1, n_threads=1)
    tee = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, process_group=0)
    command = [sys.executable, ROOT / "main.py", *words(flags)]
    with tee, subprocess.Popen(command, stdout=tee.stdin, stderr=tee.stdin, process_group=tee.pid) as process:
        read_until(tee, "[1][3/")
        os.killpg(tee.pid, signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    assert_saved_where_it_stopped(tmp_path / "out")


def test_a_closed_terminal_saves(videos, tmp_path):
    def heed_hangups():  # the tests themselves may run under `nohup`
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    flags = tiny_run(videos, tmp_path, n_epochs=10**6, batch_size=1, n_threads=1)
    with start(flags, process_group=0, preexec_fn=heed_hangups) as process:
        read_until(process, "[1][3/")
        os.killpg(process.pid, signal.SIGHUP)
        process.stdout.close()
    assert process.returncode == 128 + signal.SIGHUP
    assert_saved_where_it_stopped(tmp_path)


def assert_saved_where_it_stopped(folder):
    epoch, batch = read_log(folder / "train_batch.log")[["epoch", "batch"]].iloc[-1]
    assert max(ResultFolder(folder).checkpoints()) in ((epoch, batch), (epoch + 1, 0) if batch == 16 else None)
