"""The networks, files and flags of 3D-ResNets-PyTorch."""

import json
from collections import Counter

import pytest
import torch
from helpers import read_json, t7port, weights_of
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from t7port import T7portError, load_model, read_run, train
from t7port.config.aliases import ALIASES
from t7port.config.options import FLAGS
from t7port.config.settings import make_options
from t7port.models.architectures import successors
from t7port.models.architectures.densenet import DenseNet
from t7port.models.architectures.from_tensors import architecture_of
from t7port.models.architectures.resnet_family import ResNetFamily
from t7port.models.formats.reading import read_model

LUA_MEAN = torch.tensor([114.7748, 107.7354, 99.4750]).view(3, 1, 1, 1)
PIXELS = torch.randint(256, (2, 3, 16, 32, 32), generator=torch.Generator().manual_seed(0)).float()
BASIC = {"blocks": [1, 2, 1, 1], "widths": [4, 8, 12, 16], "outputs": [4, 8, 12, 16], "bottleneck": False}
BOTTLENECK = BASIC | {"outputs": [8, 16, 24, 32], "bottleneck": True}
TINY = {
    "resnet": ResNetFamily(**BASIC, stem_width=4, shortcut="A"),
    "resnet2p1d": ResNetFamily(**BASIC, stem_width=4, factorised=True),
    "preresnet": ResNetFamily(**BOTTLENECK, stem_width=4, preactivation=True),
    "wideresnet": ResNetFamily(**BOTTLENECK, stem_width=6, conv1_t_size=3),
    "resnext": ResNetFamily(**BOTTLENECK, stem_width=4, groups=2),
    "densenet": DenseNet([2, 1, 2, 1], growth=4, width=8, stem_width=6),
}
QUICK = {"sample_size": 32, "sample_duration": 4, "batch_size": 8, "n_epochs": 1, "n_threads": 0, "no_val": True}


def drawn_weights(architecture, n_classes=4):
    """Named as that program names them."""
    generator, weights = torch.Generator().manual_seed(1), {}
    for name, tensor in architecture.build(n_classes).state_dict().items():
        if tensor.dim() > 1:
            tensor = torch.randn(tensor.shape, generator=generator) / tensor[0].numel() ** 0.5
        elif tensor.dim() == 1:
            tensor = torch.rand(tensor.shape, generator=generator) + (0.5 if name.endswith(("var", "weight")) else -0.5)
        weights[name.replace(".body.", ".")] = tensor
    return weights


