"""The network that a new run begins with: a premodel, an inflated one, or one drawn as the Lua draws it."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from t7port.config.options import Options
from t7port.config.settings import inherit
from t7port.console import say
from t7port.errors import InputError
from t7port.models import surgery
from t7port.models.c3d import c3d
from t7port.models.formats.storage import dtype_of, read_saved
from t7port.models.inflate import depth_of, inflate, read_2d
from t7port.models.initial import draw_weights, redraw_as_he
from t7port.models.resnet import resnet
from t7port.torch7.random import Torch7RNG
from t7port.video.crops import MEAN


def first_network(options: Options, main: Torch7RNG) -> tuple[Options, nn.Sequential]:
    """Also the options, with what the network settles."""
    if options.pretrained_2d:
        return _inflated(options, main)
    if not options.premodel_path:
        return options, _drawn(options, main)
    say("load pretrained model")
    saved = read_saved(options.premodel_path)
    options = inherit(options, saved.options)
    network = saved.ready_for(options, options.premodel_path, options.bgr_premodel)
    surgery.replace_classifier(network, options.n_classes, main)
    return options, network


def _drawn(options: Options, main: Torch7RNG) -> nn.Sequential:
    shape = options.clip_shape
    if options.model == "c3d":
        network = c3d(options.batch_norm, options.global_pooling, options.dropout_ratio, options.n_classes, shape)
    else:
        network = resnet(options.resnet_depth, options.shortcut_type, options.n_classes, shape)
    draw_weights(network.to(dtype_of(options)), main)
    if options.model == "resnet":
        nn.init.zeros_(surgery.classifier_of(network).bias)
        if options.weight_init:
            redraw_as_he(network, main)
    return network


def _inflated(options: Options, main: Torch7RNG) -> tuple[Options, nn.Sequential]:
    weights = read_2d(options.pretrained_2d)
    shape: dict[str, Any] = {"model": "resnet", "shortcut_type": "B"}
    shape["resnet_depth"] = depth_of(weights, options.pretrained_2d)
    for name, value in shape.items():
        if name in options.given and getattr(options, name) != value:
            raise InputError(f"{options.pretrained_2d}: needs --{name} {value}, not {getattr(options, name)}")
    options = replace(options, **shape)
    network = resnet(options.resnet_depth, "B", options.n_classes, options.clip_shape).to(dtype_of(options))
    inflate(network, weights, options.pretrained_2d, torch.from_numpy(MEAN), options.inflation == "motion")
    surgery.replace_classifier(network, options.n_classes, main)
    return options, network
