import json
import re

import numpy as np
import pytest
from helpers import REFERENCE
from hypothesis import given
from hypothesis import strategies as st

from t7port.errors import InputError
from t7port.torch7.key_order import pairs_order
from t7port.torch7.logger import Logger
from t7port.torch7.random import Torch7RNG
from t7port.torch7.regimes import parse_regimes, rates_at, read_regimes
from t7port.torch7.resize import scale, taps
from t7port.video.resizer import Box, Resizer

PARTS = REFERENCE / "parts"


@pytest.mark.parametrize("seed, draws", json.loads((PARTS / "random.json").read_text()).items())
def test_random_streams(seed, draws):
    def fresh():
        return Torch7RNG(int(seed))

    assert fresh().words(8).tolist() == draws["random()"]
    assert fresh().uniform(1, 35, 8).tolist() == draws["uniform(1,35)"]
    assert fresh().bernoulli(0.3, 16).tolist() == draws["bernoulli(0.3)"]
    assert [i + 1 for i in fresh().randperm(20)] == draws["randperm(20)"]
    stream = fresh()
    in_pieces = np.concatenate([stream.normal(0, 2, count) for count in (3, 1, 1, 0, 4)])
    np.testing.assert_allclose(in_pieces, draws["normal(0,2)"], rtol=1e-14)


@given(st.integers(0, 2**33), st.integers(0, 700))
def test_a_restored_stream_continues(seed, drawn):
    stream = Torch7RNG(seed)
    stream.normal(0, 1, drawn)
    copy = Torch7RNG.from_state(json.loads(json.dumps(stream.state())))
    assert copy.normal(0, 1, 5).tolist() == stream.normal(0, 1, 5).tolist()
    assert sorted(copy.randperm(drawn)) == list(range(drawn))


def test_pairs_order():
    for case in json.loads((PARTS / "pairs_order.json").read_text(encoding="utf-8")):
        assert pairs_order(case["inserted"]) == case["visited"]


@given(st.lists(st.text(max_size=30), unique=True, max_size=70))
def test_pairs_visits_every_key_once(keys):
    assert sorted(pairs_order(keys)) == list(range(len(keys)))


@pytest.mark.parametrize("source", sorted(PARTS.glob("scale_*.in")), ids=lambda path: path.stem)
def test_resize_bit_for_bit(source):
    height, width, size = map(int, re.findall(r"\d+", source.stem))
    picture = np.fromfile(source, np.float32).reshape(height, width)
    assert scale(picture, size, size).tobytes() == source.with_suffix(".out").read_bytes()


@given(st.tuples(*[st.integers(1, 90)] * 2), st.tuples(*[st.integers(1, 30)] * 2), st.integers(0, 3), st.booleans())
def test_the_float32_kernel_is_within_1e_3_of_the_lua_s_order(crop, size, corner, mirror):
    frame = np.random.default_rng(0).integers(0, 256, (crop[0] + corner, crop[1] + corner, 4), np.uint8)
    clips = [np.empty((3, 1, *size), dtype) for dtype in (np.float32, np.float64)]
    for clip in clips:
        Resizer(Box(corner, corner, *crop), mirror, clip, Box(0, 0, *size)).write(frame, 0)
    assert np.abs(clips[0] - clips[1]).max() < 1e-3


@given(st.integers(1, 2000), st.integers(1, 300))
def test_taps_stay_inside_the_line(n, m):
    how = taps(n, m)
    assert how.first.min() >= 0 and (how.first + how.sizes).max() <= n
    np.testing.assert_allclose(how.weights.sum(1) / how.divisor, 1, rtol=1e-4)


def test_logger_writes_the_lua_bytes_and_appends(tmp_path):
    recorded = REFERENCE / "runs/resnet10"
    for line in (recorded / "exact.jsonl").read_text().splitlines():
        row = json.loads(line)
        Logger(tmp_path / f"{row.pop('log')}.log").add(row)
    for name in ("train.log", "train_batch.log", "val.log"):
        assert (tmp_path / name).read_bytes() == (recorded / name).read_bytes()
    with pytest.raises(InputError, match="columns"):
        Logger(tmp_path / "val.log").add({"epoch": 1})


def test_schedule_as_people_save_it(tmp_path):
    text = "--[[ a\ntitle ]]\nopt.regimes = {\n\n { 1, 2, 1e-2, 1E-3, }; -- {9}\n {2,math.huge,.5,0}\n};"
    (tmp_path / "lr.lua").write_text(text, encoding="utf-8-sig", newline="\r\n")
    regimes = read_regimes(tmp_path / "lr.lua")
    assert [rates_at(regimes, epoch, (7, 8)) for epoch in (0, 1, 2)] == [(7, 8), (0.01, 0.001), (0.5, 0)]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "line 1: expected 'opt.regimes'"),
        ("opt.regimes = {\n{1, 2, 3}}", "line 2: a row is"),
        ("opt.regimes = {{1, 2, 3, 4}", "expected '}'"),
        ("opt.regimes = {{1, 2, -3, 4}}", "not negative"),
        ("opt.regimes = {{1, 2, 1e999, 4}}", "finite"),
        ("opt.regimes = {}\nos.exit()", "line 2: expected the end"),
    ],
)
def test_malformed_schedule(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_regimes(text, "lr.lua")


@given(st.lists(st.lists(st.floats(0, 1e9).map(abs), min_size=4, max_size=4), max_size=4), st.data())
def test_schedule_round_trip_and_damage(rows, data):
    text = "opt.regimes = " + repr(rows).replace("[", "{").replace("]", "}")
    assert parse_regimes(text, "lr.lua") == rows
    at = data.draw(st.integers(0, len(text)))
    try:
        damaged = parse_regimes(text[:at] + data.draw(st.text(max_size=2)) + text[at + 1 :], "lr.lua")
    except InputError as error:
        assert str(error).startswith("lr.lua, line ")
    else:
        assert all(len(row) == 4 for row in damaged)
