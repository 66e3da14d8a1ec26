"""The rows that time `events` and `Classifier`. Each takes the `Bench` of run.py, which holds the footage."""

from functools import partial

from loading import SHORT_SECONDS, write_repeated, write_short
from measure import PEER, PROBE, T7PORT, number, row, seconds

from t7port.evaluation.finding import find_videos


def events(bench):
    """A ResNet-18 scores 16 frames at every fourth frame, which is the default of `events`."""
    folder = next(bench.names)
    folder.mkdir()
    repeats = max(round(bench.arguments.minutes * 60 / SHORT_SECONDS), 1)
    write_short(find_videos([str(bench.small_videos)])[0], folder / "short.mp4")
    write_repeated(folder / "short.mp4", folder / "long.mp4", repeats)
    (folder / "list.csv").write_text(f"path\n{folder / 'long.mp4'}\n")
    command = [*T7PORT, "events", bench.model, folder / "long.mp4", "--output", folder / "events.csv", "--no_cuda"]
    times = bench.in_turn(ours=partial(seconds, *command), peer=partial(seconds, *PEER, "events", folder / "list.csv"))
    work = f"`events` on {repeats * SHORT_SECONDS / 60:g} minutes of video"
    row(work, "s", times["ours"], "PyAV, one decode, the same windows", times["peer"], "2x")


def classifier(bench):
    video = find_videos([str(bench.small_videos)])[0]
    times = bench.in_turn(
        **{str(frames): partial(number, *PROBE, "classify", bench.model, video, frames) for frames in (16, 160)}
    )
    row("`Classifier.predict` on an array of one clip", "s", times["16"])
    row("the same on ten clips", "s", times["160"])


ROWS = {"events": events, "classifier": classifier}
