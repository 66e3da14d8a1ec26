import random
import resource
import shutil
import signal
import time

import psutil
import pytest
import torch
from helpers import (
    REFERENCE,
    ROOT,
    TINY,
    all_end,
    assert_same_run,
    read_json,
    read_until,
    snapshot,
    start,
    t7port,
    tiny_run,
    weights_of,
)

from t7port import read_log, read_run, train
from t7port.locking import locked_folder

EVERYTHING = {
    **{"optimizer": "adamw", "learning_rate": 0.01, "weight_decay": 0.01, "lr_schedule": "plateau", "lr_patience": 2},
    **{"lr_decay_rate": 0.9, "warmup_epochs": 1, "ema": 0.9, "mixup": 0.4, "cutmix": 1, "label_smoothing": 0.1},
    **{"class_weights": "1,2,3,4", "freeze_epochs": 2, "accumulate": 2, "clip_grad": 1, "batch_size": 3},
}


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("workers", [1, 2, 5])
def test_workers_change_nothing(videos, finished, tmp_path, workers, method):
    assert_same_run(
        train(**tiny_run(videos, tmp_path, n_epochs=3, n_threads=workers, start_method=method)), finished, 3
    )


def test_more_epochs_extend_a_run_and_old_checkpoints_go(videos, finished, tmp_path):
    for epochs in (1, 3, 3):
        train(**tiny_run(videos, tmp_path, n_epochs=epochs, keep_checkpoints=2, save_initial_checkpoint=True))
    assert_same_run(tmp_path, finished, 3)
    assert sorted(path.stem for path in tmp_path.glob("checkpoints/*")) == ["epoch_0000", "epoch_0002", "epoch_0003"]
    assert sorted(path.name for path in tmp_path.glob("*.t7")) == ["model_0.t7", "model_1.t7", "model_3.t7"]
    losses = read_log(tmp_path / "val.log")["loss"]
    assert read_json(tmp_path / "best.json")["epoch"] == losses.argmin() + 1


