"""`--crop whole`, `--roi`, `--spread_frames`, `--n_train_views`, and clips from one pass over a video."""

import sys

import numpy as np
import pytest
from helpers import frame_numbers, picture, write_frames, write_video
from hypothesis import given
from hypothesis import strategies as st

import t7port.video
from t7port import ClipLoader
from t7port.config.clips import ClipOptions
from t7port.config.settings import make_options
from t7port.data.batches import load_batch
from t7port.data.plans import scoring_clips, training_clip, training_view, validation_clips
from t7port.data.samples import Sample
from t7port.data.stream import clips_of
from t7port.errors import InputError
from t7port.video.compiled import fast_kernels
from t7port.video.crops import Filler, to_pictures
from t7port.video.opening import open_lazily
from t7port.video.source import VideoInfo

words = st.lists(st.integers(0, 2**32 - 1), min_size=5, max_size=5)
SEGMENT = Sample(VideoInfo("v", 200, 25), 21, 100, 0)


def numbered(count):
    """As `write_frames` draws them."""
    return np.arange(2, 2 * count + 1, 2, dtype=np.uint8)[:, None, None, None] * np.ones((8, 8, 3), np.uint8)


def shown(crop, frame, size=32):
    clip = np.full((3, 1, size, size), np.nan, np.float32)
    Filler(crop, clip).write(frame, 0)
    return to_pictures(clip)[0]


@given(words)
def test_every_whole_clip_shows_all_four_corners(words):
    frame = np.zeros((60, 160, 4), np.uint8)
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)]
    frame[:4, :8, :3], frame[:4, -8:, :3], frame[-4:, :8, :3], frame[-4:, -8:, :3] = colours
    options = ClipOptions(crop="whole", test_crops=10)
    for plan in (training_clip(SEGMENT, words, options), list(scoring_clips(SEGMENT, options))[words[0] % 10]):
        assert set(colours) <= set(map(tuple, shown(plan.crop, frame).reshape(-1, 3).tolist()))


@pytest.mark.parametrize("crop", ["c", "r", "whole"])
@given(words=words)
def test_a_region_is_treated_as_the_frame(crop, words):
    frame = np.dstack([picture(3, (90, 70)), np.zeros((70, 90), np.uint8)])
    with_region = training_clip(SEGMENT, words, ClipOptions(crop=crop, roi="11,5,60,41")).crop
    without = training_clip(SEGMENT, words, ClipOptions(crop=crop)).crop
    assert np.array_equal(shown(with_region, frame), shown(without, frame[5:46, 11:71]))


def test_a_region_that_does_not_fit_names_the_video(tmp_path):
    write_video(tmp_path / "val/a/small.mp4", 4)
    with pytest.raises(InputError, match="small.mp4: --roi 9,0,40,32 does not fit its frames of 48x32"):
        list(ClipLoader(tmp_path, subset="val", roi="9,0,40,32", n_threads=0))
    for text in ("1,2,3", "1,2,0,4", "-1,2,3,4", "a,b,c,d"):
        with pytest.raises(InputError, match="--roi must be X,Y,W,H"):
            make_options(roi=text)


@given(words)
def test_spread_frames_take_one_frame_from_each_stretch(words):
    options = ClipOptions(spread_frames=True, sample_duration=4)
    for fixed in (validation_clips([SEGMENT], options), scoring_clips(SEGMENT, options)):
        assert [plan.frames for plan in fixed] == [[30, 50, 70, 90]]
    assert [frame // 20 for frame in training_clip(SEGMENT, words, options).frames] == [1, 2, 3, 4]


@given(words, st.integers(1, 30), st.integers(1, 9), st.booleans())
def test_a_training_clip_stays_inside_its_segment(words, length, stride, spread):
    options = ClipOptions(frame_stride=stride, spread_frames=spread)
    frames = training_clip(SEGMENT._replace(last=20 + length), words, options).frames
    assert frames and min(frames) >= 20 and max(frames) < 20 + length


def test_a_finite_number_of_training_views():
    options = ClipOptions(spread_frames=True, crop="whole", n_train_views=6)
    views = [training_view(SEGMENT, view, options) for view in range(6)]
    [validation] = validation_clips([SEGMENT], options)
    assert views[0] == validation and views[1] == validation._replace(crop=validation.crop._replace(mirror=True))
    drawn = {training_clip(SEGMENT, row, options).key for row in np.arange(500).reshape(100, 5).tolist()}
    assert drawn == {view.key for view in views} and len(drawn) == 6


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 4), st.integers(0, 25), st.booleans())
def test_one_pass_gives_the_planned_clips(length, duration, stride, step, spread):
    options = ClipOptions(
        sample_size="8", sample_duration=duration, frame_stride=stride, test_stride=step, spread_frames=spread
    )
    plans = scoring_clips(Sample(VideoInfo("v", length, 10), 1, length, 0), options)
    clips = list(clips_of(open_lazily(numbered(length), 10), options))
    expected = [(np.resize(plan.frames, duration) + 1).tolist() for plan in plans]
    assert [frame_numbers(clip.views[0]) for clip in clips] == expected
    if not step and length > 1:
        assert [clip.start for clip in clips] + [length / 10] == pytest.approx([0] + [clip.end for clip in clips])


def test_windows_of_a_given_length():
    options = ClipOptions(sample_size="8", sample_duration=2, spread_frames=True)
    clips = list(clips_of(numbered(15), options, window=8, step=3))
    assert [frame_numbers(clip.views[0]) for clip in clips] == [[3, 7], [6, 10], [9, 13]]
    assert [clip[1:3] for clip in clips] == [(0, 7), (3, 10), (6, 14)]
    with pytest.raises(InputError, match="uint8 array of T x H x W x 3"):
        list(clips_of(np.zeros((4, 3, 8, 8), np.uint8), options))


def test_without_numba_s_internals_clips_are_the_same(tmp_path, monkeypatch, capsys):
    video = open_lazily(str(write_frames(tmp_path / "v", 3))).describe()
    plans = list(scoring_clips(Sample(video, 1, 3, 0), ClipOptions(test_crops=3)))
    expected = load_batch(plans, (3, 16, 16), np.float32).inputs
    monkeypatch.delitem(sys.modules, "t7port.video.kernels")
    monkeypatch.delitem(sys.modules, "t7port.video.vectors")
    monkeypatch.delattr(t7port.video, "kernels")
    monkeypatch.setitem(sys.modules, "numba.extending", None)
    fast_kernels.cache_clear()
    try:
        assert load_batch(plans, (3, 16, 16), np.float32).inputs == pytest.approx(expected, abs=1e-3)
    finally:
        fast_kernels.cache_clear()
    assert "resizing with NumPy" in capsys.readouterr().err
