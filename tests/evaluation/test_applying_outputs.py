"""`predict`, `features` and `events` replace nothing but their own output, and say what they use."""

import shutil

import numpy as np
import pytest
from helpers import snapshot, t7port, write_video


@pytest.fixture
def here(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(finished / "model_best.pt", "model.pt")
    for name, count in {"a/001.mp4": 8, "a/002.mp4": 8, "b/001.mp4": 16}.items():
        write_video(tmp_path / "videos" / name, count)
    (tmp_path / "mine.csv").write_text("my,own\n")
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.mp4").touch()
    return tmp_path


@pytest.mark.parametrize(
    "line, cause",
    [
        ("predict model.pt -o videos/a/001.mp4 videos/a/002.mp4 --force", "a video's name"),
        ("predict model.pt videos -o mine.csv", "--force"),
        ("predict model.pt videos -o model.pt --force", "one of the inputs"),
        ("predict model.pt --render videos/a videos/b", "holds videos"),
        ("predict model.pt --render videos/a/001.mp4 videos/b", "need a folder"),
        ("predict model.pt videos/a empty", "empty: holds no video"),
        ("predict model.pt bad.mp4 -o new.csv", "the file is empty"),
        ("features model.pt -o videos/a videos/b", "holds videos"),
        ("events model.pt videos -o mine.csv", "--force"),
        ("events model.pt videos -o mine.csv --truth mine.csv --force", "one of the inputs"),
        ("events model.pt --render videos videos/b", "holds videos"),
        ("events model.pt videos -o table.xlsx", "must end in .csv"),
        ("events model.pt videos --min_duration -1", "--min_duration"),
        ("events model.pt bad.mp4", "the file is empty"),
    ],
)
def test_a_refusal_changes_nothing(here, capsys, line, cause):
    before = snapshot(here)
    assert t7port(*line.split()) == 1
    assert cause in capsys.readouterr().err and snapshot(here) == before


@pytest.mark.parametrize("command", ["predict", "events"])
def test_a_table_is_replaced_only_by_a_complete_one(here, command):
    def run(*videos, **flags):
        return t7port(command, "model.pt", *videos, output="t.csv", **flags)

    assert run("videos/b") == run("videos/a") == 0
    good = (here / "t.csv").read_text()
    assert "videos/a" in good and "videos/b" not in good
    assert run("bad.mp4") == run("bad.mp4", force=True) == run("bad.mp4", "videos/b") == 1
    assert (here / "t.csv").read_text() == good and "videos/b" in (here / "t.incomplete.csv").read_text()
    (here / "t.csv").write_text(good + "corrected\n")
    assert run("videos/a") == 1 and run("videos/a", force=True) == 0 and (here / "t.csv").read_text() == good


def test_features_of_another_video_are_kept(here):
    assert t7port("features", "model.pt", "videos/a/001.mp4") == t7port("features", "model.pt", "videos/a") == 0
    assert t7port("features", "model.pt", "videos/b/001.mp4") == 1 and len(np.load("features/001.npy")) == 1
    assert t7port("features", "model.pt", "videos/b/001.mp4", force=True) == 0 and len(np.load("features/001.npy")) == 2


def test_features_of_videos_whose_names_would_meet(here):
    shutil.copy("videos/a/001.mp4", "videos/b/001.times.mp4")
    assert t7port("features", "model.pt", "videos/b") == 0
    rows = {path.name: len(np.load(path)) for path in (here / "features").iterdir()}
    assert rows == {"001.mp4.npy": 2, "001.mp4.times.npy": 2, "001.times.mp4.npy": 1, "001.times.mp4.times.npy": 1}


def test_rendered_videos_do_not_become_inputs(here, capsys):
    (here / "bad.mp4").unlink()
    assert t7port("predict", "model.pt", ".", "--render") == t7port("predict", "model.pt", ".", "--render") == 0
    assert len(list(here.glob("rendered/**/*.mp4"))) == 3 and "leaving out 3 videos" in capsys.readouterr().err


def test_a_run_folder_means_the_model_that_was_scored(here, finished, capsys):
    assert t7port("predict", finished, "videos/b") == 0
    assert f"using {finished / 'model_3.t7'} (epoch 3)" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["predict", "events", "features"])
def test_help_gives_the_real_defaults(command, capsys):
    with pytest.raises(SystemExit):
        t7port(command, "--help")
    text = " ".join(capsys.readouterr().out.split())
    assert "frames in a clip (default: the model's)" in text and "clips in a batch (default: 32)" in text
    assert "--batch_size" not in text and "112" not in text
