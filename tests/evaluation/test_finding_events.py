import io
import json
import re
from itertools import pairwise

import av
import numpy as np
import pandas as pd
import pytest
from helpers import read_json, t7port, tiny_run, write_frames, write_video
from PIL import Image

from t7port import Classifier, T7portError, open_video, train
from t7port.analysis.events import Event, EventScores, Recording
from t7port.commands.demo.drawing import draw_recordings
from t7port.config.settings import make_options
from t7port.evaluation.events import EventFinder, EventSettings
from t7port.video.opening import open_lazily


def by_brightness(clips):
    """A network for which a clip is as light as the share of its frames that are."""
    light = (clips.mean((1, 3, 4)) > 0).mean(1).clip(0.01, 0.99)
    return np.log(np.stack([1 - light, light], 1))


def found_in(video, **flags):
    options = make_options(sample_size=8, **flags)
    [recording] = EventFinder(by_brightness, ["dark", "light"], options, EventSettings(window=5)).find([video])
    return [value for event in recording.found for value in event[:3]]


FRAMES = np.repeat([0, 255, 0], [20, 20, 21]).astype(np.uint8)[:, None, None, None] * np.ones((16, 16, 3), np.uint8)


@pytest.mark.parametrize(
    "flags",
    [
        {"sample_duration": 5},
        {"sample_duration": 3, "frame_stride": 3},
        {"sample_duration": 3, "spread_frames": True},
        {"sample_duration": 11, "test_stride": 4, "test_crops": 3},
    ],
)
def test_events_begin_where_the_footage_changes(flags):
    expected = ["dark", 0, 2, "light", 2, 4, "dark", 4, 6.1]
    assert found_in(open_lazily(FRAMES, 10), **flags) == pytest.approx(expected)


