import math
import tracemalloc
from itertools import groupby, pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t7port.analysis.events import Event
from t7port.evaluation.smoothing import EVIDENCE, LEAST_PROBABILITY, Moment, Smoother, learn_durations, smooth


def smoothed(text, durations=None, ends=None, **settings):
    """Each letter is a second in which that label has a probability of 0.9."""
    ends = ends or range(1, len(text) + 1)
    moments = [Moment(end, np.array([0.9, 0.1] if letter == "a" else [0.1, 0.9]), 1) for end, letter in zip(ends, text)]
    return smooth(moments, "ab", durations or {}, 0, 1, **settings)


def letters(events):
    return "".join(event.label * round(event.duration) for event in events)


def test_durations_are_learnt_as_plain_data():
    events = [Event("a", 0, 2), Event("a", 5, 17), Event("b", 2, 5)]
    assert learn_durations(events) == {"a": {"min": 1.5, "mean": 7}, "b": {"min": 1.5, "mean": 3}}


def test_a_flicker_is_an_event_only_where_such_events_were_seen():
    brief, long = {"min": 0.5, "mean": 1}, {"min": 3, "mean": 6}
    assert letters(smoothed("aaaabaaaa", {"a": long, "b": brief})) == "aaaabaaaa"
    assert letters(smoothed("aaaabaaaa", {"a": long, "b": long})) == "aaaaaaaaa"
    assert letters(smoothed("aaaabaaaa", {"a": long, "b": brief}, min_duration=3)) == "aaaaaaaaa"
    assert letters(smoothed("aaaabbaaaa", {"a": long, "b": long}, min_duration=0)) == "aaaabbaaaa"


def test_times_and_confidence_follow_uneven_moments():
    first, second = smoothed("aaabbab", ends=[1, 2, 6, 6.5, 9, 10, 16], min_duration=4)
    assert first == pytest.approx(("a", 0, 6, 0.9)) and second == pytest.approx(("b", 6, 16, (9 * 0.9 + 0.1) / 10))


def test_a_recording_shorter_than_any_event_is_one_event():
    assert letters(smoothed("abb", min_duration=60)) == "bbb"


@given(
    st.lists(st.floats(0.01, 0.99), min_size=3, max_size=8),
    st.tuples(st.integers(0, 3), st.integers(0, 3)),
    st.tuples(st.floats(0.1, 9), st.floats(0.1, 9)),
)
def test_the_search_finds_the_best_of_all_readings(shares, shortest, costs):
    def total(reading):
        runs = [(label, len(list(run))) for label, run in groupby(reading)]
        if any(length < shortest[label] for label, length in runs):
            return -math.inf
        fits = (math.log((share, 1 - share)[label] + LEAST_PROBABILITY) for label, share in zip(reading, shares))
        return EVIDENCE * sum(fits) - sum(costs[label] for label, _ in runs)

    smoother = Smoother("01", shortest, costs, 0)
    for end, share in enumerate(shares, 1):
        smoother.add(Moment(end, np.array([share, 1 - share]), 1))
    events = smoother.events()
    assert [events[0].start, events[-1].end] == [0, len(shares)] and all(a.end == b.start for a, b in pairwise(events))
    best = max(map(total, product((0, 1), repeat=len(shares))))
    assert total(list(map(int, letters(events)))) == pytest.approx(best)


def test_memory_is_a_few_numbers_a_moment():
    count, labels = 2000, list(map(str, range(400)))
    tracemalloc.start()
    smooth((Moment(end + 1, np.full(400, 1 / 400), 1) for end in range(count)), labels, {}, 0, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * count  # the scores alone would take 3,200 bytes a moment
