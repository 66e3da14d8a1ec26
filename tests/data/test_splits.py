import hashlib
import json
import shutil
from collections import Counter

import pytest
from helpers import read_json, t7port, tiny_run, write_video
from hypothesis import given
from hypothesis import strategies as st
from loading import footage, load, names, segments, table

from t7port import ClipLoader
from t7port.data.groups import recording_in_name
from t7port.data.recordings import dataset_recordings
from t7port.data.split_record import SplitRecord
from t7port.data.stratify import deal_folds, hold_out
from t7port.errors import InputError

T, V = "training", "validation"


@pytest.fixture(scope="module")
def ten(tmp_path_factory):
    """Two classes of five different videos, all of one length and before one wall."""
    root = tmp_path_factory.mktemp("ten")
    for i in range(10):
        footage(root / "ab"[i % 2] / f"{i}.mp4", i)
    return root


@pytest.fixture
def root(ten, tmp_path):
    return shutil.copytree(ten, tmp_path / "videos")


def sides(dataset, key):
    return [set(map(key, names(dataset, subset))) for subset in (T, V)]


def number(name):
    return int(name[2:].split(".")[0].split("_")[0])


def contents(root, chosen):
    return {(root / name).read_bytes() for name in chosen}


def test_different_videos_before_one_wall_are_not_copies(ten):
    dataset = load(ten)
    first_by_hash = [
        min(range(c, 10, 2), key=lambda i: hashlib.sha256(f"{'ab'[c]}/{i}".encode()).digest()) for c in (0, 1)
    ]
    assert sorted(map(number, names(dataset, V))) == sorted(first_by_hash)  # as the last release chose
    assert dataset.notes == ["held out for validation: 2 of 10 videos"]


def test_copies_and_re_encodes_stay_on_one_side(root):
    for i in range(10):
        folder = root / "ab"[i % 2]
        shutil.copy(folder / f"{i}.mp4", folder / f"{i}_copy.mp4")
        footage(folder / f"{i}_large.avi", i, size=48, codec="mpeg4")
    dataset = load(root, val_fraction=0.4)
    trained, held = sides(dataset, number)
    assert len(held) == 4 and len(trained) == 6
    assert "kept on its side: 20 " in dataset.notes[0]


def test_a_split_of_the_users_that_leaks_is_named(root, capsys):
    (root / "train").mkdir()
    for label in "ab":
        (root / label).rename(root / "train" / label)
    footage(root / "val/a/other.mkv", 4, options={"crf": "30"})
    footage(root / "val/b/new.mp4", 99)
    assert load(root).leaks == [f"{root}/val/a/other.mkv is a copy of {root}/train/a/4.mp4"]
    assert t7port("train", **tiny_run(root, root.parent / "out", n_epochs=1)) == 0
    assert "the split leaks" in capsys.readouterr().out.partition("epoch")[0]


@pytest.mark.parametrize(
    "name, recording",
    [
        ("A/v_Archery_g07_c03.avi", "v_Archery_g07"),
        ("run/THE_PROTECTOR_run_f_cm_np1_le_med_42.avi", "THE_PROTECTOR"),
        ("kick_ball/THE_PROTECTOR_kick_ball_u_nm_np2_fr_goo_3", "THE_PROTECTOR"),
        ("a/--6bJUbfpnQ_000017_000027.mp4", "--6bJUbfpnQ"),
        ("sit/day1@0-2.5", "day1"),
        ("a/camera_240101_120000.mp4", ""),
        ("a/rising_003.mp4", ""),
    ],
)
def test_names_that_tell_their_recording(name, recording):
    assert recording_in_name(name) == recording


