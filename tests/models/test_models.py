import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from helpers import REFERENCE, TINY, TINY_CLIPS, read_json, t7port, weights_of
from replay import unpack_model
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

from t7port import load_model, load_t7, save_t7
from t7port.errors import InputError
from t7port.models.architectures.inflate import inflate, read_2d
from t7port.models.architectures.lua import c3d, resnet
from t7port.models.formats.t7 import write_t7
from t7port.models.layers import Conv, LogSoftmax, leaves, output_shape
from t7port.models.surgery import Features, torch7_model
from t7port.torch7.values import Record
from t7port.video.crops import MEAN

EXPECTED = read_json(REFERENCE / "models/expected.json")


def recorded_input(name):
    shape = EXPECTED[name]["input_shape"]
    return torch.from_numpy(100 * np.sin(0.37 * (np.arange(np.prod(shape)) % 1009))).float().view(shape)


def assert_recorded(model, name):
    with torch.no_grad():
        np.testing.assert_allclose(model(recorded_input(name)), EXPECTED[name]["output"], atol=1e-4, rtol=0)


def modules_of(record):
    return [record, *(m for child in record.fields.get("modules", ()) for m in modules_of(child))]


@pytest.mark.parametrize("name", EXPECTED)
def test_recorded_models(name, tmp_path):
    path = REFERENCE / "models" / name
    model = load_model(path if path.exists() else unpack_model(REFERENCE, name, tmp_path / name))
    (tmp_path / name).unlink(missing_ok=True)
    assert not model.training
    assert_recorded(model, name)


def test_data_parallel_table_old_batch_norm_and_cudnn_fields(tmp_path):
    network = load_t7(TINY)
    for module in modules_of(network):
        if "running_var" in module.fields:
            module.fields["running_std"] = (module.fields.pop("running_var") + module["eps"]) ** -0.5
        module.fields["iDesc"] = Record("cudnn.Descriptor", {})
    save_t7(tmp_path / "old.t7", Record("nn.DataParallelTable", {"modules": [network, network]}))
    assert_recorded(load_model(tmp_path / "old.t7"), TINY.name)


def test_an_unsupported_layer_is_named(tmp_path):
    network = load_t7(TINY)
    network["modules"][2].class_name = "cudnn.Tanh"
    save_t7(tmp_path / "odd.t7", network)
    with pytest.raises(InputError, match="odd.t7: unsupported layer cudnn.Tanh"):
        load_model(tmp_path / "odd.t7")


def test_a_network_that_multiplies_by_sharing_is_refused(tmp_path):
    network = Record("nn.Identity", {})
    for _ in range(40):
        network = Record("nn.Sequential", {"modules": [network, network]})
    save_t7(tmp_path / "bomb.t7", network)
    with pytest.raises(InputError, match="beyond reason"):
        load_model(tmp_path / "bomb.t7")


def test_a_written_t7_has_every_field_of_a_real_one(tmp_path):
    write_t7(tmp_path / "ours.t7", torch7_model(load_model(TINY, torch.float64)))
    for ours, real in zip(modules_of(load_t7(tmp_path / "ours.t7")), modules_of(load_t7(TINY)), strict=True):
        assert (ours.class_name, ours.version) == (real.class_name, real.version)
        for name, value in real.fields.items():
            if name in ("itime", "iheight", "iwidth", "outputSize", "modules"):  # left by a forward pass
                continue
            assert type(ours[name]) is type(value), (real.class_name, name)
            if name.startswith("grad") and isinstance(value, np.ndarray):
                assert ours[name].shape == value.shape
            else:
                assert np.array_equal(ours[name], value), (real.class_name, name)


@pytest.mark.parametrize("depth, convolutions", [(10, 9), (18, 17), (34, 33), (50, 49), (101, 100), (152, 151)])
def test_every_resnet(depth, convolutions):
    blocks = (convolutions - 1) // (3 if depth >= 50 else 2)
    for shortcut, more in {"A": 0, "B": 3 + (depth >= 50), "C": blocks}.items():
        network = resnet(depth, shortcut, 2, (33, 70, 150))
        assert sum(isinstance(layer, Conv) for layer in leaves(network)) == convolutions + more
        assert network[-4].kernel_size == (3, 3, 5) and output_shape(network, (3, 33, 70, 150)) == (2,)


@pytest.mark.parametrize("shape, width", [((16, 112, 112), 8192), ((1, 20, 40), 1024), ((17, 112, 112), 16384)])
def test_c3d_takes_any_size(shape, width):
    assert c3d(False, False, 0.5, 2, shape)[1][2].in_features == width
    assert output_shape(c3d(True, True, 0.5, 2, shape), (3, *shape)) == (2,)


def test_log_softmax_reaches_exactly_zero():
    assert LogSoftmax()(torch.tensor([[100.0, 66.0]], dtype=torch.float64))[0, 0] == 0


