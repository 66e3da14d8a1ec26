"""The time between the labelled segments of a recording: a class with --background, and otherwise unused."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise

from t7port.console import counted
from t7port.data.annotations.entries import FRAMES, IF_UNCUT, NO_LABEL, TRAINING, VALIDATION, Span, without_suffix
from t7port.data.samples import Sample, Stretch, Video
from t7port.errors import InputError

SHORTEST_GAP = 8  # frames; anything shorter lies between two segments that were meant to touch
NOTABLE_SHARE = 0.1  # of the recordings' frames


def recordings_among(videos: Iterable[Video]) -> dict[str, list[Video]]:
    """The videos that are labelled by time, by their file."""
    found = defaultdict(list)
    for video in videos:
        spans = video.entry.spans
        if spans and spans[0].unit not in ("", IF_UNCUT) and spans[0].label != NO_LABEL:
            found[video.path].append(video)
    return found


def stretches_by_subset(videos: list[Video], held_out: list[Stretch] | None) -> list[tuple[str, Stretch]]:
    """All of a recording, in the stretches that belong to each subset."""
    n_frames = videos[0].scored.video.n_frames
    if held_out is not None:
        trained = _gaps(held_out, (1, n_frames))
        return [(VALIDATION, part) for part in held_out] + [(TRAINING, part) for part in trained]
    # Where the user divided a recording, a gap goes with the segment that follows it.
    ordered = sorted(videos, key=lambda video: video.scored.first)
    stretches, first, last = [], 1, 0
    for video, following in pairwise(ordered):
        last = max(last, video.scored.last)
        if video.entry.subset != following.entry.subset and first <= last:
            stretches.append((video.entry.subset, (first, last)))
            first = last + 1
    if first <= n_frames:
        stretches.append((ordered[-1].entry.subset, (first, n_frames)))
    return stretches


def gaps_note(videos: list[Video]) -> list[str]:
    unused = total = 0
    for own in recordings_among(videos).values():
        n_frames = own[0].scored.video.n_frames
        gaps = _gaps([(sample.first, sample.last) for video in own for sample in video.samples], (1, n_frames))
        unused += sum(_length(gap) for gap in gaps if _length(gap) >= SHORTEST_GAP)
        total += n_frames
    if unused <= NOTABLE_SHARE * total:
        return []
    return [
        f"{unused / total:.0%} of the recordings' time has no label and is unused; --background NAME makes it a class"
    ]


def with_background(
    videos: list[Video], label: int, held_out_frames: Mapping[str, list[Stretch]], notes: list[str]
) -> list[Video]:
    """The videos, with samples of the class `label` for all the time that has no other.

    Segments that already have that label are sampled together with the gaps, or a table that names every
    gap would swamp the other classes.
    """
    recordings = recordings_among(videos)
    if not recordings:
        if any(label in video.labels for video in videos):
            return videos
        raise InputError("--background needs an annotation with the start and end of each labelled segment")
    replaced: dict[str, Video | None] = {}
    added, n_samples, n_frames = [], 0, 0
    for path, own in recordings.items():
        for subset, samples in _background_of(own, label, held_out_frames.get(path)).items():
            n_samples += len(samples)
            n_frames += sum(_length(part) for s in samples for part in s.pool or [(s.first, s.last)])
            if own[0].scored.label == NO_LABEL:  # ActivityNet's videos are tested whole, and hold their samples
                labelled = [sample for sample in own[0].samples if sample.label != label]
                replaced[own[0].entry.key] = own[0]._replace(samples=labelled + samples)
            else:
                added += [_as_video(sample, own[0], subset) for sample in samples]
        replaced.update((video.entry.key, None) for video in own if video.scored.label == label)
    notes.append(f"background: {counted(n_samples, 'sample')} cover {counted(n_frames, 'frame')}")
    kept = (replaced.get(video.entry.key, video) for video in videos)
    return [video for video in kept if video is not None] + added


def _background_of(videos: list[Video], label: int, held_out: list[Stretch] | None) -> dict[str, list[Sample]]:
    """One recording's background samples, by subset."""
    samples = [sample for video in videos for sample in video.samples]
    labelled = [(sample.first, sample.last) for sample in samples if sample.label != label]
    shortest = min([SHORTEST_GAP, *(_length((sample.first, sample.last)) for sample in samples)])
    unlabelled = _gaps(labelled, (1, samples[0].video.n_frames))
    gaps: dict[str, list[Stretch]] = defaultdict(list)
    for subset, (first, last) in stretches_by_subset(videos, held_out):
        near = unlabelled[max(bisect_left(unlabelled, (first, 0)) - 1, 0) : bisect_left(unlabelled, (last + 1, 0))]
        inside = ((max(start, first), min(end, last)) for start, end in near)
        gaps[subset] += [gap for gap in inside if _length(gap) >= shortest]
    found = {}
    for subset, own in gaps.items():
        counts = Counter(s.label for video in videos if video.entry.subset == subset for s in video.samples)
        del counts[label]
        # As many as the commonest class has, or a third of all samples if that is more.
        most = max(1, counts.total() // 2, *counts.values())
        usual_length = sum(map(_length, labelled)) / max(len(labelled), 1)
        found[subset] = [
            Sample(samples[0].video, *max(pool, key=_length), label, tuple(pool) if len(pool) > 1 else ())
            for pool in _pools(own, most, usual_length)
        ]
    return found


def _pools(gaps: list[Stretch], most: int, usual_length: float) -> list[list[Stretch]]:
    """The gaps as at most `most` samples. A long gap is divided, and many gaps share a sample."""
    piece_length = max(usual_length, sum(map(_length, gaps)) / most)
    pieces = []
    for gap in gaps:
        n = max(round(_length(gap) / piece_length), 1)
        starts = [gap[0] + _length(gap) * i // n for i in range(n + 1)]
        pieces += [(start, following - 1) for start, following in pairwise(starts)]
    n = min(most, len(pieces))
    return [pieces[len(pieces) * i // n : len(pieces) * (i + 1) // n] for i in range(n)]


def _as_video(sample: Sample, neighbour: Video, subset: str) -> Video:
    key = f"{without_suffix(neighbour.entry.name)}@frames{sample.first}-{sample.last}"
    span = Span(sample.label, sample.first, sample.last, FRAMES)
    return Video(key, neighbour.entry._replace(key=key, subset=subset, spans=(span,)), sample, [sample])


def _gaps(covered: Iterable[Stretch], whole: Stretch) -> list[Stretch]:
    gaps, position = [], whole[0]
    for first, last in [*sorted(covered), (whole[1] + 1, whole[1] + 1)]:
        if first > position:
            gaps.append((position, first - 1))
        position = max(position, last + 1)
    return gaps


def _length(stretch: Stretch) -> int:
    return stretch[1] - stretch[0] + 1
