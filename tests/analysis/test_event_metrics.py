import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t7port.analysis.events import Event, EventScores, Recording, completed, merged, totals
from t7port.analysis.timeline import GREY, WHITE, band, clock, label_colours


def events(text):
    """One letter a second; a dot is unlabelled."""
    return merged(Event(letter, i, i + 1) for i, letter in enumerate(text) if letter != ".")


def scored(*pairs, background="-"):
    return EventScores([Recording("v", events(found), events(truth)) for truth, found in pairs], background)


def test_a_worked_example():
    # The a is found with 3 of 4 seconds shared, the b with 1 of 4, and the c is invented.
    scores = scored(("aaaa..bbbb", "aaa---b-cc"))
    assert (scores.true_events, scores.found_events, scores.matched_events) == (2, 3, 1)
    assert scores.event_f1 == 2 / 5 and scores.frame_accuracy == 6 / 10
    times = {score.label: (score.true_seconds, score.found_seconds) for score in scores.labels}
    assert times == {"-": (2, 4), "a": (4, 3), "b": (4, 1), "c": (0, 2)}
    assert "1 of 2 true events found, 2 false" in str(scores)


@pytest.mark.parametrize(
    "truth, found, f1, accuracy",
    [
        ("aaaa", "aa--", 1, 1 / 2),  # exactly half
        ("aaaaa", "aa---", 0, 2 / 5),
        ("aaaa", "bbbb", 0, 0),
        ("aaaaaa", "aaa-aa", 2 / 3, 5 / 6),  # an event in two pieces is found once
        ("aaa.aa", "aaaaaa", 2 / 3, 5 / 6),
        ("aa--aa", "aa--aa", 1, 1),  # the background may be written out
        ("..aaaa", "aaaa--", 0, 2 / 6),  # 2 of the 6 seconds that they cover
    ],
)
def test_matching(truth, found, f1, accuracy):
    scores = scored((truth, found))
    assert (scores.event_f1, scores.frame_accuracy) == (f1, accuracy)


def test_recordings_are_pooled_and_never_match_each_other():
    scores = scored(("aa", "--"), ("......", "aa----"), ("bb", "bb"))
    assert (scores.event_f1, scores.frame_accuracy, scores.seconds) == (2 / 4, 6 / 10, 10)


def test_without_a_background_unlabelled_time_is_left_out():
    scores = scored(("aa..bb", "aaabba"), background="")
    assert scores.frame_accuracy == 3 / 4 and "2.0 s have no true label" in str(scores)
    assert math.isnan(scored(("..", "--")).event_f1)


def test_truth_is_cut_to_the_recording_and_either_of_two_labels_is_right():
    truth = [Event("a", 0, 3), Event("a", 1, 2), Event("b", 2, 99), Event("c", 7, 8)]
    assert completed(truth, 0, 4, "-") == [Event("a", 0, 3), Event("b", 2, 4)]
    assert EventScores([Recording("v", events("aabb"), truth)], "-").frame_accuracy == 1
    assert totals(events("aab.a")) == {"a": (2, 3), "b": (1, 1)}


@given(st.lists(st.tuples(st.sampled_from("ab."), st.sampled_from("ab-")), min_size=1, max_size=30))
def test_frame_accuracy_is_the_share_of_equal_frames(pairs):
    scores = scored(tuple(map("".join, zip(*pairs))))
    assert scores.frame_accuracy == sum(true.replace(".", "-") == found for true, found in pairs) / len(pairs)
    assert scores.matched_events <= min(scores.true_events, scores.found_events)


def test_bands_colours_and_clocks():
    colours = label_colours(["b", "-", "a"], "-")
    row = band([Event("-", 0, 2), Event("a", 1, 1.001), Event("b", 3, 4)], 0, 4, colours, 4)
    assert list(map(tuple, row[0])) == [GREY, colours["a"], WHITE, colours["b"]]
    assert len(set(label_colours(map(str, range(40)), "-").values())) == 41
    assert [clock(time) for time in (0, 7.5, 67, 3667)] == ["0 s", "7.5 s", "1:07", "1:01:07"]