@pytest.mark.parametrize("suffix", [".t7", ".pt", ".safetensors", ".pt2", ".onnx"])
def test_convert_from_a_gpu_t7(suffix, tmp_path):
    source, target = REFERENCE / "models/tiny_cuda.t7", tmp_path / f"model{suffix}"
    assert t7port("convert", source, target, **TINY_CLIPS) == 0
    assert list(tmp_path.iterdir()) == [target]
    if suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(target)
        assert_recorded(
            lambda x: np.concatenate([session.run(None, {"clips": c[None].numpy()})[0] for c in x]), source.name
        )
    elif suffix == ".safetensors":
        assert load_file(target).keys() == load_model(source).state_dict().keys()
        assert_recorded(load_model(target), source.name)
    else:
        assert_recorded(torch.export.load(target).module() if suffix == ".pt2" else load_model(target), source.name)
    (plain := tmp_path / "plain").touch()
    assert target.stat().st_mode == plain.stat().st_mode
    assert b"torch.Cuda" not in target.read_bytes()
    assert t7port("convert", source, target, **TINY_CLIPS) == 1


def test_convert_without_a_clip_size_leaves_the_network_as_it_is(tmp_path):
    assert t7port("convert", REFERENCE / "models/tiny_cuda.t7", tmp_path / "cpu.t7") == 0
    assert_recorded(load_model(tmp_path / "cpu.t7"), "tiny_cuda.t7")


def test_a_checkpoint_converts_to_the_same_weights(finished, tmp_path):
    assert t7port("convert", finished / "checkpoints/epoch_0003.pt", tmp_path / "m.t7", precision="fp64") == 0
    assert weights_of(tmp_path / "m.t7").equal(weights_of(finished / "model_3.t7").double())


def test_a_checkpoint_never_runs_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"format": "t7port checkpoint", "version": 1, "network": Trap()}, tmp_path / "zip.pt")
    (tmp_path / "plain.pt").write_bytes(pickle.dumps(Trap()))
    assert zipfile.is_zipfile(tmp_path / "zip.pt")
    for name in ("zip.pt", "plain.pt"):
        with pytest.raises(InputError, match=name):
            load_model(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("config", [{}, {"pretrained_cfg": {"mean": [0.5, 0.5, 0.5], "std": [0.5, 0.4, 0.3]}}])
def test_an_inflated_resnet_is_the_2d_one_on_a_still_clip(tmp_path, videos, config):
    stated = config.get("pretrained_cfg", {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]})
    its_mean, its_std = (torch.tensor(stated[name], dtype=torch.float64) * 255 for name in ("mean", "std"))
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    weights = {}

    def layer(x, conv, norm, width, size, stride):
        weights[f"{conv}.weight"] = kernel = nn.Conv2d(x.shape[1], width, size).weight.detach()
        names = ("running_mean", "running_var", "weight", "bias")
        weights.update({f"{norm}.{name}": torch.rand(width) + 0.1 for name in names})
        x = functional.conv2d(x, kernel, None, stride, size // 2)
        return functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names))

    # A border of the port's mean colour, because the two networks pad with different means.
    image = torch.rand(1, 3, 64, 64) * 255
    mean, ours = (m.float().view(3, 1, 1) for m in (its_mean, torch.from_numpy(MEAN)))
    padded = (functional.pad(image - ours, (4,) * 4) + ours - mean) / its_std.float().view(3, 1, 1)
    x = functional.max_pool2d(layer(padded, "conv1", "bn1", 64, 7, 2)[..., 2:-2, 2:-2].relu(), 3, 2, 1)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        at, stride = f"layer{stage}.0.", 1 + (stage > 1)
        body = layer(layer(x, at + "conv1", at + "bn1", width, 3, stride).relu(), at + "conv2", at + "bn2", width, 3, 1)
        x = (body + (layer(x, at + "downsample.0", at + "downsample.1", width, 1, 2) if stage > 1 else x)).relu()
    save_file(weights, tmp_path / "2d.safetensors")

    network = resnet(10, "B", 2, (6, 64, 64))
    source = read_2d(str(tmp_path / "2d.safetensors"))
    inflate(network, source, torch.from_numpy(MEAN))
    features = Features(torch7_model(network.eval()))((image - ours)[:, :, None].expand(-1, -1, 6, -1, -1))
    torch.testing.assert_close(features, x.mean((2, 3)), atol=1e-4, rtol=1e-4)

    # With motion, the stem gives the 2D convolution of the difference between frames.
    inflate(network, source, torch.from_numpy(MEAN), motion=True)
    clip, gain = torch.rand(1, 3, 3, 16, 16), its_std.mean() / its_std
    change = (clip[:, :, 1] - clip[:, :, 0]) * gain.float().view(3, 1, 1)
    torch.testing.assert_close(
        network[0](clip)[:, :, 0], functional.conv2d(change, weights["conv1.weight"], None, 2, 3)
    )

    flags = {"recipe": "finetune", "pretrained_2d": tmp_path / "2d.safetensors", "sample_size": 32, "n_epochs": 1}
    assert t7port("train", video_path=videos, result_path=tmp_path / "out", **flags) == 0
    stored = read_json(tmp_path / "out/opts.json")
    assert (stored["resnet_depth"], stored["shortcut_type"], stored["optimizer"]) == (10, "B", "adamw")

    for foreign in ("layer1.0.se.fc1.weight", "layer1.0.conv1.bias"):
        with pytest.raises(InputError, match=f"not a plain ResNet; it has {foreign}"):
            inflate(network, source._replace(weights={**weights, foreign: torch.ones(1)}), torch.from_numpy(MEAN))
