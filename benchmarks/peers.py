"""The usual PyTorch way, as a competent user writes it. It shares no code with t7port.

python benchmarks/peers.py load|train|test|events LIST.csv [flags]
"""

import argparse
import csv
import itertools
import os
import random
import time
import warnings
from collections import deque

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

MEAN = torch.tensor([114.7748, 107.7354, 99.4750]).view(3, 1, 1, 1)
SCALES = [0.84089641525**i for i in range(5)]


def random_box(width, height):
    side = int(min(width, height) * random.choice(SCALES))
    right, bottom = width - side, height - side
    left, top = random.choice([(right // 2, bottom // 2), (0, 0), (right, 0), (0, bottom), (right, bottom)])
    return left, top, left + side, top + side


def resized(frames, box, size):
    """T x H x W x 3 bytes, through torch's SIMD resize for bytes."""
    left, top, right, bottom = box
    crop = frames[:, top:bottom, left:right].permute(0, 3, 1, 2)
    return functional.interpolate(crop, (size, size), mode="bilinear", antialias=True).permute(1, 0, 2, 3)


def with_pillow(path, start, count, size):
    frames, box = [], None
    for i in range(start, start + count):
        with Image.open(f"{path}/image_{i + 1:05d}.jpg") as picture:
            box = box or random_box(*picture.size)
            frames.append(np.asarray(picture.crop(box).resize((size, size), Image.Resampling.BILINEAR)))
    return torch.from_numpy(np.stack(frames)).permute(3, 0, 1, 2)


def open_with_pyav(path):
    import av

    lenient = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    return av.open(path, **lenient)


def pyav_frames(path, start, count):
    frames = []
    with open_with_pyav(path) as container:
        stream = container.streams.video[0]
        stream.thread_count = 1
        first = (stream.start_time or 0) + int(start / stream.average_rate / stream.time_base)
        container.seek(first, stream=stream)
        for frame in container.decode(stream):
            if frame.pts >= first:
                frames.append(frame.to_ndarray(format="rgb24", threads=1))
                if len(frames) == count:
                    break
    return torch.from_numpy(np.stack(frames))


def decord_frames(path, start, count):
    import decord

    return torch.from_numpy(decord.VideoReader(path, num_threads=1).get_batch(range(start, start + count)).asnumpy())


def torchcodec_frames(path, start, count):
    from torchcodec.decoders import VideoDecoder

    return VideoDecoder(path, dimension_order="NHWC", seek_mode="approximate")[start : start + count]


READERS = {"pyav": pyav_frames, "decord": decord_frames, "torchcodec": torchcodec_frames}


class Clips(torch.utils.data.Dataset):
    def __init__(self, rows, flags):
        self.rows, self.flags = rows, flags
        self.labels = sorted({row["label"] for row in rows})

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, i):
        row, duration, size = self.rows[i], self.flags.sample_duration, self.flags.sample_size
        count = min(int(row["frames"]), duration)
        start = random.randint(0, int(row["frames"]) - count)
        if os.path.isdir(row["path"]):
            clip = with_pillow(row["path"], start, count, size)
        else:
            frames = READERS[self.flags.reader](row["path"], start, count)
            clip = resized(frames, random_box(frames.shape[2], frames.shape[1]), size)
        if clip.shape[1] < duration:
            clip = clip[:, torch.arange(duration) % clip.shape[1]]
        if random.random() < 0.5:
            clip = clip.flip(3)
        return clip.contiguous().float().sub_(MEAN), self.labels.index(row["label"])


def normed(inputs, outputs, size, stride=1):
    return [nn.Conv3d(inputs, outputs, size, stride, size // 2), nn.BatchNorm3d(outputs)]


class Block(nn.Module):
    def __init__(self, inputs, width, stride, bottleneck):
        super().__init__()
        self.stride, self.outputs = stride, width * 4 if bottleneck else width
        if bottleneck:
            layers = [*normed(inputs, width, 1), nn.ReLU(True), *normed(width, width, 3, stride), nn.ReLU(True)]
            self.body = nn.Sequential(*layers, *normed(width, width * 4, 1))
        else:
            self.body = nn.Sequential(*normed(inputs, width, 3, stride), nn.ReLU(True), *normed(width, width, 3))

    def forward(self, x):
        out = self.body(x)
        if x.shape != out.shape:
            x = x[:, :, :: self.stride, :: self.stride, :: self.stride]
            x = functional.pad(x, (0, 0, 0, 0, 0, 0, 0, self.outputs - x.shape[1]))
        return (out + x).relu_()


def resnet(depth, n_classes):
    layers, channels = [*normed(3, 64, 7, (1, 2, 2)), nn.ReLU(True), nn.MaxPool3d(3, 2, 1)], 64
    for width, count in zip((64, 128, 256, 512), {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        for i in range(count):
            layers.append(Block(channels, width, 2 if i == 0 and width > 64 else 1, depth == 50))
            channels = layers[-1].outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(channels, n_classes))


def c3d(n_classes):
    layers, channels = [], 3
    for stage, widths in enumerate(((64,), (128,), (256, 256), (512, 512), (512, 512))):
        for width in widths:
            layers += [nn.Conv3d(channels, width, 3, padding=1), nn.ReLU(True)]
            channels = width
        layers.append(nn.MaxPool3d(2 if stage else (1, 2, 2), ceil_mode=True))
    hidden = [nn.Linear(8192, 4096), nn.ReLU(True), nn.Dropout(), nn.Linear(4096, 4096), nn.ReLU(True), nn.Dropout()]
    return nn.Sequential(*layers, nn.Flatten(), *hidden, nn.Linear(4096, n_classes))


def loader_of(rows, flags):
    settings = {"shuffle": True, "drop_last": True, "persistent_workers": True, "pin_memory": flags.cuda}
    return torch.utils.data.DataLoader(Clips(rows, flags), flags.batch_size, num_workers=flags.n_threads, **settings)


def load(rows, flags):
    loader = loader_of(rows, flags)
    for _ in range(2):  # the first epoch warms the workers
        started = time.perf_counter()
        clips = sum(len(inputs) for inputs, _ in loader)
    print(clips / (time.perf_counter() - started))


def train(rows, flags):
    device = "cuda" if flags.cuda else "cpu"
    order = torch.channels_last_3d if flags.cuda else torch.contiguous_format
    torch.backends.cudnn.benchmark = True
    model = c3d(101) if flags.model == "c3d" else resnet(flags.resnet_depth, 101)
    model.to(device, memory_format=order)
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, 0.9, 0.9)
    loader = loader_of(rows, flags)
    while True:  # until it has been timed
        for inputs, targets in loader:
            with torch.autocast(device, torch.bfloat16, enabled=flags.cuda):
                outputs = model(inputs.to(device, non_blocking=True).contiguous(memory_format=order))
                loss = functional.cross_entropy(outputs, targets.to(device, non_blocking=True))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            print(f"Epoch: Training Loss {loss.item():.4f}", flush=True)
        torch.save([model.state_dict(), optimiser.state_dict()], f"{flags.result_path}/checkpoint.pt")


@torch.inference_mode()
def test(rows, flags):
    model = resnet(18, 101).eval()
    for row in rows:
        with open_with_pyav(row["path"]) as container:
            frames = torch.from_numpy(np.stack([f.to_ndarray(format="rgb24") for f in container.decode(video=0)]))
        height, width = frames.shape[1:3]
        side = min(height, width)
        left, top = (width - side) // 2, (height - side) // 2
        video = resized(frames[: len(frames) // 16 * 16], (left, top, left + side, top + side), 112).float() - MEAN
        clips = torch.stack(video.split(16, 1)).contiguous()
        scores = torch.cat([model(batch).log_softmax(1) for batch in clips.split(flags.batch_size)])
        print(row["path"], scores.mean(0).topk(5).indices.tolist())


def sliding_clips(path):
    """Sixteen frames at every fourth frame. Each frame is decoded and resized once."""
    recent = deque(maxlen=16)
    with open_with_pyav(path) as container:
        for count, frame in enumerate(container.decode(video=0), 1):
            side = min(frame.height, frame.width)
            left, top = (frame.width - side) // 2, (frame.height - side) // 2
            pixels = torch.from_numpy(frame.to_ndarray(format="rgb24"))[None]
            recent.append(resized(pixels, (left, top, left + side, top + side), 112).float() - MEAN)
            if count >= 16 and count % 4 == 0:
                yield torch.cat(list(recent), 1)


@torch.inference_mode()
def events(rows, flags):
    model = resnet(18, 101).eval()
    for row in rows:
        clips, labels = sliding_clips(row["path"]), []
        while batch := list(itertools.islice(clips, 32)):
            labels += model(torch.stack(batch)).argmax(1).tolist()
        print(row["path"], len(labels))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")  # both sides get the same workers
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=("load", "train", "test", "events"))
    parser.add_argument("list")
    parser.add_argument("--result_path")
    parser.add_argument("--cuda", action="store_true")
    defaults = {"reader": "pyav", "model": "resnet", "resnet_depth": 18, "batch_size": 40, "n_threads": 4}
    for name, default in {**defaults, "sample_size": 112, "sample_duration": 16}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    arguments = parser.parse_args()
    with open(arguments.list, newline="") as file:
        {"load": load, "train": train, "test": test, "events": events}[arguments.job](
            list(csv.DictReader(file)), arguments
        )
