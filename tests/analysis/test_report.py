import json
import math
import os
import re

import pytest
from helpers import t7port

from t7port import read_run, read_runs, summarize_runs
from t7port.analysis.folds import describe_folds, summarize_folds
from t7port.analysis.scores import confidence_interval, probabilities


def write_run(folder, guesses, subset="val", recorded=True, classes="abc", **options):
    """A result folder of videos that are all of class a. `recorded` adds the keys that the first release lacked."""
    folder.mkdir(parents=True, exist_ok=True)
    results, videos = {}, []
    for i, guess in enumerate(guesses):
        others = [{"label": label, "score": math.log(0.05)} for label in classes if label != guess]
        results[f"{folder.name}{i}"] = [{"label": guess, "score": math.log(0.4)}, *others]
        videos.append({"key": f"{folder.name}{i}", "path": f"{folder}/{i}.mp4", "frames": [1, 2], "labels": ["a"]})
    accuracy = {"video_top1": guesses.count("a") / len(guesses), "video_top5": 1.0, "videos": videos}
    if recorded:
        accuracy.update(model="model_7.t7", epoch=7, videos=[{**video, "probability": 0.77} for video in videos])
    files = {f"{subset}_video": {"results": results}, f"{subset}_accuracy": accuracy}
    for name, content in {**files, "opts": {"precision": "fp32", **options}}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.fixture
def report(tmp_path):
    def report(*runs):
        """The page's words, and those that describe its pictures."""
        assert t7port("report", *runs, output=tmp_path / "report.html") == 0
        body = (tmp_path / "report.html").read_text().partition("<body>")[2]
        return " ".join(re.sub("<[^>]*>", " ", re.sub('<img [^>]*alt="([^"]*)">', r" \1 ", body)).split())

    return report


def test_interval_and_probabilities_by_hand():
    assert confidence_interval(0.8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert confidence_interval(1, 4) == pytest.approx((0.5101, 1), abs=1e-4)
    assert probabilities([math.log(0.3), math.log(0.1)]) == pytest.approx([0.75, 0.25])


def test_the_headline_names_model_epoch_and_subset(report, tmp_path):
    text = report(write_run(tmp_path / "run", "aaaaaaaabb"))
    assert text.startswith("run 80.0% video top-1 on 10 validation videos 95% confidence interval 49.0% to 94.3%")
    assert "model_7.t7, epoch 7" in text and "taken for b (77.0%)" in text
    assert not re.search(r"\btest\b|top-5", text, re.IGNORECASE)
    text = report(write_run(tmp_path / "run", "ab", "test", classes="abcdef"))
    assert text.startswith("run 50.0% video top-1 on 2 test videos") and "10 validation videos" in text
    assert "Top-5 is 100.0%" in text


def test_a_run_of_the_first_release(report, tmp_path):
    text = report(write_run(tmp_path / "run", "ab", recorded=False))
    assert "the model was not recorded" in text and "Top-5" not in text
    assert "taken for b (80.0%)" in text  # 0.4 of 0.4 + 0.05 + 0.05


@pytest.mark.parametrize("waited, charted", [(0.01, False), (0.5, True)])
def test_a_pytorch_port_s_accuracy_and_the_waiting_chart(report, tmp_path, waited, charted):
    (tmp_path / "val.log").write_text("epoch\tloss\tprec1\tprec5\n42\t2.0\t52.59\t76.9\n")
    (tmp_path / "metrics.log").write_text(f"epoch\tdata_wait\tstep_time\n1\t9\t1\n2\t{waited}\t1\n3\t{waited}\t1\n")
    text = report(tmp_path)
    assert "52.6% validation clip top-1 at epoch 42" in text
    assert ("waiting for data" in text) == charted


def test_events_lead_the_report(report, tmp_path):
    recording = {"path": "day.mp4", "found": [["a", 0, 3, 0.9], ["-", 3, 10, 0.9]], "truth": [["a", 0, 4], ["b", 8, 9]]}
    run = write_run(tmp_path / "run", "ab")
    (run / "val_events.json").write_text(json.dumps({"background": "-", "recordings": [recording]}))
    text = report(run)
    assert text.startswith("run 0.67 event F1 80.0% frame accuracy on 1 whole validation recording")
    assert "The true events along time" in text and "The found events along time" in text
    assert summarize_runs(run)["frame_accuracy"].tolist() == [0.8]


def test_names_that_are_not_utf8(report, tmp_path):
    run = write_run(tmp_path / os.fsdecode(b"caf\xe9"), "ab", video_path=os.fsdecode(b"/vid\xe9os"))
    (run / "train.log").write_text("epoch\tloss\tacc\n1\t2\t0.5\n")
    other = write_run(tmp_path / "other", "aa")
    assert "caf\\udce9 50.0% video top-1" in report(run, other)
    assert t7port("report", run, png=tmp_path / "r.png") == 0
    assert summarize_runs([run, other])["run"].tolist() == ["caf\\udce9", "other"]


def test_a_report_replaces_only_a_report(tmp_path, capsys):
    run, page = write_run(tmp_path / "run", "ab"), tmp_path / "index.html"
    page.write_text("mine")
    assert t7port("report", run, output=page) == 1 and page.read_text() == "mine"
    assert "--force" in capsys.readouterr().err
    assert t7port("report", run, output=page, force=True) == t7port("report", run, output=page) == 0


def test_summarize_runs(tmp_path):
    runs = write_run(tmp_path / "x", "aaab", learning_rate=0.5), write_run(tmp_path / "y", "ab", "test", batch_size=3)
    (tmp_path / "z").mkdir()
    (tmp_path / "z/val.log").write_text("epoch\tloss\tacc\n1\t2\t0.25\n")
    table = summarize_runs([*runs, tmp_path / "z"]).set_index("run")
    assert table.loc["x", ["video_accuracy", "scored_subset", "scored_epoch"]].tolist() == [0.75, "validation", 7]
    assert table.loc["y", ["video_accuracy", "scored_subset", "batch_size"]].tolist() == [0.5, "test", 3]
    assert table.loc["z", "val_clip_accuracy"] == 0.25 and math.isnan(table.loc["z", "video_accuracy"])
    assert list(table.columns[-3:]) == ["epochs", "batch_size", "learning_rate"]


def test_folds(report, tmp_path):
    folder = tmp_path / "cv"
    for name, guesses in (("fold_1", "aaaa"), ("fold_2", "ab")):
        (write_run(folder / name, guesses) / "train.log").write_text("epoch\tloss\n1\t2\n")
    (folder / "fold_3").mkdir()  # still to be trained
    (folder / "opts.json").write_text(json.dumps({"precision": "fp32", "folds": 3}))
    summary = json.loads(json.dumps(summarize_folds(folder)))
    assert summary["mean"] == {"video_top1": 0.75} and summary["pooled"]["video_top1"] == 5 / 6
    assert summary["spread"]["video_top1"] == pytest.approx(math.sqrt(1 / 8))
    assert "2 of 3 folds scored" in describe_folds(summary) and "pooled 83.3%" in describe_folds(summary)
    text = report(folder)
    assert text.startswith("cv 83.3% video top-1 on 6 validation videos") and "standard deviation 35.4%" in text
    assert text.count("Confusion matrix") == 1 and "a b a 5 1 b" in text
    assert summarize_runs([folder])["video_accuracy"].tolist() == [5 / 6]
    assert set(read_runs([folder])["run"]) == {"cv/fold_1", "cv/fold_2"} and len(read_run(folder).folds) == 3