def test_groups_from_a_column_and_from_a_pattern(root):
    rows = [(f"{'ab'[i % 2]}/{i}.mp4", "ab"[i % 2], f"mouse{i // 2}") for i in range(10)]
    dataset = load(root, table(root.parent / "t.csv", ("path", "label", "group"), *rows))
    trained, held = sides(dataset, lambda name: number(name) // 2)
    assert len(trained) == 4 and len(held) == 1
    assert f"held out for validation: 2 of 10 videos, in 1 of 5 groups (mouse{held.pop()})" in dataset.notes
    for i in range(10):
        (root / rows[i][0]).rename(root / rows[i][1] / f"{i}_day{i // 2}.mp4")
    assert list(map(len, sides(load(root, group_by=r"day(\d)"), lambda name: number(name) // 2))) == [4, 1]
    for pattern, cause in (("(", "not a regular expression"), ("night", "matches none")):
        with pytest.raises(InputError, match=cause):
            load(root, group_by=pattern)


def test_the_split_follows_the_scan(root):
    for name in names(load(root), V):
        (root / name).write_bytes(b"")
    dataset = load(root)
    assert sorted(name[0] for name in names(dataset, V)) == ["a", "b"] and len(dataset.left_out) == 2


@pytest.fixture
def recording(tmp_path):
    """Ten segments of 0.4 s, of two classes in turn, with 0.4 s between them."""
    write_video(tmp_path / "v/long.mp4", 200)
    rows = [("long.mp4", "ab"[i % 2], round(0.8 * i, 1), round(0.8 * i + 0.4, 1)) for i in range(10)]
    return tmp_path / "v", table(tmp_path / "t.csv", ("path", "label", "start", "end"), *rows)


def test_a_single_recording_is_split_by_time(recording):
    dataset = load(*recording)
    assert segments(dataset, V) == [("long.mp4", "a", 160, 169), ("long.mp4", "b", 180, 189)]
    [held] = dataset_recordings(dataset, V)
    assert held[1:] == (6.0, 8.0, [("a", 6.4, 6.8), ("b", 7.2, 7.6)])
    assert [len(load(*recording, folds=5, fold=k).samples(V)) for k in range(1, 6)] == [2] * 5
    # Rows that are added within the trained time stay out of validation.
    with open(recording[1], "a") as file:
        file.writelines(f"long.mp4,c,{start},{start + 0.2}\n" for start in (0.5, 1.3, 2.1))
    assert segments(load(*recording, earlier=[dataset.record]), V) == segments(dataset, V)
    assert ("long.mp4", "c", 52, 57) in segments(load(*recording), V)


def test_segments_of_one_file_stay_together_after_prepare(root, tmp_path):
    rows = [
        (f"{'ab'[i % 2]}/{i}.mp4", label, *times)
        for i in range(5)
        for label, *times in (("x", 0, 0.2), ("y", 0.2, 0.4))
    ]
    annotation = table(tmp_path / "t.csv", ("path", "label", "start", "end"), *rows)
    assert t7port("prepare", video_path=root, annotation_path=annotation, output=tmp_path / "p", n_threads=0) == 0
    for dataset in (load(root, annotation), load(tmp_path / "p"), load(tmp_path / "p", val_fraction=0.4)):
        trained, held = ({dataset.digests[video.path] for video in dataset.videos[subset]} for subset in (T, V))
        assert held and len(trained | held) == 5 and not trained & held


def test_prepare_again_keeps_its_split(root, tmp_path):
    def subsets():
        assert t7port("prepare", video_path=root, output=tmp_path / "p", n_threads=0) == 0
        return {key: video["subset"] for key, video in read_json(tmp_path / "p/annotation.json")["database"].items()}

    before = subsets()
    for i in range(10, 20):
        footage(root / "ab"[i % 2] / f"{i}.mp4", i)
    after = subsets()
    assert before.items() < after.items() and Counter(after.values()) == {T: 16, V: 4}


def test_a_trained_video_never_becomes_validation(root, tmp_path, monkeypatch, capsys):
    out = tmp_path / "results"
    assert t7port("train", **tiny_run(root, out, n_epochs=1)) == 0
    held = contents(root, names(load(root, out / "split.json"), V))
    shutil.copy(out / "model_best.pt", tmp_path / "best.pt")
    for i, path in enumerate(sorted(root.glob("*/*"))):
        path.rename(path.with_stem(f"renamed{i}"))
    assert held != contents(root, names(load(root), V))  # so the names alone would leak

    def scored(videos, folder, **flags):
        flags = tiny_run(videos, tmp_path / folder, premodel_path=tmp_path / "best.pt", **flags)
        assert t7port("train", **flags, no_train=True, test_video=True) == 0
        return sorted(read_json(tmp_path / folder / "val_video.json")["results"])

    keys = scored(root, "elsewhere")
    assert contents(root, [f"{key}.mp4" for key in keys]) == held
    assert t7port("prepare", video_path=root, output=tmp_path / "p", n_threads=0, val_fraction=0.8) == 0
    prepared = scored(tmp_path / "p", "prepared", annotation_path=tmp_path / "p/annotation.json")
    assert prepared and set(prepared) <= {key[2:] for key in keys}
    assert t7port("train", **tiny_run(root, out, n_epochs=2)) == 0
    assert contents(root, names(load(root, out / "split.json"), V)) == held

    monkeypatch.chdir(tmp_path)  # where ./results is now an unrelated run
    with ClipLoader(root, subset="validation", val_fraction=0.6, n_threads=0) as loader:
        assert len(loader.dataset.samples(V)) == 6
    assert t7port("check", video_path=root, val_fraction=0.6, n_threads=0) == 0
    assert "4 training videos, 6 validation" in capsys.readouterr().out


def test_a_run_of_the_last_release_resumes_with_its_own_samples(root, tmp_path):
    shutil.copy(root / "a/0.mp4", root / "a/twin.mp4")
    keys = [f"{path.parent.name}/{path.stem}" for path in root.glob("*/*")]
    database = {key: {"subset": V if key in ("a/twin", "b/3") else T} for key in keys}
    (tmp_path / "split.json").write_text(json.dumps({"labels": ["a", "b"], "database": database}))
    first = load(root, earlier=[SplitRecord.of_run(tmp_path)], resuming=True)
    second = load(root, earlier=[SplitRecord.from_plain(first.record.to_plain())], resuming=True)
    assert names(first, V) == ["a/twin.mp4", "b/3.mp4"] and len(first.leaks) == 1
    assert second.fingerprint == first.fingerprint
    assert names(load(root, earlier=[SplitRecord.of_run(tmp_path)]), V) == ["b/3.mp4"]


def test_folds_cover_every_group_once_and_leave_the_test_subset(root):
    rows = [
        (f"{'ab'[i % 2]}/{i}.mp4", "ab"[i % 2], ("train", "val", "val", "train", "test")[i // 2], i // 2)
        for i in range(10)
    ]
    annotation = table(root.parent / "t.csv", ("path", "label", "subset", "group"), *rows)
    folds = [load(root, annotation, folds=4, fold=k) for k in (1, 2, 3, 4)]
    assert sorted(sorted(map(number, names(fold, V))) for fold in folds) == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert all(len(names(fold, T)) == 6 and len(names(fold, "testing")) == 2 for fold in folds)
    again = load(root, annotation, [folds[1].record], resuming=True, folds=4, fold=2)
    assert again.fingerprint == folds[1].fingerprint
    with pytest.raises(InputError, match="--folds 5 needs as many groups, and there are 4"):
        load(root, annotation, folds=5, fold=1)


@given(st.lists(st.integers(0, 3), max_size=60))
def test_single_videos_are_stratified(labels):
    held = Counter(labels[i] for i in hold_out([{label: 1} for label in labels], [], [], 0.2))
    assert all(held[label] == (max(round(n / 5), 1) if n > 1 else 0) for label, n in Counter(labels).items())
    per_fold = Counter(zip(labels, deal_folds([{label: 1} for label in labels], 3)))
    assert all(abs(per_fold[label, fold] - n / 3) < 1 for label, n in Counter(labels).items() for fold in (1, 2, 3))


@given(st.lists(st.dictionaries(st.integers(0, 4), st.integers(1, 9), min_size=1), max_size=20))
def test_no_class_loses_its_training_samples(groups):
    chosen = hold_out(groups, [], [], 0.3)
    assert {c for i, group in enumerate(groups) if i not in chosen for c in group} == {c for g in groups for c in g}


def test_one_large_group_does_not_become_the_validation_set():
    groups = [{0: 15, 1: 15}] + [{i % 2: 1} for i in range(70)]
    assert hold_out(groups, [], [], 0.2) == set(range(1, 21))
