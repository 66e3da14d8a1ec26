import json
import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import picture, read_json, snapshot, t7port, write_frames, write_video

from t7port import ClipLoader, open_video
from t7port.commands.demo.drawing import draw_videos
from t7port.config.clips import ClipOptions
from t7port.data.stream import clips_of
from t7port.video.crops import to_pictures

CASES = Path(__file__).parents[1] / "video/cases"
formats = pytest.mark.parametrize("form", ["frames", "video"])


def prepare(videos, out, **flags):
    return t7port("prepare", video_path=videos, output=out, n_threads=0, **flags)


def samples(videos, annotation, subset="training", **flags):
    with ClipLoader(videos, annotation, subset, n_threads=0, **flags) as loader:
        return sorted((s.first, s.last, loader.labels[s.label]) for s in loader.dataset.samples(subset))


def subsets(out):
    return {entry["source"]: entry["subset"] for entry in read_json(out / "annotation.json")["database"].values()}


def smooth(i, size=(96, 64)):
    y, x = np.mgrid[: size[1], : size[0]]
    return np.stack([x + i * 3 + 40, y * 2 + 20, 200 - x // 2 - i], -1).astype(np.uint8)


@pytest.mark.parametrize(
    "kind",
    [
        {"times": np.cumsum([0] + [1, 1, 5] * 7).tolist()},
        {"rotation": (90,)},
        {"sample_aspect_ratio": Fraction(2)},
        {"colorspace": 1, "color_range": 1},
        {"pix_fmt": "yuvj420p"},
        {"pix_fmt": "yuv444p", "size": (95, 63)},
    ],
)
def test_a_prepared_video_has_the_same_frames_at_the_same_times(kind, tmp_path):
    kind = {"size": (96, 64), **kind}
    frames = [av.VideoFrame.from_ndarray(smooth(i, kind["size"]), "rgb24") for i in range(20)]
    source = open_video(write_video(tmp_path / "in/train/a/v.mov", 20, frames=frames, **kind))
    assert prepare(tmp_path / "in", tmp_path / "out", format="video") == 0
    copy = open_video(tmp_path / "out/train/a/v.mp4")
    assert [copy.seconds(i) for i in range(21)] == [source.seconds(i) for i in range(21)] and len(copy) == 20
    assert np.abs(copy.read(0, 20).astype(int) - source.read(0, 20)).mean() < 2
    assert np.diff([*copy.index.key_frames, 20]).max() <= 6
    with av.open(copy.path) as container:  # as any player reads it
        played = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert np.array_equal(copy.read(7, 13), played[7:])


def test_segments_share_a_file_and_keep_their_background(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    shutil.copy(CASES / "late_start.mp4", tmp_path / "in")
    write_frames(tmp_path / "in/frames", 40, first=0, fps=10)
    rows = ["late_start.mp4,a,3,4", "late_start.mp4,b,5.5,6.5", "frames,a,1,2"]
    (table := tmp_path / "train.csv").write_text("\n".join(["path,label,start,end", *rows]))
    out = tmp_path / "out"
    assert prepare(tmp_path / "in", out, annotation_path=table, format="video", background="nothing") == 0
    assert sorted(path.name for path in out.glob("*.mp4")) == ["frames.mp4", "late_start.mp4"]
    assert capsys.readouterr().out.endswith("--background nothing\n")
    expected = samples(tmp_path / "in", table, background="nothing")
    assert {(11, 20, "a"), (36, 45, "b")} < set(expected) and "nothing" in {label for *_, label in expected}
    assert samples(out, out / "annotation.json", background="nothing") == expected
    assert next(open_video(out / "late_start.mp4").play())[0] == open_video(out / "late_start.mp4").seconds(0) == 2


def test_activitynet_segments_keep_their_frames(tmp_path):
    write_video(tmp_path / "in/v_x.mp4", 40, times=[i * (1 + i // 20) for i in range(40)])
    database = {"x": {"subset": "training", "annotations": [{"label": "a", "segment": [0.4, 2.0]}]}}
    taxonomy = [{"nodeId": 1, "nodeName": "a", "parentId": None}]
    (tmp_path / "a.json").write_text(json.dumps({"taxonomy": taxonomy, "database": database}))
    assert prepare(tmp_path / "in", tmp_path / "o", annotation_path=tmp_path / "a.json", format="video") == 0
    assert samples(tmp_path / "o", tmp_path / "o/annotation.json") == [(11, 25, "a")]


@formats
def test_a_region_is_in_the_original_s_pixels(form, tmp_path, capsys):
    pixels = np.zeros((128, 192, 3), np.uint8)
    pixels[32:96, 96:160] = 200
    frames = [av.VideoFrame.from_ndarray(pixels, "rgb24") for _ in range(2)]
    write_video(tmp_path / "in/train/a/v.mp4", 2, size=(192, 128), frames=frames)
    assert prepare(tmp_path / "in", tmp_path / "out", format=form, height=32, roi="96,32,64,64") == 0
    [path] = (tmp_path / "out").glob("**/a/v*")
    assert open_video(path).read(0, 1).shape == (1, 64, 96, 3)
    for spread in (False, True):
        [clip] = clips_of(str(path), ClipOptions(roi="96,32,64,64", sample_size="16", spread_frames=spread))
        assert np.abs(to_pictures(clip.views[0]).astype(int) - 200).max() < 8
    assert prepare(tmp_path / "in", tmp_path / "other", format=form, roi="96,32,100,64") == 1
    assert "v.mp4: --roi 96,32,100,64 does not fit" in capsys.readouterr().err


@formats
def test_only_its_own_output_is_replaced(form, tmp_path, capsys):
    for name, count in (("one", 5), ("two", 7)):
        write_video(tmp_path / name / "train/a/v.mp4", count)
    out = tmp_path / "out"

    def refused(cause, videos=tmp_path / "one", **flags):
        before = snapshot(out)
        assert prepare(videos, out, **{"format": form, **flags}) == 1
        assert cause in capsys.readouterr().err and snapshot(out) == before

    assert prepare(tmp_path / "one", out, format=form) == 0
    refused("holds another dataset", tmp_path / "two")
    refused(f"holds the output of --format {form}", format="video" if form == "frames" else "frames")
    refused("holds the input", out / ("a" if form == "frames" else "train"), force=True, **_table_of(out, tmp_path))
    assert prepare(tmp_path / "one", out, format=form) == 0 and "1 already there" in capsys.readouterr().out
    assert prepare((tmp_path / "one").rename(tmp_path / "moved"), out, format=form) == 0
    (out / "annotation.json").write_text((out / "annotation.json").read_text().replace('"a"', '"mine"'))
    refused("has been edited", tmp_path / "moved")
    assert prepare(tmp_path / "two", out, format=form, force=True) == 0
    assert samples(out, out / "annotation.json") == [(1, 7, "a")]


def _table_of(out, tmp_path):
    (tmp_path / "t.csv").write_text(f"path,label\n{next(out.glob('**/a/v*'))},a\n")
    return {"annotation_path": tmp_path / "t.csv"}


def test_a_folder_of_the_last_release_is_known_by_its_frames(tmp_path):
    for name, count in (("one", 5), ("two", 7)):
        write_video(tmp_path / name / "train/a/v.mp4", count)
    assert prepare(tmp_path / "one", tmp_path / "out") == 0
    (tmp_path / "out/.origin").write_text("")
    assert prepare(tmp_path / "two", tmp_path / "out") == 1
    assert prepare(tmp_path / "one", tmp_path / "out") == 0


@formats
def test_more_videos_move_none_from_training_to_validation(form, tmp_path):
    draw_videos(tmp_path / "all", 6, 4, (48, 36))
    shutil.copytree(tmp_path / "all", tmp_path / "in", ignore=shutil.ignore_patterns("*_00[345].mp4"))
    assert prepare(tmp_path / "in", tmp_path / "out", format=form) == 0
    before = subsets(tmp_path / "out")
    shutil.copytree(tmp_path / "all", tmp_path / "in", dirs_exist_ok=True)
    assert prepare(tmp_path / "in", tmp_path / "out", format=form, val_fraction=0.5) == 0
    after = subsets(tmp_path / "out")
    assert len(after) == 24 and before.items() < after.items() and "validation" in before.values()


@formats
def test_segments_copies_and_groups_stay_together(form, tmp_path):
    from t7port.config.settings import make_options
    from t7port.data.dataset import SUBSETS, load_dataset
    from t7port.tasks.task_queue import TaskQueue

    for i in range(4):
        frames = [av.VideoFrame.from_ndarray(picture(i * 31 + t), "rgb24") for t in range(20)]
        write_video(tmp_path / f"in/{i}.mp4", 20, frames=frames)
    shutil.copy(tmp_path / "in/0.mp4", tmp_path / "in/4.mp4")
    rows = [f"{i}.mp4,{label},{t},{t + 0.4},{'pqqrs'[i]}" for i in range(5) for label, t in (("a", 0), ("b", 0.4))]
    (tmp_path / "t.csv").write_text("\n".join(["path,label,start,end,group", *rows]))
    assert prepare(tmp_path / "in", out := tmp_path / "out", annotation_path=tmp_path / "t.csv", format=form) == 0
    options = make_options(video_path=out, annotation_path=out / "annotation.json", folds=3)
    folds = [load_dataset(options, SUBSETS, TaskQueue(0), fold=fold).videos["validation"] for fold in (1, 2, 3)]
    assert sorted("".join(sorted(video.key[0] for video in fold)) for fold in folds) == ["0044", "1122", "33"]
