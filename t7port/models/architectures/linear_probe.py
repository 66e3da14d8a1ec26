"""A linear classifier on the features of frozen networks, which is what `--recipe pretrained` trains.

The video model tells well what is in the picture, and less well how it moves. So it can be given a second look, at a
close-up of whatever moves, and be joined by an ImageNet ResNet that sees only the differences between frames.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from t7port.config.model import ModelOptions
from t7port.errors import InputError, naming
from t7port.models.architectures import successors
from t7port.models.architectures.blocks import sequence
from t7port.models.architectures.from_tensors import architecture_of, filled
from t7port.models.architectures.inflate import read_2d
from t7port.models.formats.tree import outline
from t7port.models.layers import Linear
from t7port.models.model import CUSTOM, TORCH7, Model, weights_of
from t7port.models.surgery import trunk

KIND = "linear_probe"
Builder = Callable[[dict[str, Any], int], nn.Module]

LEAST_FRAMES = 16  # for the motion stream, where the video model takes fewer
MOTION_SIDE = 160
STREAM_NORM = 10.0  # of each stream's standardised features, so that they count alike however many they have
# Strong regularisation gives the most accurate classifier, but leaves its probabilities far too even.
# Cross-validation on training videos put the factor that makes up for that near this.
SHARPENING = 4.0


def close_up(clips: Tensor) -> Tensor:
    """Zoom in, at most twice, on the part of each clip where most changes."""
    change = clips.diff(dim=2).square().mean((1, 2))
    change = functional.avg_pool2d(change[:, None], 4, ceil_mode=True)[:, 0]
    # What changes everywhere is noise, or the camera.
    ordered = change.flatten(1).sort().values
    weight = (change - ordered[:, ordered.shape[1] // 2, None, None]).clamp(min=0.0) + 1e-6
    weight = weight / weight.sum((1, 2), keepdim=True)
    height, width = clips.shape[3:]
    columns, rows = _zoomed_axis(weight.sum(1), width), _zoomed_axis(weight.sum(2), height)
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), -1)
    zoomed = functional.grid_sample(clips.flatten(1, 2), grid, padding_mode="border", align_corners=False)
    return zoomed.unflatten(1, clips.shape[1:3])


def _zoomed_axis(weight: Tensor, size: int) -> Tensor:
    """`size` positions, from -1 to 1 across the picture, that reach three deviations either side of the weight."""

    def centres(count: int) -> Tensor:
        return (2 * torch.arange(count, dtype=weight.dtype, device=weight.device) + 1) / count - 1

    places = centres(weight.shape[1])
    middle = (weight * places).sum(1, keepdim=True)
    reach = (3 * (weight * (places - middle).square()).sum(1, keepdim=True).sqrt()).clamp(0.5, 1.0)
    return middle.clamp(reach - 1, 1 - reach) + reach * centres(size)


class VideoStream(nn.Module):
    """What a video model's classifier would get; with `zoom`, averaged with the same for a close-up."""

    def __init__(self, network: nn.Module, zoom: bool) -> None:
        super().__init__()
        layers = [parent[i] for parent, i in trunk(network)]
        linears = [i for i, layer in enumerate(layers) if isinstance(layer, nn.Linear)]
        if not linears:
            raise InputError("--linear_probe needs a network that ends in a linear layer")
        self.layers, self.zoom = nn.Sequential(*layers[: linears[-1]]), zoom
        self.size: Any = layers[linears[-1]].in_features

    def forward(self, clips: Tensor) -> Tensor:
        features = self.layers(clips)
        if not self.zoom:
            return features
        # A model that takes every other frame sees the rest this time.
        delayed = torch.cat([clips[:, :, :1], clips[:, :, :-1]], 2)
        return (features + self.layers(close_up(delayed))) / 2


