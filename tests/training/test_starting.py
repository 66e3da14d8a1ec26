"""What a run takes from the files that it starts from, and when a folder holds the same run."""

import json
import shutil
import tarfile

import pytest
import torch
from helpers import REFERENCE, ROOT, TINY, assert_same_run, logs_of, read_json, t7port, tiny_run, weights_of
from replay import unpack_model

from t7port import load_model, read_log, read_run, train
from t7port.commands.demo.drawing import draw_videos
from t7port.config.recipes import RECIPES


@pytest.fixture
def lua(tmp_path):
    """A Lua result folder with the tiny network. Its opts.json says c3d, as one of a resumed run does."""
    folder = tmp_path / "lua"
    folder.mkdir()
    shutil.copy(TINY, folder / "model_1.t7")
    record = read_json(REFERENCE / "runs/resume/opts.json") | {"sample_size": 24, "momentum": 0.5, "regimes": []}
    (folder / "opts.json").write_text(json.dumps(record | {"weight_decay": 0.01, "batch_size": 8}))
    return folder


def test_continuing_a_lua_folder_takes_its_values(videos, lua, tmp_path, capsys):
    flags = {"video_path": videos, "result_path": tmp_path / "out", "continue_from": lua, "n_threads": 0}
    options = read_run(train(**flags, n_epochs=2, batch_size=4)).options
    names = "sample_duration", "sample_size", "weight_decay", "momentum", "batch_size"
    assert [options[name] for name in names] == [4, 24, 0.01, 0.5, 4]
    assert "--weight_decay 0.01" in capsys.readouterr().out
    shutil.rmtree(lua)
    assert read_run(train(**flags, n_epochs=3, batch_size=4)).options["weight_decay"] == 0.01


def test_continuing_takes_the_schedule_and_records_the_real_architecture(videos, tmp_path):
    lua = shutil.copytree(REFERENCE / "runs/resume", tmp_path / "lua")
    unpack_model(REFERENCE, "resnet10_B_double.t7", lua / "model_1.t7")
    flags = {"video_path": videos, "continue_from": lua, "n_threads": 0, "sample_size": 16, "no_val": True}
    options = read_run(train(**flags, result_path=tmp_path / "out", n_epochs=2, max_steps_per_epoch=1)).options
    assert [options[name] for name in ("model", "resnet_depth", "shortcut_type")] == ["resnet", 10, "B"]
    assert options["regimes"] == read_json(lua / "opts.json")["regimes"]


def test_predict_takes_the_clips_of_a_lua_model_from_its_run(videos, lua, capsys):
    assert t7port("predict", lua, videos / "rising/rising_000.mp4", per_clip=True, format="json") == 0
    screen = capsys.readouterr()
    assert len(json.loads(screen.out)) == 6 and "--sample_duration 4" in screen.err


def test_a_recipe_does_not_change_a_loaded_model_s_clips(videos, finished, lua, tmp_path):
    bare = shutil.copy(TINY, tmp_path / "bare.t7")
    for model, expected in {finished: (8, "20x24", 1), lua: (4, 24, 1), bare: (16, 112, 1)}.items():
        flags = {"video_path": videos, "result_path": tmp_path / f"{model.name}_out", "n_epochs": 0, "n_threads": 0}
        options = read_run(train(**flags, recipe="finetune", premodel_path=model)).options
        assert (options["sample_duration"], options["sample_size"], options["frame_stride"]) == expected


