import av
import numpy as np
import pytest
from helpers import read_json, tiny_run
from PIL import Image

from t7port import read_run, train
from t7port.evaluation.validation import Preview


@pytest.fixture
def watched(videos, tmp_path):
    return lambda **flags: read_run(train(**tiny_run(videos, tmp_path, n_epochs=3, **flags)))


def test_validating_less_often_and_in_other_batches_changes_nothing_else(watched, finished):
    run, plain = watched(val_every=2, test_batch_size=5), read_run(finished)
    assert run.train_batch.equals(plain.train_batch) and run.val["epoch"].tolist() == [2, 3]
    np.testing.assert_allclose(run.val["loss"], plain.val["loss"][1:], rtol=1e-4)


def test_print_freq(watched, capsys):
    watched(print_freq=2)
    screen = capsys.readouterr().out
    assert "Training [1][2/4]" in screen and "Training [1][3/4]" not in screen and "Validation [2][2/3]" in screen


def test_profiler_trace(watched):
    events = read_json(watched(prof=2).path / "trace.json")["traceEvents"]
    assert sum(event.get("name") == "train_batch" for event in events) == 2


def test_tensorboard(watched):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = watched(tensorboard=True)
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    values = [event.value for event in board.Scalars("metrics_batch/top1")]
    np.testing.assert_allclose(values, run.train_batch["acc"], rtol=1e-4)


def test_speed_and_memory_are_logged(finished):
    rows = read_run(finished).metrics_batch
    np.testing.assert_allclose(rows["clips_per_second"], 4 / (rows["data_wait"] + rows["step_time"]), rtol=1e-3)
    assert (rows["data_wait"] >= 0).all() and (rows["peak_memory_mb"] > 50).all()


def test_previews(watched):
    folder = watched(preview_every=2).path / "previews"
    assert sorted(path.name for path in folder.iterdir()) == ["best.mp4", "best.png", "epoch_2.mp4", "epoch_2.png"]
    assert Image.open(folder / "epoch_2.png").height > 200
    with av.open(folder / "epoch_2.mp4") as video:
        assert len(list(video.decode())) == 8


def test_previews_show_mistakes_first():
    preview = Preview(["a", "b"], 40)
    for number in range(40):
        preview.add(number, f"video {number // 2}", lambda: np.zeros((3, 1, 2, 2)), 0, guess=int(number >= 36))
    assert [caption[-1] for _, caption, _ in preview.clips()] == ["b"] * 2 + ["a"] * 10
