"""Time t7port beside its peers, and print a Markdown table. Without folders it draws its own footage."""

import argparse
import csv
import itertools
import json
import os
import platform
import tempfile
from functools import cached_property, partial
from pathlib import Path

import applying
import loading
import networks
import recipes
import torch
from measure import PEER, PROBE, T7PORT, flags, in_turn, number, output, row, seconds, training

from t7port import open_video
from t7port.commands.demo.drawing import draw_videos
from t7port.evaluation.finding import find_videos
from t7port.runtime.hardware import native_half_types

ELSEWHERE = loading.ROWS | networks.ROWS | applying.ROWS | recipes.ROWS  # rows that have files of their own
ROWS = (*ELSEWHERE, "training", "gpu", "inference", "start", "others", "commands", "growth", "scale", "files")


class Bench:
    def __init__(self, arguments, scratch):
        self.arguments, self.scratch = arguments, scratch
        self.in_turn = partial(in_turn, arguments.repeats)
        self.workers, self.names = arguments.workers, (scratch / f"{i}" for i in itertools.count())

    def drawn(self, per_class, n_frames, size):
        folder = next(self.names)
        draw_videos(folder, per_class, n_frames, size)
        return folder

    def prepared(self, videos):
        folder = next(self.names)
        output(*T7PORT, "prepare", *flags(video_path=videos, output=folder))
        return folder

    @cached_property
    def small_videos(self):
        return self.arguments.videos or self.drawn(10, 120, (320, 240))

    @cached_property
    def small_frames(self):
        return self.prepared(self.small_videos)

    def table(self, folder, length, subset="train", keep=lambda video: True):
        """A list of `length` clips that both sides read, going round the folder's videos."""
        paths = [path for path in find_videos([os.path.abspath(folder)]) if keep(open_video(path))]
        paths = paths[:: max(len(paths) // length, 1)]
        rows = [(path, f"class {i % 10}", subset, len(open_video(path))) for i, path in enumerate(paths)]
        path = next(self.names).with_suffix(".csv")
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows(
                [("path", "label", "subset", "frames"), *itertools.islice(itertools.cycle(rows), length)]
            )
        return path

    def trainers(self, batch_size, warm, timed, variants, peer_flags=(), epoch=20, **shape):
        """For the peer and each variant of t7port's flags: lists of rates, peak memory, and shares of waiting."""
        table = self.table(self.small_frames, batch_size * epoch)
        common = flags(batch_size=batch_size, **{"model": "resnet", **shape})
        ours = [*T7PORT, "train", *flags(video_path=self.scratch, annotation_path=table, n_classes=101), *common]
        commands = {
            "peer": [*PEER, "train", table, *common, *peer_flags],
            **{n: ours + more for n, more in variants.items()},
        }
        results = self.in_turn(
            **{name: partial(training, words, batch_size, warm, timed) for name, words in commands.items()}
        )
        return {name: list(zip(*figures)) for name, figures in results.items()}

    def training(self):
        native = torch.bfloat16 in native_half_types(torch.device("cpu"))
        found = self.trainers(40, 1, 2, {"plain": ["--no_cuda"]} | ({"amp": ["--no_cuda", "--amp"]} if native else {}))
        row(
            "ResNet-18 training, float32, CPU",
            "clips/s",
            found["plain"][0],
            "`torch.nn`",
            found["peer"][0],
            "1.5x; goal 2x",
        )
        if native:
            row("the same with `--amp`", "clips/s", found["amp"][0], "float32", found["peer"][0], "2.5x")
        else:
            row("the same with `--amp`", "clips/s", [], "no native bfloat16 here", target="2.5x")
        row("peak memory, parent and workers", "MB", found["plain"][1], "DataLoader trainer", found["peer"][1], "1x")

    def gpu(self):
        if not torch.cuda.is_available():
            row("an epoch on a GPU", "clips/s", [], "no GPU here", target="2x")
            return
        n = 149  # batches, as in UCF-101. The second epoch is timed, with the checkpoint before it.
        ours = {"ours": ["--amp", "--n_gpus", 1]}
        found = self.trainers(64, n, n, ours, ["--cuda"], n, n_threads=self.workers)
        row("an epoch on a GPU", "clips/s", found["ours"][0], "autocast, channels-last", found["peer"][0], "2x")
        row("of which waiting for data", "%", [share * 100 for share in found["ours"][2]], target="under 5")

    def others(self):
        cases = {
            "C3D, batch 4": (4, {"model": "c3d"}),
            "ResNet-50, batch 8": (8, {"resnet_depth": 50}),
            "ResNet-18, 8 x 160 x 160, batch 8": (8, {"sample_duration": 8, "sample_size": 160}),
            "ResNet-18, 32 x 64 x 64, batch 8": (8, {"sample_duration": 32, "sample_size": 64}),
        }
        for name, (batch_size, shape) in cases.items():
            found = self.trainers(batch_size, 2, 2, {"ours": ["--no_cuda"]}, **shape)
            row(f"training {name}", "clips/s", found["ours"][0], "`torch.nn`", found["peer"][0])

    @cached_property
    def model(self):
        """A ResNet-18 after one small step."""
        data, results = (
            flags(video_path=self.scratch, annotation_path=self.table(self.small_videos, 10)),
            next(self.names),
        )
        output(*T7PORT, "train", *data, *flags(result_path=results, model="resnet", n_classes=101, n_epochs=1))
        return results / "model_1.t7"

    def inference(self):
        table = self.table(self.small_videos, 32, "val", lambda video: len(video) >= 16)
        data = flags(video_path=self.scratch, annotation_path=table, premodel_path=self.model, no_cuda=True)
        with open(table) as file:
            paths = [line["path"] for line in csv.DictReader(file)]
        times = self.in_turn(
            peer=partial(seconds, *PEER, "test", table),
            test=lambda: seconds(
                *T7PORT, "train", *data, "--result_path", next(self.names), "--no_train", "--no_val", "--test_video"
            ),
            predict=partial(seconds, *T7PORT, "predict", self.model, *paths, "--no_cuda"),
        )
        row("`--test_video`, 32 videos, end to end", "s", times["test"], "PyAV, eval loop", times["peer"], "2x")
        row("`predict`, the same", "s", times["predict"], "PyAV, eval loop", times["peer"], "2x")

    def start(self):
        table = self.table(self.small_frames, 400)
        number(*PROBE, "first_batch", table, next(self.names))  # scans
        times = self.in_turn(
            help=partial(seconds, *T7PORT, "train", "--help"),
            torch=partial(number, *PROBE, "import_torch"),
            first=lambda: number(*PROBE, "first_batch", table, next(self.names)),
        )
        row("`--help`", "s", times["help"], target="0.3")
        row(
            "first batch, beyond importing torch",
            "s",
            [a - b for a, b in zip(times["first"], times["torch"])],
            target="2",
        )

    def cold(self, videos, *words):
        """Seconds for a command with nothing cached."""
        os.environ["T7PORT_CACHE"] = str(next(self.names))
        return seconds(*T7PORT, *words, "--video_path", videos, allowed=(0, 1) if words[0] == "check" else (0,))

    def growth(self):
        """The network is tiny, so that the work around it shows."""
        tiny = flags(model="resnet", resnet_depth=10, sample_size=16, sample_duration=4, n_epochs=1, no_cuda=True)

        def check(videos):
            return self.cold(videos, "check", "--sheet", next(self.names).with_suffix(".png"))

        def folds(videos):
            return self.cold(videos, "train", *tiny, *flags(folds=2, result_path=next(self.names)))

        for per_class in (25, 250):
            videos = self.drawn(per_class, 24, (64, 48))
            times = self.in_turn(check=partial(check, videos), folds=partial(folds, videos))
            row(f"`check`, {4 * per_class:,} drawn videos, nothing cached", "s", times["check"])
            row("`--folds 2` of one epoch on the same", "s", times["folds"])

    def commands(self):
        cold = partial(self.cold, self.small_videos)
        times = self.in_turn(
            check=lambda: cold("check", "--sheet", next(self.names).with_suffix(".png")),
            prepare=lambda: cold("prepare", "--output", next(self.names)),
            report=partial(seconds, *T7PORT, "report", self.long_run, "--output", self.scratch / "report.html"),
        )
        count = len(find_videos([str(self.small_videos)]))
        row(f"`check`, {count} videos, nothing cached", "s", times["check"])
        row("`prepare`, the same", "s", times["prepare"])
        row("`report`, a million batches, 20,000 videos of 400 classes", "s", times["report"])

    @cached_property
    def long_run(self):
        folder = next(self.names)
        folder.mkdir()
        with open(folder / "train_batch.log", "w") as file:
            file.write("epoch\tbatch\titer\tloss\tacc\tlr\t\n")
            for i in range(10**6):
                file.write(
                    "%11.4e\t" * 6 % (i // 5000 + 1, i % 5000 + 1, i + 1, 9 / (1 + i % 977), i % 41 / 40, 0.1) + "\n"
                )
        results = {
            f"c{i % 400}/{i}": [{"label": f"c{(i + k * i // 7) % 400}", "score": -k} for k in range(1, 11)]
            for i in range(20_000)
        }
        (folder / "val_video.json").write_text(json.dumps({"results": results}))
        return folder

    def scale(self):
        real = json.loads((self.small_frames / "annotation.json").read_text())
        files = {}
        for count in (300_000, 3_000_000):
            files[count] = next(self.names).with_suffix(".json")
            entry = {"subset": "validation", "annotations": {"label": real["labels"][0]}}
            database = {**real["database"], **{f"{i * 2654435761:011x}_000010_000020": entry for i in range(count)}}
            files[count].write_text(json.dumps({**real, "database": database}))
            times = self.in_turn(ours=partial(number, *PROBE, "annotation", files[count]))
            row(f"parse and order {count:,} entries", "s", times["ours"], target=count // 30_000)
        small = self.small_frames / "annotation.json"
        cases = {
            "1,000 clips": (small, 1000),
            "20,000 clips": (small, 20_000),
            "1,000 clips, 300,000 entries": (files[300_000], 1000),
        }
        for name, (annotation, clips) in cases.items():
            row(
                f"a worker's own memory after {name} (one run)",
                "MB",
                [number(*PROBE, "worker_memory", self.small_frames, annotation, clips)],
                target="no growth",
            )

    def files(self):
        model, log = self.arguments.t7 or self.model, self.long_run / "train_batch.log"
        probes = {"load_model": model, "read_bytes": model, "read_log": log, "read_csv": log}
        times = self.in_turn(**{name: partial(number, *PROBE, name, path) for name, path in probes.items()})
        row(
            "`load_model`, a ResNet-18 `.t7`",
            "s",
            times["load_model"],
            "reading its bytes",
            times["read_bytes"],
            "0.5x",
        )
        row("`read_log`, a million rows", "s", times["read_log"], "`pandas.read_csv`", times["read_csv"], "0.67x")


def hardware():
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.processor()
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    kind = torch.backends.cpu.get_cpu_capability()
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    return f"{processor} ({kind}), {os.cpu_count()} cores, {gpu}; {versions}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=os.path.abspath, help="DIR/class/video, about UCF-101's size")
    parser.add_argument("--large", type=os.path.abspath, help="DIR/class/video with some of 720p")
    parser.add_argument("--frames", type=os.path.abspath, help="frame folders to time besides those from `prepare`")
    parser.add_argument("--t7", help="a ResNet-18 to time loading")
    parser.add_argument("--minutes", type=float, default=2.4, help="of video for the row of `events`")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", type=int, default=min(os.cpu_count(), 16))
    given = parser.parse_args()
    print(f"{hardware()}. Median (range) of {given.repeats} runs.\n")
    print("| work | unit | t7port | peer | ratio | target |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["T7PORT_CACHE"] = os.path.join(temporary, "cache")
        bench = Bench(given, Path(temporary))
        for name in given.rows:
            (ELSEWHERE.get(name) or getattr(Bench, name))(bench)