def test_events_follow_uneven_timestamps(tmp_path):
    times = [*range(20), *range(20, 80, 3), *range(80, 101)]
    frames = [av.VideoFrame.from_ndarray(frame, "rgb24") for frame in FRAMES]
    video = write_video(tmp_path / "v.mp4", 61, size=(16, 16), times=times, frames=frames)
    expected = ["dark", 0, 0.8, "light", 0.8, 3.2, "dark", 3.2, 4.04]
    assert found_in(str(video), sample_duration=5) == pytest.approx(expected)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Three drawn recordings, their table, and a run with --background."""
    root = tmp_path_factory.mktemp("lab")
    draw_recordings(root / "videos", ["a.mp4", "b.mp4", "v_c.mp4"], root / "labels.csv")
    flags = {"annotation_path": root / "labels.csv", "background": "-", "test_video": True, "n_epochs": 1}
    train(**tiny_run(root / "videos", root / "run", **flags))
    return root


def test_the_settings_come_from_the_training_recordings_alone(lab):
    [held_out] = read_json(lab / "run/val_events.json")["recordings"]
    rows = pd.read_csv(lab / "labels.csv").query("label == 'rising'")
    rows = rows[[not held_out["path"].endswith(name) for name in rows["file"]]]
    for model in ("run", "run/model_best.pt", "run/checkpoints/epoch_0001.pt"):
        settings = Classifier(lab / model).event_finder().settings
        assert settings.background == "-" and set(settings.durations) == {"-", "falling", "rising"}
        assert settings.durations["rising"]["mean"] == pytest.approx((rows["end"] - rows["start"]).mean())


def test_background_samples_are_counted_among_those_to_score(lab):
    stored = read_json(lab / "run/val_accuracy.json")
    assert stored["videos_scored"] > 4 and stored["videos_missing"] == 0


def test_scores_on_a_training_recording_are_called_so(lab, tmp_path, capsys):
    held_out = read_json(lab / "run/val_events.json")["recordings"][0]["path"]
    for video in (lab / "videos").iterdir():
        assert t7port("events", lab / "run", video, truth=lab / "labels.csv", output=tmp_path / "e.csv") == 0
        assert (f"was trained on {video}" in capsys.readouterr().out) == (str(video) != held_out)


def test_the_command_agrees_with_test_video_and_python(lab, tmp_path, capsys):
    stored = read_json(lab / "run/val_events.json")
    video, output = stored["recordings"][0]["path"], tmp_path / "e.csv"
    assert t7port("events", lab / "run", video, truth=lab / "labels.csv", output=output, render=tmp_path / "r") == 0
    screen = capsys.readouterr().out
    assert f"event F1 {stored['event_f1']:.2f}" in screen and f"accuracy {stored['frame_accuracy']:.1%}" in screen
    assert (stored["model"], stored["epoch"], stored["true_events"]) == ("model_1.t7", 1, 4)
    table = pd.read_csv(output).replace({"label": {"'-": "-"}})
    pd.testing.assert_frame_equal(table, Classifier(lab / "run").events(video), check_dtype=False)
    assert table["start"].tolist() == [0, *table["end"][:-1]] and table["end"].max() == len(open_video(video)) / 25
    for label, own in table.groupby("label"):
        assert re.search(rf"{len(own)} +{(own['end'] - own['start']).sum():.1f} s  {label}\n", screen)
    rendered = open_video(next(tmp_path.glob("r/*.mp4")))
    assert len(rendered) == len(open_video(video)) and rendered.read(0, 1).shape[1] > 36
    assert Image.open(tmp_path / "e.png").width == 1200
    # The table is an annotation: against itself it is perfect, also with a label that spreadsheets would misread.
    assert t7port("events", lab / "run", video, truth=output, output=tmp_path / "again.csv") == 0
    assert "frame accuracy 100.0%" in capsys.readouterr().out


def test_activitynet_detections(tmp_path):
    from t7port.commands.events import WRITERS

    stream = io.StringIO()
    WRITERS[".json"]([Recording("in/v_key.mp4", [Event("-", 0, 1), Event("run", 1, 2.5, 0.75)])], "-", stream)
    assert json.loads(stream.getvalue())["results"] == {"key": [{"label": "run", "score": 0.75, "segment": [1, 2.5]}]}


def test_a_single_recording_is_scored_on_its_held_out_time(tmp_path):
    draw_recordings(tmp_path / "videos", ["a.mp4"], tmp_path / "labels.csv")
    flags = {"annotation_path": tmp_path / "labels.csv", "background": "rest", "val_fraction": 0.4, "n_epochs": 1}
    stored = read_json(
        train(**tiny_run(tmp_path / "videos", tmp_path / "run", test_video=True, **flags)) / "val_events.json"
    )
    parts = [
        Recording("", *([Event(*e) for e in r[side]] for side in ("found", "truth"))) for r in stored["recordings"]
    ]
    assert 0 < EventScores(parts, "rest").seconds < 0.7 * len(open_video(tmp_path / "videos/a.mp4")) / 25
    assert stored["true_events"] == 2


def test_an_array_gives_what_its_file_gives(videos, finished):
    classifier, path = Classifier(finished), videos / "rising/rising_000.mp4"
    frames = open_video(path).read(0, 24)
    assert classifier.labels == ["falling", "growing", "rising", "shrinking"]
    for method in (classifier.predict, classifier.events):
        pd.testing.assert_frame_equal(method(path).iloc[:, 1:], method(frames, fps=25).iloc[:, 1:], atol=1e-4)
    features = classifier.features([path])
    assert features.index[1] == (str(path), 0.32, 0.64)
    np.testing.assert_allclose(classifier.features(frames), features, atol=1e-4)
    assert len(classifier.predict(videos / "rising", top=2)) == 10


def test_per_clip_rows_tile_with_a_frame_stride(finished, tmp_path):
    rows = Classifier(finished, frame_stride=3).predict(write_video(tmp_path / "v.mp4", 80), top=1, per_clip=True)
    times = rows[["start", "end"]].to_numpy()
    assert (times[0, 0], times[-1, 1]) == (0, 3.2) and all(a[1] == b[0] for a, b in pairwise(times))


def test_what_the_classifier_refuses(finished, tmp_path):
    classifier, frames = Classifier(finished), np.zeros((1, 8, 8, 3), np.uint8)
    assert classifier.events(frames, fps=10)["end"].item() > 0
    for video, cause in [(frames, "no frame rate"), (write_frames(tmp_path / "f", 3), "'fps' file")]:
        with pytest.raises(T7portError, match=cause):
            classifier.events(video)
    for video in (frames / 255, frames[0], [frames], [], 7):
        with pytest.raises(T7portError, match="uint8"):
            classifier.predict(video)
    (tmp_path / "names.txt").write_text("rising\nfalling\ngrowing\nshrinking\n")
    with pytest.raises(T7portError, match="names.txt"):
        Classifier(finished, labels=tmp_path / "names.txt")
