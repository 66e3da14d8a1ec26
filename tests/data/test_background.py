import pytest
from helpers import write_video
from hypothesis import given
from hypothesis import strategies as st
from loading import load, segments, table

from t7port.config.clips import ClipOptions
from t7port.data.annotations.entries import SECONDS, Entry, Span
from t7port.data.background import with_background
from t7port.data.plans import training_clip
from t7port.data.recordings import dataset_recordings, table_recordings
from t7port.data.samples import Sample, Video
from t7port.errors import InputError
from t7port.video.source import VideoInfo

HEADER = ("path", "label", "subset", "start", "end")
ROWS = [("a.mp4", "sit", "train", 0, 1), ("a.mp4", "walk", "train", 2, 4), ("b.mp4", "sit", "val", 1, 3)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("recordings")
    write_video(root / "a.mp4", 100)
    write_video(root / "b.mp4", 75)
    return root


def test_gaps_are_a_class_or_are_said_to_be_unused(root, tmp_path):
    annotation = table(tmp_path / "t.csv", HEADER, *ROWS)
    assert any(note.startswith("29% of the recordings' time has no label") for note in load(root, annotation).notes)
    dataset = load(root, annotation, background="nothing")
    assert dataset.labels == ["nothing", "sit", "walk"]
    assert segments(dataset, "training") == [
        ("a.mp4", "nothing", 25, 49),
        ("a.mp4", "sit", 0, 24),
        ("a.mp4", "walk", 50, 99),
    ]
    assert segments(dataset, "validation") == [("b.mp4", "nothing", 0, 24), ("b.mp4", "sit", 25, 74)]
    assert dataset_recordings(dataset, "validation") == [(str(root / "b.mp4"), 0, 3, [("sit", 1, 3)])]


def test_a_table_of_events_gives_the_same_samples(root, tmp_path):
    events = [("sit", 0, 1, 0.9), ("Nothing", 1, 1.4, 0.5), ("walk", 2, 4, 0.7)]
    rows = [(f"{root.name}/a.mp4", *event) for event in events]
    annotation = table(tmp_path / "events.csv", ("path", "label", "start", "end", "confidence"), *rows)
    dataset = load(root, annotation, background="nothing")
    assert [row[1:] for row in segments(dataset)] == [("Nothing", 25, 49), ("sit", 0, 24), ("walk", 50, 99)]
    paths = [str(root / "a.mp4"), str(root / "b.mp4")]
    assert table_recordings(str(annotation), paths) == {paths[0]: [event[:3] for event in events]}


def test_background_needs_segments(videos):
    with pytest.raises(InputError, match="--background needs an annotation"):
        load(videos, background="nothing")


@given(st.lists(st.tuples(st.integers(8, 100_000), st.integers(1, 50), st.integers(0, 5)), min_size=1, max_size=40))
def test_background_covers_every_gap_without_swamping(events):
    info = VideoInfo("v", sum(gap + length for gap, length, _ in events), 25, 1)
    videos, gaps, last = [], [], 0
    for i, (gap, length, label) in enumerate(events):
        gaps.append((last + 1, last + gap))
        last += gap + length
        sample = Sample(info, last - length + 1, last, label)
        videos.append(Video(str(i), Entry(str(i), "v", "training", (Span(label, 0, 1, SECONDS),)), sample, [sample]))
    added = [video.scored for video in with_background(videos, 9, {}, [])[len(videos) :]]
    commonest = max([label for *_, label in events].count(label) for label in range(6))
    assert 1 <= len(added) <= max(commonest, len(events) // 2)
    stretches = [stretch for sample in added for stretch in sample.pool or [(sample.first, sample.last)]]
    assert sum(b - a + 1 for a, b in stretches) == sum(b - a + 1 for a, b in gaps)
    assert all(any(start <= a <= b <= end for start, end in gaps) for a, b in stretches)


def test_clips_come_from_every_stretch_of_a_pool():
    sample = Sample(VideoInfo("v", 100, 25, 1), 1, 20, 0, ((1, 20), (61, 70)))
    clips = [
        training_clip(sample, [word * 2_654_435_761 % 2**32] * 5, ClipOptions(sample_duration=4)) for word in range(300)
    ]
    seen = {frame + 1 for clip in clips for frame in clip.frames}
    assert {*range(2, 20), *range(62, 70)} <= seen <= {*range(1, 21), *range(61, 71)}