def test_twenty_kills_change_nothing(videos, tmp_path):
    flags = tiny_run(videos, tmp_path / "killed", **EVERYTHING, n_epochs=10_000, n_threads=2, checkpoint_minutes=0.0005)
    moments = random.Random(0)
    for _ in range(20):
        with start(flags) as process:
            read_until(process, "==> training")
            for _ in range(moments.randrange(16)):  # by lines, so that a slow machine gets as far
                process.stdout.readline()
            time.sleep(moments.uniform(0, 0.05))
            process.kill()
    epochs = len(read_log(tmp_path / "killed/train.log")) + 2
    assert epochs > 3
    train(**{**flags, "n_epochs": epochs})
    whole = train(**{**flags, "n_epochs": epochs, "result_path": tmp_path / "whole"})
    assert_same_run(tmp_path / "killed", whole, epochs)
    assert weights_of(whole / f"model_{epochs}_ema.t7").equal(weights_of(tmp_path / f"killed/model_{epochs}_ema.t7"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_in_the_middle_of_an_epoch(videos, tmp_path, number):
    rows = "".join(f"{path.relative_to(videos)},{path.parent.name}\n" for path in sorted(videos.glob("*/*")))
    (tmp_path / "long.csv").write_text(rows * 12)
    flags = tiny_run(
        videos, tmp_path / "stopped", annotation_path=tmp_path / "long.csv", n_threads=2, batch_size=2, n_epochs=1
    )
    with start(flags, start_new_session=True) as process:
        read_until(process, "[1][3/")
        family = psutil.Process(process.pid).children(recursive=True)
        family[0].kill()  # a worker, whose jobs are redone
        for member in (process, *family[1:]):
            member.send_signal(number)
        assert "the same command resumes" in process.stdout.read()
    assert process.returncode == 128 + number and all_end(family)
    assert [path.name[:16] for path in tmp_path.glob("stopped/checkpoints/*")] == ["epoch_0001_batch"]
    assert_same_run(train(**flags), train(**{**flags, "result_path": tmp_path / "whole"}), 1)


def test_a_damaged_checkpoint_is_passed_over_and_its_rows_set_aside(videos, finished, run):
    newest = run / "checkpoints/epoch_0003.pt"
    data = bytearray(newest.read_bytes())
    data[len(data) // 8] ^= 1
    newest.write_bytes(data)
    train(**tiny_run(videos, run, n_epochs=3))
    assert_same_run(run, finished, 3)
    assert read_log(run / "replaced/1/train_batch.log")["epoch"].tolist() == [3] * 4


def test_a_different_run_is_refused_and_nothing_changes(videos, run, tmp_path, capsys):
    lua = shutil.copytree(REFERENCE / "runs/resnet10", tmp_path / "lua")
    for folder, cause in (
        (run, "--batch_size was 4, now 2; --manual_seed was 0, now 5"),
        (lua, "the Lua program (--annotation_path was"),
    ):
        before = snapshot(folder)
        assert t7port("train", **tiny_run(videos, folder, batch_size=2, manual_seed=5)) == 1
        assert cause in capsys.readouterr().err and snapshot(folder) == before


def test_two_processes_cannot_share_a_folder(videos, tmp_path):
    with locked_folder(tmp_path), start(tiny_run(videos, tmp_path)) as second:
        assert "another process is using" in second.stdout.read()
    assert second.returncode == 1


def test_begin_epoch_is_exact_from_a_checkpoint_and_takes_any_flags(videos, finished, run):
    train(**tiny_run(videos, run, n_epochs=3, begin_epoch=2))
    assert_same_run(run, finished, 3)
    for epochs in (2, 4):  # the second time, the same command resumes
        train(**tiny_run(videos, run, n_epochs=epochs, begin_epoch=2, learning_rate=0.5, optimizer="adam"))
    assert read_log(run / "train.log")["lr"].tolist() == [0.05, 0.5, 0.5, 0.5]
    assert weights_of(run / "replaced/2/model_3.t7").equal(weights_of(finished / "model_3.t7"))


def test_starting_over_leaves_nothing_of_the_run_before(videos, tmp_path):
    train(**tiny_run(videos, tmp_path, save_initial_checkpoint=True))
    train(**tiny_run(videos, tmp_path, begin_epoch=1, n_epochs=1, manual_seed=3))
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["epoch_0001.pt"]
    assert {"epoch_0000.pt", "model_0.t7", "model_2.t7", "opts.json"} <= {p.name for p in tmp_path.glob("replaced/1/*")}


def test_begin_epoch_in_a_lua_folder_keeps_earlier_rows(videos, tmp_path):
    recorded = REFERENCE / "runs/resnet10"
    lua = shutil.copytree(recorded, tmp_path / "lua")
    shutil.copy(TINY, lua / "model_1.t7")
    train(**tiny_run(videos, lua, begin_epoch=2, premodel_path=None))
    for name, kept in (("train.log", 2), ("train_batch.log", 6), ("val.log", 2)):
        old = (recorded / name).read_text().splitlines()
        assert (lua / name).read_text().splitlines()[:kept] == old[:kept]
        assert (lua / "replaced/1" / name).read_text().splitlines() == old[:1] + old[kept:]
    assert (lua / "replaced/1/opts.json").read_bytes() == (recorded / "opts.json").read_bytes()


def test_continue_from(videos, finished, tmp_path):
    first = train(**tiny_run(videos, tmp_path / "first", n_epochs=2))
    second = train(
        video_path=videos,
        result_path=tmp_path / "second",
        continue_from=first,
        n_epochs=3,
        batch_size=4,
        learning_rate=0.05,
    )
    assert weights_of(second / "model_3.t7").equal(weights_of(finished / "model_3.t7"))
    assert read_log(second / "train.log")["epoch"].tolist() == [3]


@pytest.mark.parametrize("model", ["model_3.t7", "checkpoints/epoch_0003.pt", None])
def test_evaluating_uses_the_classifier_and_leaves_training_files_alone(videos, run, model):
    before = snapshot(run)
    train(**tiny_run(videos, run, no_train=True, test_video=True, learning_rate=9, premodel_path=model and run / model))
    assert before.items() <= snapshot(run).items()
    assert read_log(run / "val_eval.log")["loss"].item() == read_log(run / "val.log")["loss"].iloc[-1]


def test_a_checkpoint_s_classes_are_matched_by_name(videos, finished, tmp_path):
    shutil.copytree(videos / "shrinking", tmp_path / "few/val/shrinking")
    model = finished / "checkpoints/epoch_0003.pt"
    train(
        video_path=tmp_path / "few", result_path=tmp_path / "out", premodel_path=model, no_train=True, test_video=True
    )
    run = read_run(tmp_path / "out")
    assert {video["labels"][0] for video in run.accuracy["val"]["videos"]} == {"shrinking"}
    assert run.accuracy["val"]["video_top1"] == (run.results.query("rank == 1")["label"] == "shrinking").mean()


def test_a_loss_that_is_not_finite_stops_the_run(videos, tmp_path, capsys):
    (tmp_path / "lr.lua").write_text("opt.regimes = {{2, 9, 1e30, 1}}")
    assert t7port("train", **tiny_run(videos, tmp_path, n_epochs=9)) == 1
    assert "of epoch 2. The checkpoints so far are intact" in capsys.readouterr().err
    [checkpoint] = tmp_path.glob("checkpoints/*")
    assert weights_of(checkpoint).isfinite().all()


@pytest.mark.parametrize("room, victim", [(30_000, ".pt"), (1150, "opts.json")])
def test_a_full_disk_leaves_earlier_files_whole(videos, finished, tmp_path, room, victim):
    train(**tiny_run(videos, tmp_path, n_epochs=1))
    before = {path: data for path, data in snapshot(tmp_path).items() if path.suffix in (".pt", ".t7")}
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # noqa: E731
    with start(tiny_run(videos, tmp_path, n_epochs=3), preexec_fn=limit) as process:
        assert process.stdout.read().endswith(f"{victim}: File too large\n")
    assert process.returncode == 1 and before.items() <= snapshot(tmp_path).items()
    assert not list(tmp_path.rglob("*.partial"))
    assert_same_run(train(**tiny_run(videos, tmp_path, n_epochs=3)), finished, 3)


def test_checkpoint_format_1_opens_whole(videos, tmp_path):
    stored = ROOT / "tests/formats/checkpoint_1.pt"
    flags = {"optimizer": "adamw", "ema": 0.9, "learning_rate": 0, "batch_size": 4, "n_threads": 0}
    train(video_path=videos, result_path=tmp_path, continue_from=stored, n_epochs=2, freeze_bn=True, **flags)
    assert weights_of(tmp_path / "model_2.t7").equal(weights_of(stored))
    state = torch.load(tmp_path / "checkpoints/epoch_0002.pt")
    assert (
        state["optimiser"]["state"]["0.weight"]["step"] == 8
        and state["description"]["options"]["sample_size"] == "20x24"
    )
    assert state["description"]["labels"] == ["falling", "growing", "rising", "shrinking"]
