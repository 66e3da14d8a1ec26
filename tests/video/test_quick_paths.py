"""Each way of saving time against the plain form."""

import av
import numpy as np
import pytest
from helpers import write_video
from hypothesis import given
from hypothesis import strategies as st
from test_videos import GOP, sequential

from t7port import open_video
from t7port.torch7.resize import scale
from t7port.video import cursors
from t7port.video.decoded import Decoded, Display
from t7port.video.resizer import MEAN, Box, Resizer

WIDTH, HEIGHT = 90, 70
spans = st.integers(0, 69).flatmap(lambda start: st.tuples(st.just(start), st.integers(1, 70 - start)))


def resized(picture, box, mirror, size, quick):
    clip = np.full((3, 1, *size), np.nan, np.float32)
    Resizer(box, mirror, clip, Box(0, 0, *size), quick).write(picture, 0)
    return clip[:, 0].transpose(1, 2, 0) + MEAN


@given(spans, spans, st.booleans(), st.tuples(st.integers(16, 50), st.integers(8, 50)))
def test_resizing_planes_equals_resizing_them_at_full_size(rows, columns, mirror, size):
    planes = np.random.default_rng(0).integers(0, 256, (HEIGHT * 3 // 2, WIDTH), np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    u, v = planes[HEIGHT:].reshape(2, HEIGHT // 2, WIDTH // 2).repeat(2, 1).repeat(2, 2)
    box = Box(rows[0], columns[0] + 20, rows[1], columns[1])
    crop = np.dstack([planes[:HEIGHT], u, v])[box.slices][:, :: -1 if mirror else 1]
    bt601 = np.array([[1.164384, 0, 1.596027], [1.164384, -0.391762, -0.812968], [1.164384, 2.017232, 0]])
    expected = np.clip((scale(crop.astype(np.float32), *size) - [16, 128, 128]) @ bt601.T, 0, 255)
    found = resized(Decoded(frame, Display(HEIGHT, WIDTH), None), box, mirror, size, True)
    assert np.abs(found - expected).max() < 1e-3


@pytest.mark.parametrize("matrix", [1, 2, 4, 6, 7, 9])
@pytest.mark.parametrize("colour_range", [1, 2])
def test_converting_colour_last_differs_only_by_rounding(matrix, colour_range):
    planes = np.random.default_rng(0).integers(90, 166, (HEIGHT * 3 // 2, WIDTH), np.uint8)
    planes[HEIGHT:] = np.repeat([100, 160], HEIGHT * WIDTH // 4).reshape(-1, WIDTH)
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    frame.colorspace, frame.color_range = matrix, colour_range
    picture = Decoded(frame, Display(HEIGHT, WIDTH), av.video.reformatter.VideoReformatter())
    quick, plain = (resized(picture, Box(3, 5, 60, 60), False, (32, 32), quick) for quick in (True, False))
    assert 0 < np.abs(quick - plain).max() < 3


@pytest.mark.parametrize("name, codec", [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")])
def test_an_indexed_file_is_read_without_opening_its_container(name, codec, tmp_path, monkeypatch):
    path = write_video(tmp_path / name, 40, codec, options=GOP)
    video = open_video(path)
    monkeypatch.setattr(cursors, "Decoder", None)
    assert np.array_equal(video.read(27, 13), sequential(path)[27:])
