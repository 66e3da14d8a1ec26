import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCE, t7port, tiny_run
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from t7port import Logger, read_log, read_run, read_runs, train
from t7port.errors import InputError

RUNS = sorted((REFERENCE / "runs").iterdir())


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "some.log"

    def read(text):
        path.write_bytes(text.encode())
        return read_log(path)

    return read


def lua_text(names, rows):
    return (
        "".join(f"{name}\t" for name in names)
        + "\n"
        + "".join("".join(f"{v:11.4e}\t" for v in row) + "\n" for row in rows)
    )


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: folder.name)
def test_recorded_runs_read(folder):
    run, exact = read_run(folder), pd.read_json(folder / "exact.jsonl", lines=True, precise_float=True)
    for name, rows in exact.groupby("log"):
        frame = getattr(run, name)
        np.testing.assert_allclose(frame, rows[frame.columns], rtol=5e-5)
        assert [dtype.kind for dtype in frame.dtypes] == ["i"] * (len(frame.columns) - 3) + ["f"] * 3
    assert run.options["n_threads"] == 1 and "File path" not in run.options["lr_path"]


@pytest.mark.parametrize(
    "text",
    [
        "epoch\tloss\t\n 1.0000e+00\t 3.3900e+00\t\n 2.0000e+00\t       -nan\t\n"
        " 3.0000e+00\t        inf\t\n 4.0000e+00\t 1.2",
        "\ufeffepoch\tloss\t\r\n 1.0000e+00\t 3.3900e+00\t\r\n\r\n 2.0000e+00\t        nan\t\r\n"
        " 3.0000e+00\t        inf\t",
        "epoch\tloss\r\n1\ttensor(3.39, device='cuda:0')\r\n2\ttensor(nan, grad_fn=<Mean>)\r\n3\ttensor(inf)\r\n4\t0.",
        "My run\nEpoch;Loss\n1;3.39\n;\n2;nan\n3;inf\n",
    ],
)
def test_logs_as_they_come(read, text):
    pd.testing.assert_frame_equal(read(text), pd.DataFrame({"epoch": [1, 2, 3], "loss": [3.39, np.nan, np.inf]}))


def test_logs_with_no_rows_or_no_numbers(read):
    assert read("").empty and read("epo").empty and list(read("epoch\tloss\t\n").columns) == ["epoch", "loss"]
    with pytest.raises(InputError, match="some.log: not a log of numbers"):
        read("epoch\tloss\n1\t2\n2\tlow\n")


@given(st.lists(st.tuples(st.integers(0, 99_999), st.floats()), max_size=5), st.data())
def test_a_log_cut_anywhere_gives_whole_rows(read, rows, data):
    text = lua_text(["epoch", "% mean loss (test)"], rows)
    cut = data.draw(st.integers(0, len(text)))
    frame = read(text[:cut])
    assert len(frame) >= text[:cut].count("\n") - 1
    expected = [float(f"{value:.4e}") for row in rows[: len(frame)] for value in row]
    np.testing.assert_allclose(frame.to_numpy(float).ravel(), expected, rtol=1e-15, atol=1e-320)


@pytest.mark.parametrize(
    "epochs, batches, stride", [(range(1, 40), 3000, 3001), (range(90, 93), 1234, 1234), ([1, 2], 100_017, 100_017)]
)
def test_rounded_iter_is_recovered(read, epochs, batches, stride):
    rows = [(e, b, (e - 1) * stride + b) for e in epochs for b in range(1, batches + 1)]
    assert np.array_equal(read(lua_text(["epoch", "batch", "iter"], rows)), rows)


def test_iter_that_nothing_determines_stays_as_logged(read):
    assert read(lua_text(["epoch", "batch", "iter"], [(2, 1, 123_454)]))["iter"].tolist() == [123_450]


def test_several_runs_make_one_tidy_frame():
    frame = read_runs([REFERENCE / "runs/resnet10", REFERENCE / "runs/c3d"])
    assert list(frame.columns) == ["run", "log", "epoch", "batch", "iter", "metric", "value"]
    assert frame.query("run == 'resnet10' and log == 'val' and metric == 'loss'")["value"].tolist() == [2.3473, 2.3364]


@pytest.mark.parametrize(
    "change, place", [({"manual_seed": 1}, "epoch 1, batch 1"), ({"lr_path": "lr.lua"}, "epoch 2, batch 1")]
)
def test_compare_finds_the_first_differing_batch(videos, finished, tmp_path, capsys, change, place):
    (tmp_path / "lr.lua").write_text("opt.regimes = {{2, 9, 0.051, 0}}")
    other = train(**tiny_run(videos, tmp_path / "other", n_epochs=3, root_path=tmp_path, **change))
    assert t7port("compare", finished, other) == 1
    screen = capsys.readouterr().out
    assert f"first part at {place} of train_batch.log" in screen and f"  {next(iter(change))}: " in screen
    assert t7port("compare", finished, other, tolerance=1) == t7port("compare", finished, finished) == 0


def test_compare_notices_missing_rows(finished, tmp_path, capsys):
    longer = shutil.copytree(finished, tmp_path / "longer")
    Logger(longer / "val.log").add([4, 1, 1, 1])
    assert t7port("compare", finished, longer, tolerance=1) == 1
    assert "epoch 4 of val.log: only longer has this row" in capsys.readouterr().out


def test_report_on_port_lua_and_unfinished_runs(finished, tmp_path):
    (tmp_path / "$\\young$").mkdir()
    (tmp_path / "$\\young$/train_batch.log").write_text(lua_text(["epoch", "batch", "loss"], [(1, 1, 2)]) + " 1.0")
    (tmp_path / "$\\young$/train.log").touch()
    runs = finished, REFERENCE / "runs/resnet10", tmp_path / "$\\young$"
    assert t7port("report", *runs, output=tmp_path / "r.html") == 0
    page = (tmp_path / "r.html").read_text()
    assert page.count("Confusion matrix") == 2 and "data:image/jpeg" in page and "<td>shrink<td " in page
    assert page.count(' src="') == page.count(' src="data:') and " href=" not in page
    assert t7port("report", *runs, png=tmp_path / "r.png") == 0
    assert Image.open(tmp_path / "r.png").size == (1200, 720)


def test_report_with_400_classes_named_like_code(tmp_path):
    names = ["<script>alert(1)", "=1+1", "$\\x$", *(f"class {i}" for i in range(397))]
    results = {f"{name}/v": [{"label": names[i - i % 2], "score": -0.1}] for i, name in enumerate(names)}
    (tmp_path / "val_video.json").write_text(json.dumps({"results": results}))
    assert t7port("report", tmp_path, output=tmp_path / "r.html") == 0
    page = (tmp_path / "r.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;alert(1)" in page and "The 60 of 400 classes" in page
    assert page.count('class="bar"') == 400


def test_compare_notices_a_video_that_one_run_did_not_score(finished, tmp_path, capsys):
    other = shutil.copytree(finished, tmp_path / "other")
    scores = json.loads((other / "val_video.json").read_text())
    lost, _ = scores["results"].popitem()
    (other / "val_video.json").write_text(json.dumps(scores))
    assert t7port("compare", finished, other) == 1
    assert f"the test's scores for {lost}" in capsys.readouterr().out