def expected_scores(family, w, x, t_stride=1, max_pool=True):
    """The papers' forward passes, straight from the tensors."""

    def conv(x, name, stride=1):
        weight = w[f"{name}.weight"]
        padding = [size // 2 for size in weight.shape[2:]]
        return functional.conv3d(x, weight, None, stride, padding, groups=x.shape[1] // weight.shape[1])

    def norm(x, name):
        return functional.batch_norm(x, *(w[f"{name}.{k}"] for k in ("running_mean", "running_var", "weight", "bias")))

    def conv_norm(x, block, n, t, s):
        if f"{block}conv{n}_s.weight" not in w:
            return norm(conv(x, f"{block}conv{n}", (t, s, s)), f"{block}bn{n}")
        x = norm(conv(x, f"{block}conv{n}_s", (1, s, s)), f"{block}bn{n}_s").relu()
        return norm(conv(x, f"{block}conv{n}_t", (t, 1, 1)), f"{block}bn{n}_t")

    dense = family == "densenet"
    x = (norm(conv(x, "conv1", (t_stride, 2, 2)), "norm1") if dense else conv_norm(x, "", 1, t_stride, 2)).relu()
    x = functional.max_pool3d(x, 3, 2, 1) if max_pool else x
    for stage, count in enumerate(TINY[family].blocks, 1):
        for i in range(count):
            if dense:
                block = f"denseblock{stage}.denselayer{i + 1}."
                y = conv(norm(x, block + "norm1").relu(), block + "conv1")
                x = torch.cat([x, conv(norm(y, block + "norm2").relu(), block + "conv2")], 1)
                continue
            block, y, stride = f"layer{stage}.{i}.", x, 2 if stage > 1 and i == 0 else 1
            for n, step in enumerate([1, stride, 1] if TINY[family].bottleneck else [stride, 1], 1):
                if family == "preresnet":
                    y = conv(norm(y, f"{block}bn{n}").relu(), f"{block}conv{n}", step)
                else:
                    y = conv_norm(y.relu(), block, n, step, step)
            if f"{block}downsample.0.weight" in w:
                x = norm(conv(x, f"{block}downsample.0", stride), f"{block}downsample.1")
            elif stride > 1:
                x = functional.avg_pool3d(x, 1, stride)
                x = torch.cat([x, torch.zeros_like(y[:, x.shape[1] :])], 1)
            x = x + y if family == "preresnet" else (x + y).relu()
        if dense and stage < 4:
            x = functional.avg_pool3d(conv(norm(x, f"transition{stage}.norm").relu(), f"transition{stage}.conv"), 2)
    x, head = (norm(x, "norm5").relu(), "classifier") if dense else (x, "fc")
    return functional.linear(x.mean((2, 3, 4)), w[f"{head}.weight"], w[f"{head}.bias"]).log_softmax(1)


def standardised(pixels, mean=(0.4345, 0.4051, 0.3775), std=(0.2768, 0.2713, 0.2737)):
    return (pixels / 255 - torch.tensor(mean).view(3, 1, 1, 1)) / torch.tensor(std).view(3, 1, 1, 1)


def save_master(path, family="resnet", **record):
    weights = drawn_weights(TINY[family])
    torch.save({"epoch": 2, "state_dict": weights, "scheduler": {"milestones": Counter([50])}}, path)
    if record:
        path.with_name("opts.json").write_text(json.dumps(record))
    return weights


def assert_scores(path, expected):
    with torch.no_grad():
        torch.testing.assert_close(load_model(path)(PIXELS - LUA_MEAN), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("family", TINY)
def test_each_family_loads_from_both_branches_and_fine_tunes(family, videos, tmp_path, capsys):
    weights = save_master(tmp_path / "new.pth", family)
    assert_scores(tmp_path / "new.pth", expected_scores(family, weights, standardised(PIXELS)))
    assert f"{family}-" in capsys.readouterr().err

    weights[next(name for name in weights if name.endswith("running_var"))] *= 5000
    old = {name: tensor for name, tensor in weights.items() if "num_batches" not in name}
    if family == "densenet":
        for new, was in {".norm1": ".norm.1", ".conv2": ".conv.2", "/conv1": "/conv0", "/norm1": "/norm0"}.items():
            old = {f"/{name}".replace(new, was)[1:]: tensor for name, tensor in old.items()}
        old = {name if "classifier" in name else f"features.{name}": tensor for name, tensor in old.items()}
    old = {f"module.{name}": tensor for name, tensor in old.items()}
    torch.save(old, tmp_path / "old.tar", _use_new_zipfile_serialization=False)
    assert_scores(tmp_path / "old.tar", expected_scores(family, weights, PIXELS - LUA_MEAN))

    run = train(video_path=videos, result_path=tmp_path / "run", premodel_path=tmp_path / "old.tar", **QUICK)
    assert read_run(run).options["model"] == family
    before, after = (next(load_model(path).parameters()) for path in (tmp_path / "old.tar", run / "model_1.pt"))
    assert 0 < (before - after).abs().max() < 0.1


@settings(max_examples=25)
@given(st.booleans(), st.sampled_from(["", "factorised", "preactivation"]), st.sampled_from("AB"), st.data())
def test_an_architecture_is_read_off_its_tensors(bottleneck, variant, shortcut, data):
    width, blocks = data.draw(st.integers(1, 3)), data.draw(st.lists(st.integers(1, 3), min_size=4, max_size=4))
    widths = [2 * width * 2**stage for stage in range(4)]
    outputs = [w * (4 if bottleneck else 1) for w in widths]
    groups = data.draw(st.sampled_from([1, 2])) if bottleneck and not variant else 1
    choices = {"shortcut": shortcut, "groups": groups, **({variant: True} if variant else {})}
    architecture = ResNetFamily(blocks, widths, outputs, bottleneck, stem_width=widths[0], **choices)
    assert architecture_of(drawn_weights(architecture)) == architecture


@pytest.mark.parametrize(
    ("flags", "n_parameters"),
    [
        ({"model": "resnet2p1d", "n_classes": 700}, 33_575_064),
        ({"model": "preresnet", "resnet_depth": 50}, 47_014_608),
        ({"model": "wideresnet"}, 158_248_272),
        ({"model": "resnext", "resnet_depth": 101}, 48_340_816),
        ({"model": "densenet"}, 11_696_528),
    ],
)
def test_flags_give_the_released_networks(flags, n_parameters):
    options = make_options(**{"n_classes": 400, **flags})
    network = successors.build(successors.describe(successors.from_flags(options)), options.n_classes)
    assert sum(parameter.numel() for parameter in network.parameters()) == n_parameters


def test_a_family_trains_from_new_weights(videos, tmp_path):
    flags = {"model_depth": 10, "resnet_widen_factor": 0.0625, "conv1_t_size": 3, "no_max_pool": True}
    model = read_model(train(video_path=videos, result_path=tmp_path, **flags, **QUICK))
    assert model.network.conv1.weight.shape == (4, 3, 3, 7, 7) and not hasattr(model.network, "maxpool")
    assert model.architecture["shortcut"] == "B"


def test_shortcut_a_passes_gradients():
    x = torch.ones(1, 4, 2, 2, 2, requires_grad=True)
    TINY["resnet"].build(4).layer2[0].downsample(x).sum().backward()
    assert x.grad.sum() == 4


def test_opts_json_gives_what_the_tensors_cannot(tmp_path):
    labels = tmp_path / "labels.json"
    labels.write_text(json.dumps({"labels": ["d", "a", "c", "b"]}))
    record = {"conv1_t_stride": 2, "no_max_pool": True, "sample_size": 32, "sample_t_stride": 3, "value_scale": 1}
    weights = save_master(path := tmp_path / "a.pth", **record, mean_dataset="0.5", annotation_path=str(labels))
    assert_scores(path, expected_scores("resnet", weights, standardised(PIXELS, [0.5] * 3, [0.5] * 3), 2, False))
    model = read_model(path)
    assert (model.clip_shape, model.options["frame_stride"], model.labels) == ((16, 32, 32), 3, ["d", "a", "c", "b"])

    for record, inputs in [
        ({"value_scale": 255, "mean": [100] * 3, "std": [9] * 3, "no_std_norm": True}, PIXELS - 100),
        ({"value_scale": 1, "std": [0.5] * 3, "no_mean_norm": True}, PIXELS / 127.5),
        ({"norm_value": 255, "mean": [0.4] * 3, "std": [0.2] * 3, "std_norm": False}, PIXELS / 255 - 0.4),
        ({"norm_value": 1, "mean": [100] * 3, "std": [40] * 3, "std_norm": True}, (PIXELS - 100) / 40),
        ({"arch": "resnext-101", "norm_value": 1, "no_max_pool": True}, standardised(PIXELS)),  # of another run
    ]:
        assert_scores(path, expected_scores("resnet", save_master(path, **record), inputs))


def test_the_64_frame_releases_are_known_by_name(tmp_path):
    save_master(tmp_path / "resnext-101-64f-kinetics.pth", "resnext")
    assert read_model(tmp_path / "resnext-101-64f-kinetics.pth").clip_shape == (64, 112, 112)


def test_bad_files_are_named(tmp_path):
    class Runs:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    weights, path = drawn_weights(TINY["resnet"]), tmp_path / "bad.pth"
    for zipped in (True, False):
        for content, cause in [
            ({"state_dict": weights, "hook": Runs()}, "holds code"),
            ([1, 2], "no state_dict"),
            ({"stem.0.weight": torch.ones(2)}, "no conv1.weight"),
            (weights | {"extra.weight": torch.ones(2)}, "only the file has extra.weight"),
            (weights | {"bn1.bias": torch.ones(5)}, "bn1.bias has the shape"),
            (weights | {"fc.weight": torch.ones(1).expand(10**9, 16)}, "more values than it has bytes"),
        ]:
            torch.save(content, path, _use_new_zipfile_serialization=zipped)
            with pytest.raises(T7portError, match=f"bad.pth: .*{cause}"):
                load_model(path)
        torch.save(weights, path, _use_new_zipfile_serialization=zipped)
        path.write_bytes(path.read_bytes()[:-5000])
        with pytest.raises(T7portError, match="bad.pth: damaged"):
            load_model(path)
    assert not (tmp_path / "ran").exists()
    save_master(path, value_scale=1, std=[0, 1, 1])
    with pytest.raises(T7portError, match="opts.json: 'std' must be above 0"):
        load_model(path)


def test_that_program_s_commands(videos, tmp_path, capsys):
    weights = save_master(path := tmp_path / "save_2.pth")
    usual = {"video_path": videos, "dataset": "ucf101", "model_depth": 10, **QUICK}
    tuning = {"pretrain_path": path, "n_pretrain_classes": 700, "ft_begin_module": "layer4", "conv1_t_stride": 2}
    assert t7port("train", result_path=tmp_path / "tuned", **tuning, **usual) == 0
    tuned = read_model(tmp_path / "tuned").network
    assert tuned.conv1.stride == (2, 2, 2) and tuned.layer3[0].body.conv1.weight.equal(weights["layer3.0.conv1.weight"])
    assert not tuned.layer4[0].body.conv1.weight.equal(weights["layer4.0.conv1.weight"])

    assert t7port("train", result_path=tmp_path / "resumed", resume_path=path, **usual | {"n_epochs": 3}) == 0
    assert list(read_run(tmp_path / "resumed").train["epoch"]) == [3]

    scoring = {"resume_path": path, "no_train": True, "inference": True, "output_topk": 5, "inference_batch_size": 8}
    assert t7port("train", result_path=tmp_path / "scored", **scoring, **usual) == 0
    assert read_json(tmp_path / "scored/val_accuracy.json")["model"] == str(path)

    assert t7port("convert", path, tmp_path / "a.safetensors", sample_size=32) == 0
    assert weights_of(tmp_path / "a.safetensors").equal(weights_of(path))
    assert t7port("predict", path, next(videos.glob("*/*.mp4")), sample_size=32) == 0

    assert t7port("train", "--multistep_milestones", 50, 100) == 1
    assert "--lr_schedule step" in capsys.readouterr().err


def test_aliases_name_real_flags():
    assert not ALIASES.keys() & FLAGS.keys()
    for alias in ALIASES.values():
        assert not alias.ours or alias.ours in FLAGS
    options = make_options(n_classes=400, n_finetune_classes=101, ft_begin_index=4, train_crop="random", test=True)
    assert (options.n_classes, options.ft_begin_module, options.crop, options.test_video) == (101, "layer4", "r", True)
    with pytest.raises(T7portError, match="another name for --resnet_depth"):
        make_options(model_depth=50, resnet_depth=18)