class MotionStream(nn.Module):
    """Statistics of a 2D ResNet's last two stages on the differences between frames, where still scenery cancels."""

    def __init__(self, resnet: Any, stage_widths: list[int]) -> None:
        super().__init__()
        layers = dict(resnet.named_children())
        self.normalize, self.stages = layers.pop("normalize"), nn.ModuleList([layers["layer3"], layers["layer4"]])
        self.stem = sequence({name: layers[name] for name in ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2")})
        self.size = 3 * sum(stage_widths[2:])

    def forward(self, clips: Tensor) -> Tensor:
        size = [min(side, MOTION_SIDE) for side in clips.shape[3:]]
        small = functional.interpolate(clips.flatten(1, 2), size, mode="bilinear").unflatten(1, clips.shape[1:3])
        change = self.normalize(small).diff(dim=2)
        # Each difference gets about a photograph's contrast, unless it is only noise.
        x = self.stem(0.5 * change / (change.square().mean((1, 3, 4), keepdim=True).sqrt() + 0.02))
        statistics = []
        for stage in self.stages:
            x = stage(x)
            means, peaks = x.mean((3, 4)), x.amax((3, 4))
            statistics += [means.mean(2), peaks.mean(2), means.std(2, correction=0)]
        return torch.cat(statistics, 1)


class Backbone(nn.Module):
    """The frozen streams, side by side. It never leaves evaluation mode, so a clip's features never change."""

    def __init__(self, streams: Mapping[str, VideoStream | MotionStream]) -> None:
        super().__init__()
        self.streams = nn.ModuleDict(streams).requires_grad_(False)
        self.sizes = [stream.size for stream in streams.values()]
        self.eval()

    def train(self, mode: bool = True) -> "Backbone":
        return super().train(False)

    def forward(self, inputs: Tensor) -> Tensor:
        """`inputs` are clips, or the features that were computed from them earlier."""
        if inputs.dim() == 2:
            return inputs
        return torch.cat([stream(inputs).to(inputs.dtype) for stream in self.streams.values()], 1)


class Standardize(nn.Module):
    """By the mean and variance of all the training clips so far. Unlike batch norm, it needs no large batch."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.sizes = sizes
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(sum(sizes)))
        self.register_buffer("variance", torch.ones(sum(sizes)))

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            self._observe(features.detach())
        # A feature that hardly varies is not blown up to the size of the others.
        scales = [
            STREAM_NORM * (len(variance) * (variance + 0.01 * variance.mean()) + 1e-12).rsqrt()
            for variance in self.variance.split(self.sizes)
        ]
        standardised = (features - self.mean) * torch.cat(scales)
        return standardised if self.training else standardised * SHARPENING

    def _observe(self, features: Tensor) -> None:
        self.count += len(features)
        share, step = len(features) / self.count.to(features.dtype), features.mean(0) - self.mean
        self.variance.lerp_(features.var(0, correction=0) + (1 - share) * step.square(), share)
        self.mean.add_(share * step)


def _network(backbone: Backbone, n_classes: int) -> nn.Sequential:
    classifier = Linear(sum(backbone.sizes), n_classes)
    for parameter in classifier.parameters():
        nn.init.zeros_(parameter)
    return sequence({"backbone": backbone, "standardize": Standardize(backbone.sizes), "classifier": classifier})


def backbone_of(model: Model) -> Backbone:
    backbone = model.network.get_submodule("backbone")
    assert isinstance(backbone, Backbone)
    return backbone


def fingerprint(model: Model) -> str:
    """Probes with the same fingerprint have the same backbone."""
    digest = hashlib.sha256(json.dumps(model.architecture, sort_keys=True).encode())
    for tensor in weights_of(backbone_of(model)).values():
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def new_probe(premodel: Model, options: ModelOptions) -> Model:
    """An untrained classifier on `premodel`. One that is a probe already lends its backbone."""
    if premodel.kind == KIND:
        architecture, backbone = premodel.architecture, backbone_of(premodel)
    elif premodel.kind == CUSTOM:
        raise InputError("--linear_probe cannot hold a network of your own; freeze it with --freeze_params 1")
    else:
        architecture, backbone = _new_backbone(premodel, options)
    network = _network(backbone, options.n_classes).to(next(premodel.network.parameters()).dtype).eval()
    return Model(network, architecture, options.n_classes, options=premodel.options, path=premodel.path)


def _new_backbone(premodel: Model, options: ModelOptions) -> tuple[dict[str, Any], Backbone]:
    if premodel.clip_shape[0] < 2 and (options.close_up or options.motion_stream):
        raise InputError("--close_up and --motion_stream need a --sample_duration of 2 or more")
    video = {"kind": TORCH7, "layers": outline(premodel.network)} if premodel.kind == TORCH7 else premodel.architecture
    architecture = {"kind": KIND, "video": video, "close_up": options.close_up, "motion": None}
    streams: dict[str, VideoStream | MotionStream] = {"video": VideoStream(premodel.network, options.close_up)}
    if options.motion_stream:
        source = read_2d(options.motion_stream, "motion_stream")
        weights = {name: t.unsqueeze(2) if t.dim() == 4 else t for name, t in source.weights.items()}
        with naming(source.name):
            resnet: Any = replace(architecture_of(weights), mean=source.mean.tolist(), std=source.std.tolist())
            streams["motion"] = MotionStream(filled(resnet, weights), resnet.outputs)
        architecture["motion"] = successors.describe(resnet)
    return architecture, Backbone(streams)


def build(description: dict[str, Any], n_classes: int, builders: Mapping[str, Builder]) -> nn.Sequential:
    """`builders` has one for the video model's kind."""
    video, motion = description["video"], description["motion"]
    streams: dict[str, VideoStream | MotionStream] = {
        "video": VideoStream(builders[video["kind"]](video, 1), description["close_up"])
    }
    if motion:
        streams["motion"] = MotionStream(successors.build(motion, 1), motion["outputs"])
    return _network(Backbone(streams), n_classes)
