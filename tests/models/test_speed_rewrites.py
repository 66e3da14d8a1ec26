"""Every rewrite against the plain form, in float64 so that only a mistake could show."""

import copy
import importlib
import shutil
from unittest import mock

import own_networks
import pytest
import torch
from helpers import TINY
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from t7port import load_model, read_run, train
from t7port.models.architectures.lua import resnet
from t7port.models.fast import convolution, lanes, layers, matmul, rewrites, spatial, stacked, trial
from t7port.models.initialisation import draw_weights
from t7port.models.layers import BatchNorm, Conv
from t7port.models.model import CUSTOM, Model
from t7port.models.surgery import torch7_model
from t7port.runtime.hardware import native_half_types
from t7port.torch7.random import Torch7RNG


@pytest.fixture(scope="module", autouse=True)
def every_fast_way_is_taken():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layers, "LEAST_INPUTS", 0)
        patch.setattr(matmul, "mkl_is_slow_here", lambda: True)  # so that every CPU tests the compiled loop
        yield


def assert_trains_alike(plain, x, tolerance=1e-9):
    fast = copy.deepcopy(plain).train()
    fast.to(memory_format=torch.channels_last_3d)
    rewrites.rewrite(fast)
    results, inputs = [], [] if x.is_cuda else [x.requires_grad_()]  # a GPU's stem gives none for its input
    for network in (plain.train(), fast):
        output = network(x)
        weights = torch.arange(output.numel(), dtype=x.dtype, device=x.device).sin().view(output.shape)
        results.append(
            [output, *torch.autograd.grad(output, [*inputs, *network.parameters()], weights), *network.buffers()]
        )
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def drawn(*modules):
    torch.manual_seed(0)
    network = nn.Sequential(*modules).double()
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


