import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import frame_numbers, read_json, snapshot, t7port, tiny_run, write_frames, write_kinetics, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from t7port import ClipLoader, open_video
from t7port.config.options import Options
from t7port.data import scan
from t7port.data.plans import scoring_clips, training_clip, validation_clips
from t7port.data.samples import Sample
from t7port.training import advice
from t7port.video.crops import PLACES, Crop
from t7port.video.source import VideoInfo

SMALL = {"sample_size": 8, "sample_duration": 4, "n_threads": 0}


def found(*arguments, **flags):
    with ClipLoader(*arguments, **SMALL, **flags) as loader:
        return sorted(
            (sample.video.path, sample.first, sample.last) for sample in loader.dataset.samples(loader.subset)
        )


words = st.lists(st.integers(0, 2**32 - 1), min_size=5, max_size=5)


@given(st.integers(1, 90), st.integers(1, 20), st.integers(1, 6), words)
def test_every_planned_clip_shows_frames_that_exist(length, duration, stride, words):
    options = Options(sample_duration=duration, frame_stride=stride)
    sample = Sample(VideoInfo("v", length, 25), 1, length, 0)
    validation, test = list(validation_clips([sample], options)), list(scoring_clips(sample, options))
    assert 1 <= len(validation) <= 3 and test
    for plan in (training_clip(sample, words, options), *validation, *test):
        assert 0 <= plan.frames[0] <= plan.frames[-1] < length and set(np.diff(plan.frames)) <= {stride}
        assert len(plan.frames) == duration or length < options.clip_span


sides, ratio = st.integers(1, 500), st.floats(0, 1, exclude_max=True)


@given(sides, sides, sides, sides, st.floats(0.01, 1), st.sampled_from(PLACES) | st.tuples(ratio, ratio))
def test_every_crop_is_inside_the_frame(height, width, out_height, out_width, scale, place):
    top, left, box_height, box_width = Crop(scale, place).box(height, width, out_height, out_width)
    assert 0 <= top < top + box_height <= height and 0 <= left < left + box_width <= width


def test_stride_and_clips_that_are_not_square(tmp_path):
    write_frames(tmp_path / "val/a/v", 12)
    with ClipLoader(tmp_path, subset="validation", sample_size="6x10", sample_duration=4, frame_stride=3) as loader:
        [(inputs, targets)] = loader
    assert inputs.shape == (1, 3, 4, 6, 10) and frame_numbers(inputs[0]) == [1, 4, 7, 10] and targets.tolist() == [0]
    assert Crop().box(240, 320, 60, 100) == (24, 0, 192, 320)


def test_batches_can_be_kept_and_epochs_differ(videos):
    with ClipLoader(videos, batch_size=2, sample_size=64, sample_duration=4, n_threads=2) as loader:
        kept, second = list(loader), list(loader)
    with ClipLoader(videos, batch_size=2, sample_size=64, sample_duration=4, n_threads=0) as loader:
        assert len(loader) == len(kept) == 8
        assert all(a[0].equal(b[0]) and a[1].equal(b[1]) for a, b in zip(kept, loader))
    assert not kept[0][0].equal(second[0][0])


def test_the_written_split_is_an_annotation(videos, finished):
    held = found(videos, subset="validation")
    assert len(held) == 4 and found(videos, finished / "split.json", "validation") == held


def test_subset_folders_are_used_as_they_are(tmp_path):
    for name in ("train/a/1.mp4", "train/b/1.mp4", "Val/b/2.avi", "test/3.mp4"):
        write_video(tmp_path / name, 5)
    counts = [len(found(tmp_path, subset=subset)) for subset in ("training", "validation", "testing")]
    assert counts == [2, 1, 1]


def test_a_class_may_be_called_train(tmp_path):
    for name in ("train/1.mp4", "train/2.mp4", "bus/1.mp4", "bus/2.mp4"):
        write_video(tmp_path / name, 5)
    with ClipLoader(tmp_path, **SMALL) as loader:
        assert loader.labels == ["bus", "train"]


def test_videos_are_found_as_datasets_store_them(tmp_path):
    stored = {
        "val/Arm_Wrestling/aaa_000001_000002.mkv": 25,
        "val/Arm_Wrestling/bbb.mp4": 100,
        "val/Arm_Wrestling/ccc.mp4": 25,
    }
    for name, length in stored.items():
        write_video(tmp_path / name, length)
    rows = "".join(f"arm wrestling,{key},1,2,val\n" for key in ("aaa", "bbb", "ccc", "gone"))
    (tmp_path / "k.csv").write_text("label,youtube_id,time_start,time_end,split\n" + rows)
    frames = [(1, 25), (26, 50), (1, 25)]  # only the second is longer than its segment
    assert found(tmp_path, tmp_path / "k.csv", "validation") == [
        (str(tmp_path / n), *f) for n, f in zip(stored, frames)
    ]


