"""Folders as people have them, and `check` beside `train`."""

import shutil
import unicodedata

import pytest
from helpers import t7port, tiny_run, write_frames
from loading import footage, load, names, table


@pytest.fixture
def make(tmp_path):
    def make(*paths):
        for i, path in enumerate(paths):
            footage(tmp_path / "videos" / path, i, 4)
        return tmp_path / "videos"

    return make


def test_hugging_faces_layout(make):
    root = make("train/a1.mp4", "train/a2.mp4", "test/a1.mp4")
    files = [
        table(root / "train/metadata.csv", ("file_name", "label"), ("a1.mp4", "c1"), ("a2.mp4", "c0")),
        table(root / "test/metadata.csv", ("file_name",), ("a1.mp4",)),
    ]
    for annotation in (None, root, files):
        dataset = load(root, annotation)
        assert names(dataset, "training") == ["train/a1.mp4", "train/a2.mp4"]
        assert names(dataset, "testing") == ["test/a1.mp4"] and not dataset.left_out


def test_mmactions_layout(make, tmp_path):
    root = make("videos_train/a/1.mp4", "videos_train/b/2.mp4")
    write_frames(root / "rawframes_val/a/3", 2, "img_{:05d}.jpg")
    (tmp_path / "x_train_list.txt").write_text("a/1.mp4 0\nb/2.mp4 1\n")
    (tmp_path / "x_val_list.txt").write_text("a/3 2 0\n")
    for dataset in (load(root), load(root, tmp_path)):
        assert dataset.summary() == "2 classes; 2 training videos, 1 validation video, 0 testing videos"


def test_classes_match_across_subsets_and_the_rest_is_named(make):
    composed, decomposed = (unicodedata.normalize(form, "montée") for form in ("NFC", "NFD"))
    root = make(
        "train/Cat/1.mp4",
        f"train/{composed}/2.mp4",
        "val/cat/3.mp4",
        f"val/{decomposed}/4.mp4",
        "val/owl/5.mp4",
        "eval/Cat/6.mp4",
    )
    (root / "train/Cat/notes.TXT").touch()
    dataset = load(root)
    assert dataset.labels == ["Cat", composed, "owl"]
    assert sorted(sample.label for sample in dataset.samples("validation")) == [0, 1, 2]
    assert dataset.notes[1:] == [
        "classes with validation samples and no training ones, which cannot be learnt: owl",
        "unused under --video_path: 1 .mp4, 1 .txt",
        "folders of which nothing is used: eval/",
    ]


def test_links_that_loop_and_outputs_are_not_classes(make, finished, tmp_path):
    root = make("a/1.mp4", "b/2.mp4", "shown/1.labelled.mp4", "a/1.labelled.mp4")
    assert t7port("prepare", video_path=root, output=tmp_path / "p", n_threads=0) == 0
    (tmp_path / "p").rename(root / "frames")
    shutil.copytree(finished, root / "runs/first")
    shutil.copytree(finished, root / "out")
    (root / "vectors/a").mkdir(parents=True)
    (root / "vectors/a/1.times.npy").touch()
    for link, target in (("self", "self"), ("here", "."), ("a/up", ".."), ("b/knot", "knot")):
        (root / link).symlink_to(target)
    dataset = load(root)
    assert dataset.labels == ["a", "b"] and names(dataset, "training") == ["a/1.mp4", "b/2.mp4"]
    assert not dataset.left_out
    assert "folders of which nothing is used: frames/, out/, runs/, shown/, vectors/" in dataset.notes


@pytest.mark.parametrize(
    "paths, flags, cause",
    [
        (["train/1.mp4", "val/2.mp4", "test/3.mp4"], {}, "the videos in train/ and val/ have no class"),
        (["all/a/1.mp4", "all/b/2.mp4"], {}, "The folder holds, for example: all/a/1.mp4"),
        (["a/1.mp4", "a/2.mp4"], {}, "at least two classes"),
        (["val/a/1.mp4", "val/b/2.mp4"], {}, "there are no training videos"),
        (["a/1.mp4", "b/2.mp4"], {"test_video": True, "test_subset": "test"}, "there are no testing videos"),
        (["a/1.mp4", "b/2.mp4"], {"class_weights": "1,2,3"}, "--class_weights"),
        (["a/1.mp4", "b/2.mp4"], {"premodel_path": "absent.t7"}, "absent.t7: no such file"),
        (["a/1.mp4", "b/2.mp4"], {"folds": 3}, "--folds 3 needs as many groups"),
    ],
)
def test_check_fails_as_train_does(make, tmp_path, capsys, paths, flags, cause):
    flags = tiny_run(make(*paths), tmp_path / "out", **flags)
    errors = []
    for command in ("check", "train"):
        assert t7port(command, **flags) == 1
        errors.append(capsys.readouterr().err)
    assert cause in errors[0] and errors[0] == errors[1]


def test_check_takes_a_recipe_and_replaces_only_its_own_sheet(make, tmp_path, capsys):
    flags = {"video_path": make("a/1.mp4", "b/2.mp4"), "sheet": tmp_path / "s.png", "n_threads": 0}
    flags["sheet"].write_text("mine")
    assert t7port("check", **flags) == 1 and flags["sheet"].read_text() == "mine"
    assert t7port("check", **flags, force=True) == 0
    assert t7port("check", **flags, recipe="finetune", sample_duration=5) == 0
    assert "2 videos shorter than a clip" in capsys.readouterr().out