def test_convolution_in_chunks(monkeypatch, threads):
    monkeypatch.setattr(convolution, "CHUNK_BYTES", 1)
    assert_trains_alike(drawn(Conv(2, 3, 3, 1, 1)), torch.randn(5, 2, 8, 24, 24).double())


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 16, 1 << 30])
@pytest.mark.parametrize("size, stride, frames", [(7, 1, 8), (3, 1, 8), (3, 1, 1), (3, 2, 2)])
def test_convolution_along_time_alone(size, stride, frames, chunk_bytes, monkeypatch, threads):
    monkeypatch.setattr(convolution, "CHUNK_BYTES", chunk_bytes)
    conv = Conv(2, 3, (size, 1, 1), (stride, 1, 1), (size // 2, 0, 0))
    assert_trains_alike(drawn(conv), torch.randn(3, 2, frames, 33, 32).double())


@settings(max_examples=60)
@given(st.integers(1, 60), st.sampled_from([1, 7, 64, 513, 1100]), st.integers(31, 170), st.booleans())
def test_compiled_multiplication(height, terms, width, transposed):
    """Small whole numbers, so that every order of adding gives the same."""
    a = torch.randint(-9, 10, (2, terms, height)).float().mT
    a, b = a if transposed else a.contiguous(), torch.randint(-9, 10, (terms, 2, width)).float().transpose(0, 1)
    around = torch.full((2, height + 2, width + 2), 0.5)
    expected = around.clone()
    expected[:, 1:-1, 1:-1] = a @ b
    matmul.matmul(a, b, around[:, 1:-1, 1:-1])
    assert around.equal(expected) and trial.works(matmul._compiled_multiplication)


@settings(max_examples=150)
@given(
    st.sampled_from([(4, 6, 1), (4, 6, 2), (1, 5, 1), (5, 1, 1), (16, 16, 16), (3, 6, 3), (40, 33, 1)]),
    st.tuples(*[st.sampled_from([1, 3])] * 3),
    st.integers(1, 2),
    st.booleans(),
    st.tuples(*[st.sampled_from([1, 2, 9])] * 4),
)
def test_packed_kernels(channels, size, stride, bias, shape):
    """They are packed for one input, and then get one of another shape and order, and then another precision."""
    (inputs, outputs, groups), padding = channels, [side // 2 for side in size]
    plain = drawn(Conv(inputs, outputs, size, stride, padding, groups=groups, bias=bias)).float()
    fast = rewrites.for_inference(torch7_model(plain), plain, torch.device("cpu"))
    for x in (torch.randn(shape[0], inputs, *shape[1:]), torch.randn(*shape[::-1], inputs).permute(0, 4, 1, 2, 3)):
        torch.testing.assert_close(fast(x), plain(x), atol=1e-5, rtol=1e-5)
    assert trial.works(layers._packing, torch.float32)
    if torch.bfloat16 in native_half_types(x.device):
        with torch.autocast("cpu"):
            halves = fast(x)
        torch.testing.assert_close(halves.float(), plain(x), atol=0.05, rtol=0.05)
        assert halves.dtype == torch.bfloat16 and trial.works(layers._packing, torch.bfloat16)


@settings(max_examples=30)
@given(
    st.tuples(*[st.integers(1, 11)] * 3), st.tuples(*[st.integers(32, 50)] * 2), st.sampled_from([1, 3]), st.booleans()
)
def test_tiles(volume, channels, depth, bias):
    """They exist only in float32, so they are held to torch's float64 relative to the largest value."""
    plain = drawn(Conv(*channels, (depth, 3, 3), 1, (depth // 2, 1, 1), bias=bias))
    x, results = torch.randn(3, channels[0], *volume).double(), []
    fast = copy.deepcopy(plain).float()
    rewrites.rewrite(fast)
    fast[0].least_tiles = 1
    with mock.patch.object(layers, "lanes_are_narrow", lambda: True):
        assert fast[0].method_for(x.shape, torch.float32).tiled
        for network, inputs in ((plain, x.requires_grad_()), (fast, x.detach().float().requires_grad_())):
            output = network(inputs)
            results.append([output, *torch.autograd.grad(output.sin().sum(), [inputs, *network.parameters()])])
    for expected, found in zip(*results):
        assert (found - expected).abs().max() <= 3e-5 * expected.abs().max()


def test_without_the_compiled_loops_there_are_no_tiles(monkeypatch, request):
    monkeypatch.setattr(spatial, "_kernels", lambda: importlib.import_module("numba.gone"))
    trial.works.cache_clear()
    request.addfinalizer(trial.works.cache_clear)
    assert not layers.FastConv(32, 32, 3, 1, 1).method_for((8, 32, 8, 16, 16), torch.float32).tiled


@given(st.tuples(*[st.integers(1, 2)] * 3), st.booleans())
def test_pointwise_convolution(stride, bias):
    assert_trains_alike(drawn(Conv(2, 3, 1, stride, bias=bias), nn.ReLU(True)), torch.randn(3, 2, 3, 4, 5).double())


@pytest.mark.parametrize("signs", [(1, 1, 1), (1, -1, -1)])
@pytest.mark.parametrize("pool", [nn.MaxPool3d(3, 2, 1), nn.MaxPool3d(2, ceil_mode=True)])
def test_pooling_first(signs, pool):
    network = drawn(Conv(3, 3, 3, 1, 1), BatchNorm(3), nn.ReLU(True), pool, Conv(3, 2, 1), nn.ReLU(True), pool)
    network[1].weight.data *= torch.tensor(signs)
    assert_trains_alike(network, torch.randn(2, 3, 5, 7, 6).double())


def test_a_whole_resnet(threads):
    assert_trains_alike(drawn(resnet(10, "A", 3, (16, 24, 24))), torch.randn(4, 3, 16, 24, 24).double(), 1e-8)


def test_inference(monkeypatch, threads):
    monkeypatch.setattr(lanes, "PIECE_VALUES", 2 * 3 * 8 * 20 * 24)
    torch.manual_seed(0)
    plain, x = load_model(TINY), torch.randn(5, 3, 8, 20, 24) * 60
    expected, fast = plain(x), rewrites.for_inference(torch7_model(plain), plain, torch.device("cpu"))
    assert sum(isinstance(layer, BatchNorm) for layer in fast.modules()) == 1  # the one after a linear layer
    torch.testing.assert_close(fast(x), expected, atol=1e-4, rtol=1e-4)
    assert plain(x).equal(expected)


def as_own_model(network):
    return Model(network, {"kind": CUSTOM}, 4, options={"sample_size": "20x24", "sample_duration": 8})


@pytest.mark.parametrize(
    "settings, rewritten",
    [
        ({"padding": 1}, True),
        ({"padding": 1, "groups": 3}, True),
        ({"padding": 2, "dilation": 2}, False),
        ({"padding": 1, "padding_mode": "circular"}, False),
        ({"padding": "same"}, False),
    ],
    ids=str,
)
def test_torch_s_own_layers_are_rewritten_only_where_fully_supported(settings, rewritten):
    torch.manual_seed(0)
    for pool in (nn.MaxPool3d(2), nn.MaxPool3d(2, dilation=2)):
        plain = nn.Sequential(nn.Conv3d(3, 3, 3, **settings), nn.BatchNorm3d(3), nn.ReLU(), pool).double()
        assert_trains_alike(plain, torch.randn(2, 3, 8, 5, 6).double())
    rewrites.rewrite(plain)
    assert isinstance(plain[0], layers.FastConv) == rewritten


def test_a_forward_that_needs_contiguous_tensors_still_gets_fast_convolutions(threads):
    model, device = as_own_model(own_networks.Grouped(4).eval()), torch.device("cpu")
    clips = model.example_clips(5)
    for fast in (rewrites.for_training(model).eval(), rewrites.for_inference(model, model.network, device)):
        assert any(isinstance(layer, layers.FastConv) for layer in fast.modules())
        torch.testing.assert_close(fast(clips), model.network(clips), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "owner, name",
    [
        (torch.ops.mkldnn, "_convolution_pointwise"),
        (torch, "batch_norm_update_stats"),
        (torch.ops.aten, "convolution_backward"),
        (matmul, "_by_the_loop"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_where_a_private_operator_fails_the_plain_way_is_taken(owner, name, monkeypatch, request):
    def gone(*arguments):
        raise AttributeError(name)

    monkeypatch.setattr(owner, name, gone)
    trial.works.cache_clear()
    request.addfinalizer(trial.works.cache_clear)
    plain, x = load_model(TINY), torch.randn(4, 3, 8, 20, 24) * 60
    fast = rewrites.for_inference(torch7_model(plain), plain, torch.device("cpu"))
    torch.testing.assert_close(fast(x), plain(x), atol=1e-4, rtol=1e-4)
    assert_trains_alike(plain[:5].double(), x.double())


def test_the_default_c3d_trains_in_float32_as_in_float64(videos, tmp_path):
    flags = {"sample_size": 16, "sample_duration": 4, "batch_size": 4, "max_steps_per_epoch": 2, "n_threads": 0}
    losses = []
    for precision in ("fp32", "fp64"):
        run = read_run(
            train(video_path=videos, result_path=tmp_path / precision, n_epochs=1, precision=precision, **flags)
        )
        losses.append([*run.train_batch["loss"], *run.val["loss"]])
        shutil.rmtree(run.path)  # over a gigabyte
    assert losses[0] == pytest.approx(losses[1], rel=2e-4) and len(losses[0]) == 3
