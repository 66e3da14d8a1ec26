"""Every rewrite against the plain form, in float64 so that only a mistake could show."""

import pytest
import torch
from helpers import TINY
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from t7port import load_model
from t7port.models.fast import lanes, stacked, temporal
from t7port.models.fast import rewrites as speed
from t7port.models.formats.tree import copy_of
from t7port.models.initial import draw_weights
from t7port.models.layers import BatchNorm, Conv
from t7port.models.resnet import resnet
from t7port.torch7.random import Torch7RNG


def assert_trains_alike(plain, x, tolerance=1e-9):
    fast = copy_of(plain).train()
    fast.to(memory_format=torch.channels_last_3d)
    speed.rewrite(fast)
    results, inputs = [], [] if x.is_cuda else [x.requires_grad_()]  # a GPU's stem gives none for its input
    for network in (plain.train(), fast):
        output = network(x)
        weights = torch.arange(output.numel(), dtype=x.dtype, device=x.device).sin().view(output.shape)
        results.append(
            [output, *torch.autograd.grad(output, [*inputs, *network.parameters()], weights), *network.buffers()]
        )
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def drawn(*layers):
    torch.manual_seed(0)
    network = nn.Sequential(*layers).double()
    draw_weights(network, Torch7RNG())
    return network


@given(st.integers(1, 20), st.sampled_from([1, 2, 3, 5, 7]), st.integers(1, 2), st.integers(0, 3), st.booleans())
def test_convolution(frames, size, stride, padding, bias):
    conv = Conv(2, 3, (size, 3, 2), (stride, 2, 1), (min(padding, size // 2), 1, 0), bias=bias)
    assert_trains_alike(drawn(conv), torch.randn(3, 2, max(frames, size - 2 * conv.padding[0]), 5, 4).double())


@given(st.integers(1, 4), st.integers(2, 7), st.integers(1, 2), st.integers(0, 3), st.integers(0, 9))
def test_frames_stacked_as_channels(channels, size, stride, padding, more_frames):
    conv = drawn(Conv(channels, 3, (size, 3, 2), (stride, 2, 1), (padding, 1, 0)))[0]
    x = torch.randn(2, channels, size + more_frames, 5, 4).double()
    outputs = conv(x), stacked.convolve(x, conv.weight, conv.bias, conv.stride, conv.padding)
    results = [(out, *torch.autograd.grad(out.sin().sum(), list(conv.parameters()))) for out in outputs]
    torch.testing.assert_close(*results, atol=1e-9, rtol=1e-9)


def test_convolution_in_chunks(monkeypatch):
    monkeypatch.setattr(temporal, "CHUNK_BYTES", 1)
    assert_trains_alike(drawn(Conv(2, 3, 3, 1, 1)), torch.randn(5, 2, 8, 24, 24).double())


@pytest.mark.parametrize("signs", [(1, 1, 1), (1, -1, -1)])
@pytest.mark.parametrize("pool", [nn.MaxPool3d(3, 2, 1), nn.MaxPool3d(2, ceil_mode=True)])
def test_pooling_first(signs, pool):
    network = drawn(Conv(3, 3, 3, 1, 1), BatchNorm(3), nn.ReLU(True), pool, Conv(3, 2, 1), nn.ReLU(True), pool)
    network[1].weight.data *= torch.tensor(signs)
    assert_trains_alike(network, torch.randn(2, 3, 5, 7, 6).double())


def test_a_whole_resnet():
    assert_trains_alike(drawn(resnet(10, "A", 3, (16, 24, 24))), torch.randn(4, 3, 16, 24, 24).double(), 1e-8)


def test_inference(monkeypatch):
    monkeypatch.setattr(lanes, "PIECE_VALUES", 2 * 3 * 8 * 20 * 24)
    torch.manual_seed(0)
    plain, x = load_model(TINY), torch.randn(5, 3, 8, 20, 24) * 60
    expected, fast = plain(x), speed.for_inference(plain)
    assert sum(isinstance(layer, BatchNorm) for layer in fast.modules()) == 1  # the one after a linear layer
    torch.testing.assert_close(fast(x), expected, atol=1e-4, rtol=1e-4)
    assert plain(x).equal(expected)
