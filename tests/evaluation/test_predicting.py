import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, TINY_CLIPS, read_json, t7port, write_frames, write_video

from t7port import ClipLoader, load_model, open_video, train
from t7port.video import decoder


@pytest.mark.parametrize(
    "flags", [{}, {"test_crops": 3, "test_stride": 3}, {"test_crops": 10, "frame_stride": 2, "test_stride": 21}]
)
def test_predict_and_test_video_give_the_same_scores(finished, tmp_path, capsys, flags):
    folder, model = tmp_path / "set/val", finished / "model_best.pt"
    write_video(folder / "rising/long.avi", 61, "mpeg4", options={"bf": "2"})
    write_video(folder / "rising/short.mp4", 5)
    write_frames(folder / "falling/frames", 16)
    out = train(
        video_path=folder.parent,
        result_path=tmp_path / "out",
        premodel_path=model,
        no_train=True,
        test_video=True,
        **flags,
    )
    screen = capsys.readouterr().out
    assert (
        "3 videos scored, 0 missing" in screen
        and "clip accuracy: top-1" in screen
        and "video accuracy: top-1" in screen
    )
    assert t7port("predict", model, folder, format="json", **flags) == 0
    predicted, tested = json.loads(capsys.readouterr().out), read_json(out / "val_video.json")["results"]
    assert len(predicted) == 3
    for ours, key in zip(predicted, sorted(tested)):
        assert key in ours["video"] and [c["label"] for c in ours["labels"]] == [c["label"] for c in tested[key]]
        assert [c["score"] for c in ours["labels"]] == pytest.approx([c["score"] for c in tested[key]], abs=1e-5)
        assert sum(c["probability"] for c in ours["labels"]) == pytest.approx(1)


def test_the_port_s_t7_knows_its_labels_and_clip_size(videos, finished, capsys):
    screens = []
    for model in ("model_3.t7", "checkpoints/epoch_0003.pt"):
        assert t7port("predict", finished / model, videos / "rising") == 0
        screens.append(capsys.readouterr().out)
    assert screens[0] == screens[1] and "%  falling" in screens[0]


def test_clip_and_video_accuracy_by_hand(videos, finished):
    model = load_model(finished / "model_3.t7")
    with ClipLoader(videos, subset="validation", n_threads=0, **TINY_CLIPS) as loader:
        [(inputs, targets)] = loader  # three clips of each video, which here are also the test's
    outputs, stored = model(inputs), read_json(finished / "val_accuracy.json")
    assert stored["clip_top1"] == (outputs.argmax(1) == targets).double().mean()
    assert stored["video_top1"] == (outputs.view(4, 3, 4).mean(1).argmax(1) == targets[::3]).double().mean()
    assert (stored["videos_scored"], stored["videos_missing"]) == (4, 0) and "video_top5" not in stored


def test_per_clip_csv_keeps_text_as_text_and_decodes_once(tmp_path, capsys, monkeypatch):
    (tmp_path / "labels.txt").write_text("=1+1\n<script>\n@a\n-b\nplain\n")
    video = write_video(tmp_path / "v.avi", 20, "mpeg4", options={"bf": "2"})
    decoded, decode = [], decoder.Decoder.decode
    monkeypatch.setattr(decoder.Decoder, "decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    assert (
        t7port("predict", TINY, video, labels=tmp_path / "labels.txt", per_clip=True, format="csv", **TINY_CLIPS) == 0
    )
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert set(table["label"]) == {"'=1+1", "<script>", "'@a", "'-b", "plain"}
    assert table.query("rank == 1")[["start", "end"]].to_numpy().tolist() == [[0, 0.32], [0.32, 0.8]]
    assert len(decoded) == 21


def test_render_and_a_bad_video_among_good_ones(finished, tmp_path, capsys):
    write_video(tmp_path / "in/good.mp4", 20, size=(161, 121), pix_fmt="yuv444p")
    (tmp_path / "in/bad.mp4").touch()
    assert (
        t7port(
            "predict", finished / "model_best.pt", tmp_path / "in", render=tmp_path / "out", output=tmp_path / "p.txt"
        )
        == 1
    )
    assert "bad.mp4: the file is empty" in capsys.readouterr().err
    assert (tmp_path / "p.txt").read_text().count("%") == 4
    rendered = open_video(tmp_path / "out/good.labelled.mp4")
    assert len(rendered) == 20 and rendered.read(10, 1)[0, 1, 20].max() < 60


def test_features_are_what_the_classifier_sees(videos, finished, tmp_path, capsys):
    model, video = finished / "model_best.pt", videos / "rising/rising_000.mp4"
    assert t7port("features", model, video, output=tmp_path, stride=4) == 0
    assert t7port("predict", model, video, per_clip=True, test_stride=4, output=tmp_path / "p.json") == 0
    features, times = np.load(tmp_path / "rising_000.npy"), np.load(tmp_path / "rising_000.times.npy")
    np.testing.assert_allclose(times, [[0.16 * i, 0.16 * i + 0.32] for i in range(5)])
    best = load_model(model)[-2:](torch.from_numpy(features)).max(1).values.tolist()
    assert best == pytest.approx([clip["labels"][0]["score"] for clip in read_json(tmp_path / "p.json")], abs=1e-5)
