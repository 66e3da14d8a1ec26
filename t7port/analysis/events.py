"""Events of a recording, and how well found events match true ones. Times are in seconds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from t7port.config.legacy import ratio
from t7port.console import counted

LEAST_OVERLAP = 0.5  # intersection over union at which a found event matches a true one
ROUNDING = 1e-6  # times that are closer than this are the same


class Event(NamedTuple):
    label: str
    start: float
    end: float
    confidence: float = 1.0

    @property
    def duration(self) -> float:
        return self.end - self.start


class Recording(NamedTuple):
    path: str
    found: list[Event]  # these tile the recording
    truth: list[Event] | None = None

    @property
    def start(self) -> float:
        return self.found[0].start

    @property
    def end(self) -> float:
        return self.found[-1].end


def merged(events: Iterable[Event]) -> list[Event]:
    """In order of time, with events of one label joined where they touch or overlap."""
    joined: list[Event] = []
    latest: dict[str, int] = {}  # each label's last place in `joined`
    for event in sorted(events, key=lambda event: event.start):
        place = latest.get(event.label)
        if place is not None and event.start <= joined[place].end + ROUNDING:
            joined[place] = joined[place]._replace(end=max(joined[place].end, event.end))
        else:
            latest[event.label] = len(joined)
            joined.append(event)
    return joined


def gaps(events: Iterable[Event], start: float, end: float) -> Iterator[tuple[float, float]]:
    """The stretches between `start` and `end` that no event covers."""
    covered = start
    for event in [*sorted(events, key=lambda event: event.start), Event("", end, end)]:
        if min(event.start, end) > covered + ROUNDING:
            yield covered, min(event.start, end)
        covered = max(covered, event.end)


def completed(events: Iterable[Event], start: float, end: float, background: str) -> list[Event]:
    """An annotation cut to its recording, with the unlabelled time as `background` if that has a name."""
    cut = (event._replace(start=max(event.start, start), end=min(event.end, end)) for event in events)
    inside = [event for event in cut if event.duration > ROUNDING]
    if background:
        inside += [Event(background, *gap) for gap in gaps(inside, start, end)]
    return merged(inside)


def totals(events: Iterable[Event]) -> dict[str, tuple[int, float]]:
    """Each label's number of events and their total time."""
    counts: Counter[str] = Counter()
    seconds: dict[str, float] = defaultdict(float)
    for event in events:
        counts[event.label] += 1
        seconds[event.label] += event.duration
    return {label: (counts[label], seconds[label]) for label in sorted(counts)}


def _overlapping(first: Sequence[Event], second: Sequence[Event]) -> Iterator[tuple[Event, Event, float]]:
    """The pairs that overlap, and for how long. Each list is in order and has no overlaps of its own."""
    i = j = 0
    while i < len(first) and j < len(second):
        shared = min(first[i].end, second[j].end) - max(first[i].start, second[j].start)
        if shared > 0:
            yield first[i], second[j], shared
        if first[i].end < second[j].end:
            i += 1
        else:
            j += 1


@dataclass
class LabelScore:
    label: str
    true_events: int = 0
    found_events: int = 0
    matched_events: int = 0
    true_seconds: float = 0.0
    found_seconds: float = 0.0
    right_seconds: float = 0.0

    def add(self, truth: Sequence[Event], found: Sequence[Event]) -> None:
        """Count one recording's events of this label."""
        self.true_events += len(truth)
        self.found_events += len(found)
        self.true_seconds += sum(event.duration for event in truth)
        self.found_seconds += sum(event.duration for event in found)
        # Events of one label never touch, so no event can share half of its union with two others.
        for true, guess, shared in _overlapping(truth, found):
            self.right_seconds += shared
            if shared >= LEAST_OVERLAP * (true.duration + guess.duration - shared) - ROUNDING / 10:
                self.matched_events += 1


class EventScores:
    """Found events against true ones, pooled over recordings.

    The background counts towards frame accuracy, but its stretches are not events. If there is no background,
    frame accuracy leaves out the unlabelled time.
    """

    def __init__(self, recordings: Iterable[Recording], background: str = "") -> None:
        scores: dict[str, LabelScore] = {}
        self.recordings, self.seconds, self.unlabelled_seconds = 0, 0.0, 0.0
        for recording in recordings:
            if recording.truth is None:
                continue
            truth = completed(recording.truth, recording.start, recording.end, background)
            self.recordings += 1
            self.seconds += recording.end - recording.start
            self.unlabelled_seconds += sum(end - start for start, end in gaps(truth, recording.start, recording.end))
            true, found = _by_label(truth), _by_label(merged(recording.found))
            for label in {*true, *found}:
                scores.setdefault(label, LabelScore(label)).add(true[label], found[label])
        self.labels = [scores[label] for label in sorted(scores)]
        counting = [score for score in self.labels if score.label != background]
        self.true_events = sum(score.true_events for score in counting)
        self.found_events = sum(score.found_events for score in counting)
        self.matched_events = sum(score.matched_events for score in counting)

    @property
    def frame_accuracy(self) -> float:
        """Each frame counts for as long as it is on screen."""
        right = sum(score.right_seconds for score in self.labels)
        return ratio(right, self.seconds - self.unlabelled_seconds)

    @property
    def event_f1(self) -> float:
        return ratio(2 * self.matched_events, self.true_events + self.found_events)

    def figures(self) -> dict[str, Any]:
        names = ("event_f1", "frame_accuracy", "true_events", "found_events", "matched_events", "seconds")
        return {name: getattr(self, name) for name in names}

    def __str__(self) -> str:
        lines = [
            f"event F1 {self.event_f1:.2f} at half overlap: {self.matched_events:,} of "
            f"{counted(self.true_events, 'true event')} found, {self.found_events - self.matched_events:,} false",
            f"frame accuracy {self.frame_accuracy:.1%} on {counted(self.recordings, 'recording')}, "
            f"{self.seconds:,.1f} s",
        ]
        if self.unlabelled_seconds:
            lines[-1] += f" ({self.unlabelled_seconds:,.1f} s have no true label and are left out)"
        lines.append("  true events  found events   true time  found time  label")
        for score in self.labels:
            counts = f"{score.true_events:13,} {score.found_events:13,}"
            lines.append(f"{counts} {score.true_seconds:9,.1f} s {score.found_seconds:9,.1f} s  {score.label}")
        return "\n".join(lines)


def _by_label(events: Iterable[Event]) -> dict[str, list[Event]]:
    grouped = defaultdict(list)
    for event in events:
        grouped[event.label].append(event)
    return grouped