def test_a_recipe_s_run_resumes_with_the_values_that_it_began_with(videos, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(RECIPES, "finetune", {"momentum": 0.5, "crop": "r", "val_every": 2})
    whole = train(**tiny_run(videos, tmp_path / "whole", recipe="finetune", n_epochs=4, mixup=1))
    train(**tiny_run(videos, tmp_path / "out", recipe="finetune", mixup=1))
    monkeypatch.setitem(RECIPES, "finetune", {"optimizer": "adam", "crop": "whole", "val_every": 1})
    assert_same_run(train(**tiny_run(videos, tmp_path / "out", recipe="finetune", n_epochs=4, mixup=1)), whole, 4)
    assert t7port("train", **tiny_run(videos, tmp_path / "out", recipe="finetune", n_epochs=5)) == 1
    assert "--mixup was 1.0, now 0.0" in capsys.readouterr().err


def test_a_moved_project_resumes_without_its_premodel(videos, finished, tmp_path, monkeypatch):
    shutil.copytree(videos, tmp_path / "here/videos")
    shutil.copy(TINY, tmp_path / "here/start.t7")
    monkeypatch.chdir(tmp_path / "here")
    train(**tiny_run("videos", "results", premodel_path="start.t7", n_epochs=1))
    (tmp_path / "here/start.t7").unlink()
    monkeypatch.chdir((tmp_path / "here").rename(tmp_path / "there"))
    assert_same_run(train(**tiny_run("videos", "results", premodel_path="start.t7", n_epochs=3)), finished, 3)


def test_folds_resume_and_every_video_is_scored_once(videos, tmp_path, capsys):
    flags = tiny_run(videos, tmp_path, folds=2)
    train(**{**flags, "n_epochs": 1})
    shutil.rmtree(tmp_path / "fold_2")
    train(**flags)
    assert capsys.readouterr().out.count("resuming after epoch 1") == 1
    scored = [key for fold in "12" for key in read_json(tmp_path / f"fold_{fold}/val_video.json")["results"]]
    assert len(scored) == len(set(scored)) == read_json(tmp_path / "folds.json")["pooled"]["videos"] == 20
    assert t7port("train", **{**flags, "folds": 3}) == t7port("train", **{**flags, "folds": None}) == 1
    assert read_json(tmp_path / "opts.json")["folds"] == 2


@pytest.fixture
def first_release(drawn, tmp_path):
    """Runs of checkpoint format 1, in a project that has since moved. See tests/formats/README.md."""
    with tarfile.open(ROOT / "tests/formats/runs_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for name in ("kinetics", "kinetics.json"):
        (tmp_path / name).symlink_to(drawn / name)
    return tmp_path


@pytest.mark.parametrize("name", ["stopped", "sharded"])
def test_a_run_stopped_in_format_1_resumes_to_the_logs_that_it_would_have_had(first_release, name, monkeypatch):
    monkeypatch.chdir(first_release)
    flags = {"annotation_path": "kinetics.json", "premodel_path": "tiny_double.t7", "batch_size": 6, "n_epochs": 3}
    flags |= {"precision": "fp64", "optimizer": "adamw", "learning_rate": 0.01, "ema": 0.9, "sync_bn": True}
    resumed, whole = train(**tiny_run("kinetics", name, **flags)), first_release / "whole"
    assert logs_of(resumed) == logs_of(whole) and len(read_log(resumed / "train.log")) == 3
    for model in ("model_3.t7", "model_3_ema.t7"):
        # Adam turns the rounding noise in a bias that batch norm cancels into steps of about 1e-9.
        torch.testing.assert_close(weights_of(resumed / model), weights_of(whole / model), atol=1e-6, rtol=0)


def test_models_of_the_first_release_load_and_convert_mends_their_class_versions(first_release):
    clips, whole = torch.randn(2, 3, 8, 20, 24) * 60, first_release / "whole"
    old = load_model(whole / "model_3.t7")
    assert old[7].ceil_mode and load_model(whole / "model_3.safetensors")(clips).equal(old(clips))
    assert t7port("convert", whole / "model_3.t7", whole / "mended.t7") == 0
    for name, version in {"model_3.t7": b"V 1", "mended.t7": b"V 2"}.items():
        assert (whole / name).read_bytes().count(version + b"\x17\0\0\0nn.VolumetricMaxPooling") == 2
    assert load_model(whole / "mended.t7")(clips).equal(old(clips))


def test_a_run_of_the_first_release_keeps_its_way_of_converting_colours(tmp_path):
    draw_videos(tmp_path / "videos", 2)
    flags = tiny_run(tmp_path / "videos", tmp_path / "old", sample_size=32)
    train(**{**flags, "n_epochs": 1}, exact_colors=True)
    record = {
        name: value
        for name, value in read_json(tmp_path / "old/opts.json").items()
        if name not in ("given", "exact_colors")
    }
    (tmp_path / "old/opts.json").write_text(json.dumps(record))
    for epochs in (2, 3):
        resumed = train(**{**flags, "n_epochs": epochs})
    exact, quick = (
        train(**{**flags, "n_epochs": 3, "result_path": tmp_path / str(on)}, exact_colors=on) for on in (True, False)
    )
    assert logs_of(resumed) == logs_of(exact) != logs_of(quick)
