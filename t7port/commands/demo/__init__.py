"""Draw a small labelled set of videos, train a ResNet-10 on it, and write a report."""

import os
import shlex
from argparse import ArgumentParser
from typing import Any

import t7port
from t7port.commands import report
from t7port.console import say

FLAGS: dict[str, Any] = {
    "model": "resnet",
    "resnet_depth": 10,
    "sample_size": 48,
    "sample_duration": 8,
    "n_scales": 2,
    "batch_size": 16,
    "learning_rate": 0.03,
    "lr_schedule": "cosine",
    "n_epochs": 10,
    "keep_checkpoints": 1,
    "n_threads": 2,
}
VIDEOS_PER_CLASS = 40


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default="demo", help="for the videos and results (default: ./demo)")
    parser.add_argument("--force", action="store_true", help="replace a report.html that this command did not write")


def run(folder: str, force: bool) -> None:
    from t7port.commands.demo.drawing import MOTIONS, draw_videos

    videos, results = os.path.join(folder, "videos"), os.path.join(folder, "results")
    say(f"drawing {VIDEOS_PER_CLASS} videos for each of {', '.join(MOTIONS)} in {videos}")
    draw_videos(videos, VIDEOS_PER_CLASS)
    flags = {"video_path": videos, "result_path": results, **FLAGS}
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    say(shlex.join(["t7port", "train", *words, "--test_video"]))
    t7port.train(**flags, test_video=True)
    report.run([results], os.path.join(results, "report.html"), png=None, force=force)
    accuracy = t7port.read_run(results).val["acc"].iloc[-1]
    scored = f"model_{FLAGS['n_epochs']}.t7 on the held-out videos' clips"
    say(f"\nvalidation accuracy: {accuracy:.0%} ({scored}; chance is {1 / len(MOTIONS):.0%})")
    say(f"the logs are in {os.path.abspath(results)}: train.log, train_batch.log, val.log")