def test_scans_are_cached_outside_the_data_until_it_changes(tmp_path, monkeypatch):
    folder = write_frames(tmp_path / "train/a/v", 6)
    write_video(tmp_path / "train/a/w.mp4", 7)
    before, first = snapshot(tmp_path), found(tmp_path)
    assert snapshot(tmp_path) == before
    opened, open_lazily = [], scan.open_lazily
    monkeypatch.setattr(scan, "open_lazily", lambda path: opened.append(path) or open_lazily(path))
    assert found(tmp_path) == first and not opened
    (folder / "image_00006.jpg").unlink()
    assert found(tmp_path)[0][2] == 5 and opened == [str(folder)]


@pytest.fixture
def messy(tmp_path):
    root = tmp_path / "messy"
    for subset in ("train", "val"):
        for i, length in enumerate((1, 15, 16, 17, 32)):
            write_video(root / subset / "ab"[i % 2] / f"{length}.mp4", length, options={"crf": str(20 + len(subset))})
        (root / subset / "a/empty.mp4").touch()
        (root / subset / "a/cut.mp4").write_bytes((root / subset / "a/32.mp4").read_bytes()[:900])
        for clutter in (".DS_Store", "a/.DS_Store", "a/._1.mp4"):
            (root / subset / clutter).write_bytes(b"\0\5\x16\7")
    (write_frames(root / "train/b/frames", 5) / "image_00003.jpg").write_bytes(b"\xff\xd8 not a JPEG")
    return root


def test_a_messy_set_trains_and_every_readable_video_is_scored(messy, tmp_path, capsys):
    out = tmp_path / "out"
    flags = tiny_run(messy, out, batch_size=6, n_threads=2, sample_duration=16, test_video=True)
    assert t7port("train", **flags) == 0
    assert "4 unreadable" in capsys.readouterr().out
    assert (
        sorted(pd.read_csv(out / "left_out.tsv", sep="\t")["path"].str.rpartition("/")[2])
        == ["cut.mp4"] * 2 + ["empty.mp4"] * 2
    )
    assert "image_00003.jpg" in pd.read_csv(out / "failed_videos.tsv", sep="\t")["cause"].item()
    assert [len(best) for best in read_json(out / "val_video.json")["results"].values()] == [2] * 5
    with ClipLoader(messy, batch_size=6, n_threads=0) as loader:
        assert [len(inputs) for inputs, _ in loader] == [5]


def test_many_failures_stop_the_run(tmp_path, capsys):
    for i in range(8):
        (write_frames(tmp_path / "v/train" / "ab"[i % 2] / str(i), 1) / "image_00001.jpg").write_bytes(b"junk")
    assert t7port("train", **tiny_run(tmp_path / "v", tmp_path / "out", batch_size=2)) == 1
    assert "stopped after 4 videos failed" in capsys.readouterr().err


