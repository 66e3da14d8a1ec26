"""From the scores of overlapping clips to events, by a Viterbi search with a shortest duration for each label."""

import math
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.analysis.events import ROUNDING, Event, merged

# An event may be this fraction of the length of its label's short training events, taken at this quantile.
SHORTER, SHORT_QUANTILE = 0.5, 0.1
LEAST_PROBABILITY = 0.01  # no single clip, however sure, can rule a label out
EVIDENCE = 3.0  # how many independent opinions a clip's length of video is worth


class Moment(NamedTuple):
    """A short stretch of a recording, judged by the clip that is centred on it. Moments tile the recording."""

    end: float
    probabilities: NDArray[Any]
    weight: float  # its frames as a share of the clip's, since overlapping clips repeat one another's evidence


def learn_durations(events: Iterable[Event]) -> dict[str, dict[str, float]]:
    """Each label's shortest believable and mean duration in seconds, as plain data."""
    durations = defaultdict(list)
    for event in events:
        durations[event.label].append(event.duration)
    return {
        label: {"min": round(SHORTER * float(np.quantile(each, SHORT_QUANTILE)), 3), "mean": float(np.mean(each))}
        for label, each in sorted(durations.items())
    }


class _Cut(NamedTuple):
    """A place between moments where an event could start."""

    number: int
    time: float
    lead: NDArray[np.float64]  # the best total up to here, less each label's evidence so far
    probability_sums: NDArray[np.float64]


class Smoother:
    """Finds the events whose labels fit the clips best, when every event has a cost and a shortest duration.

    The cost is higher for labels whose events are long, since those begin less often. Each moment leaves four
    numbers behind: its end, and the last event of the best reading that ends there.
    """

    def __init__(self, labels: Sequence[str], shortest: Sequence[float], costs: Sequence[float], start: float) -> None:
        self.labels, self.costs = labels, np.array(costs)
        size = len(labels)
        self.evidence, self.probability_sums = np.zeros(size), np.zeros(size)
        # For each label, the best of the cuts that lie far enough back to start an event that ends now.
        self.lead, self.cut, self.sums_at_cut = np.full(size, -np.inf), np.zeros(size, int), np.zeros(size)
        # Labels with the same shortest duration share a queue of the cuts that are still too recent.
        self.recent = [(least, np.equal(shortest, least), deque[_Cut]()) for least in set(shortest)]
        self.times, self.confidences = array("d", [start]), array("d", [0])
        self.last_labels, self.last_cuts = array("l", [0]), array("l", [0])
        self._offer_cut(0.0)

    def _offer_cut(self, best_total: float) -> None:
        cut = _Cut(len(self.times) - 1, self.times[-1], best_total - self.evidence, self.probability_sums.copy())
        for _, _, queue in self.recent:
            queue.append(cut)

    def add(self, moment: Moment) -> None:
        probabilities = np.nan_to_num(moment.probabilities)
        self.evidence += EVIDENCE * moment.weight * np.log(probabilities + LEAST_PROBABILITY)
        self.probability_sums += probabilities * (moment.end - self.times[-1])
        for least, members, queue in self.recent:
            while queue and moment.end - queue[0].time >= max(least - ROUNDING, ROUNDING):
                cut = queue.popleft()
                better = members & (cut.lead > self.lead)
                self.lead[better], self.cut[better] = cut.lead[better], cut.number
                self.sums_at_cut[better] = cut.probability_sums[better]
        totals = self.lead + self.evidence - self.costs
        # Until the recording is long enough for any event, it is one event of the likeliest label.
        label = int(np.argmax(totals if np.isfinite(totals).any() else self.evidence))
        duration = max(moment.end - self.times[self.cut[label]], ROUNDING)
        self.times.append(moment.end)
        self.last_labels.append(label)
        self.last_cuts.append(self.cut[label])
        self.confidences.append((self.probability_sums[label] - self.sums_at_cut[label]) / duration)
        self._offer_cut(totals[label])

    def events(self) -> list[Event]:
        """An event's confidence is the mean probability of its label over its time."""
        found, index = [], len(self.times) - 1
        while index:
            label, cut = self.labels[self.last_labels[index]], self.last_cuts[index]
            found.append(Event(label, self.times[cut], self.times[index], self.confidences[index]))
            index = cut
        return merged(found)


def smooth(
    moments: Iterable[Moment],
    labels: Sequence[str],
    durations: Mapping[str, Mapping[str, float]],
    start: float,
    clip_seconds: float,
    min_duration: float | None = None,
) -> list[Event]:
    """Events that tile the time from `start` to the last moment's end. `durations` are from `learn_durations`."""
    unknown = {"min": clip_seconds, "mean": clip_seconds}
    learnt = [durations.get(label, unknown) for label in labels]
    shortest = [item["min"] if min_duration is None else min_duration for item in learnt]
    # Minus the log-probability that an event of this label, and of no other, begins within a clip's length.
    costs = [math.log(1 + len(labels) * max(item["mean"] / clip_seconds, 1)) for item in learnt]
    smoother = Smoother(labels, shortest, costs, start)
    for moment in moments:
        smoother.add(moment)
    return smoother.events()