def test_prepare_is_suggested_once_and_only_for_large_videos(videos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(advice, "LEAST_WAIT", 0)
    monkeypatch.setattr(advice.Advice, "note", lambda self, *_, note=advice.Advice.note: note(self, 3, 1))
    for label in "ab":
        write_video(tmp_path / "large/train" / label / "v.mp4", 8, size=(640, 360))
    for name, folder, times in (("small", videos, 0), ("big", tmp_path / "large", 1)):
        assert t7port("train", **tiny_run(folder, tmp_path / name, batch_size=1)) == 0
        assert capsys.readouterr().out.count("up to 4.0 times as fast after `t7port prepare --format video`") == times


@pytest.mark.parametrize("cores, times", [(1, 0), (6, 1)])
def test_more_workers_are_suggested_where_cores_are_idle(cores, times, videos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(advice.os, "sched_getaffinity", lambda pid: range(cores), raising=False)
    monkeypatch.setattr(advice.Advice, "note", lambda self, *_, note=advice.Advice.note: note(self, 3, 1))
    assert t7port("train", **tiny_run(videos, tmp_path, n_threads=1)) == 0
    assert capsys.readouterr().out.count("--n_threads") == times


def test_check(messy, videos, tmp_path, capsys):
    assert t7port("check", video_path=videos, sheet=tmp_path / "clean.png") == 0
    assert Image.open(tmp_path / "clean.png").width > 500
    assert "falling             4           1" in capsys.readouterr().out
    shutil.copy(messy / "train/a/32.mp4", messy / "val/b/twin.mp4")
    assert t7port("check", video_path=messy, sheet=tmp_path / "messy.png") == 1
    screen = capsys.readouterr().out
    for finding in (
        "shortest 1,",
        "empty.mp4: the file is empty",
        "image_00003.jpg",
        "twin.mp4 is a copy of",
        "seen in training: 5\n",
    ):
        assert finding in screen


def test_prepare_writes_the_lua_layout_and_resumes(videos, tmp_path, capsys):
    out = tmp_path / "frames"
    assert t7port("prepare", video_path=videos, output=out, quality=95) == 0
    folder = out / "rising/rising_002"
    assert [(folder / name).read_text() for name in ("n_frames", "fps")] == ["24", "25.0"]
    original = open_video(videos / "rising/rising_002.mp4").read(0, 24)
    assert np.abs(open_video(folder).read(0, 24).astype(int) - original).mean() < 6
    assert len(found(out, out / "annotation.json", legacy=True)) == 16
    shutil.rmtree(folder)
    assert t7port("prepare", video_path=videos, output=out, quality=95) == 0
    assert "1 video extracted, 19 already there" in capsys.readouterr().out
    assert t7port("prepare", video_path=videos, output=tmp_path) == 1


def test_prepare_keeps_segments_and_stays_inside_its_folder(tmp_path):
    write_video(tmp_path / "in/v_x.mp4", 40, size=(96, 64), times=[i * (1 + i // 20) for i in range(40)])
    taxonomy = [{"nodeId": 1, "nodeName": "a", "parentId": None}]
    database = {"x": {"subset": "training", "annotations": [{"label": "a", "segment": [0.4, 2.0]}]}}
    (tmp_path / "a.json").write_text(json.dumps({"taxonomy": taxonomy, "database": database}))
    assert (
        t7port(
            "prepare", video_path=tmp_path / "in", annotation_path=tmp_path / "a.json", output=tmp_path / "o", height=32
        )
        == 0
    )
    assert (
        found(tmp_path / "o", tmp_path / "o/annotation.json")[0][1:]
        == found(tmp_path / "in", tmp_path / "a.json")[0][1:]
        == (11, 25)
    )
    assert open_video(tmp_path / "o/v_x").read(0, 1).shape == (1, 32, 48, 3)
    (tmp_path / "t.csv").write_text("path,label\nv_x.mp4,../escaped\n")
    assert t7port("prepare", video_path=tmp_path / "in", annotation_path=tmp_path / "t.csv", output=tmp_path / "p") == 0
    assert not (tmp_path / "escaped").exists() and len(found(tmp_path / "p", tmp_path / "p/annotation.json")) == 1


@pytest.mark.parametrize(
    "flags, cause",
    [
        ({"video_path": "nowhere"}, "nowhere: no such folder"),
        ({"video_path": "empty"}, "The folder is empty"),
        ({"annotation_path": "unlisted.json"}, "its label 'c' is missing from the labels"),
        (
            {"annotation_path": "elsewhere.json"},
            "/a/k (missing). The folder holds, for example: falling/falling_000.mp4",
        ),
        ({"annotation_path": "elsewhere.json", "dataset": "activitynet"}, "is in the kinetics format"),
        ({"n_classes": 3}, "--n_classes 3 is too small"),
        ({"lr_path": "lr.lua"}, "lr.lua, line 1: expected"),
        ({"lr_path": "absent.lua"}, "absent.lua: no such file"),
        ({"premodel_path": "absent.t7"}, "absent.t7: no such file"),
        ({"batch_size": 0}, "--batch_size must be at least 1"),
        ({"sample_size": "3y4"}, "--sample_size must be N or HxW"),
        ({"test_video": True, "test_subset": "test"}, "there are no testing videos"),
    ],
)
def test_bad_input_stops_the_run_before_any_work(videos, tmp_path, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "lr.lua").write_text("opt.regimes = {{1, 2, os.exit(), 0}}")
    write_kinetics(tmp_path / "unlisted.json", ["a", "b"], {"k": ("training", "c")})
    write_kinetics(tmp_path / "elsewhere.json", ["a", "b"], {"k": ("training", "a")})
    assert t7port("train", **{**tiny_run(videos, "out"), **flags}) == 1
    error = capsys.readouterr().err
    assert cause in error and error.count("\n") == 1 and not (tmp_path / "out").exists()
