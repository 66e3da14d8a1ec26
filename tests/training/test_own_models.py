"""Any nn.Module goes through training, resuming, prediction and the exports."""

import json
import shutil

import numpy as np
import onnxruntime
import own_networks
import pytest
import torch
from helpers import TINY_CLIPS, logs_of, own, own_run, read_json, read_until, start, t7port, weights_of
from torch import nn

from t7port import ClipLoader, load_model, read_run, train
from t7port.errors import InputError

EVERYTHING = {"optimizer": "adamw", "ema": 0.9, "color_jitter": 0.3, "transform": own("noisy"), "test_video": True}


@pytest.fixture(scope="module", params=["Grouped", "Attention"])
def trained(request, videos, tmp_path_factory):
    """The network's name, and a finished run of it."""
    flags = own_run(videos, tmp_path_factory.mktemp(request.param), own(request.param), n_epochs=8, **EVERYTHING)
    return own(request.param), train(**flags)


def test_it_resumes_identically_after_sigkill(trained, videos, tmp_path):
    model, whole = trained
    flags = own_run(videos, tmp_path, model, n_epochs=8, checkpoint_minutes=1e-9, **EVERYTHING)
    with start({**flags, "n_epochs": 1000}) as process:
        read_until(process, "Training [2][3/")
        process.kill()
    train(**flags)
    assert logs_of(tmp_path) == logs_of(whole)
    for name in ("model_8.pt", "model_8_ema.pt", "model_best.pt"):
        assert weights_of(tmp_path / name, model).equal(weights_of(whole / name, model))


def test_predict_gives_the_scores_of_the_test(trained, videos, capsys):
    model, run = trained
    key, tested = next(iter(read_json(run / "val_video.json")["results"].items()))
    assert t7port("predict", run, videos / f"{key}.mp4", model=model, format="json") == 0
    [predicted] = json.loads(capsys.readouterr().out)
    assert [c["score"] for c in predicted["labels"]] == pytest.approx([c["score"] for c in tested], abs=1e-5)


def test_features_are_what_its_classifier_gets(trained, videos, tmp_path):
    model, run = trained
    assert t7port("features", run, videos / "rising/rising_000.mp4", model=model, output=tmp_path / "f") == 0
    (tmp_path / "val.csv").write_text("path,label\nrising/rising_000.mp4,rising\n")
    with ClipLoader(videos, tmp_path / "val.csv", "validation", n_threads=0, **TINY_CLIPS) as loader:
        [(clips, _)] = loader
    network = load_model(run, model=model)
    from_features = network[0].head(torch.from_numpy(np.load(tmp_path / "f/rising_000.npy"))).log_softmax(1)
    torch.testing.assert_close(from_features, network(clips), atol=1e-4, rtol=1e-4)


def test_it_exports(trained, tmp_path, capsys):
    model, run = trained
    clips = torch.randn(3, 3, 8, 20, 24, generator=torch.Generator().manual_seed(1)) * 60
    expected = load_model(run, model=model)(clips).detach()
    for suffix in (".onnx", ".safetensors"):
        assert t7port("convert", run, tmp_path / f"m{suffix}", model=model) == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    np.testing.assert_allclose(session.run(None, {"clips": clips.numpy()})[0], expected, atol=1e-4)
    assert load_model(tmp_path / "m.safetensors", model=model)(clips).equal(expected)
    assert t7port("convert", run, tmp_path / "m.t7", model=model) == 1
    assert "Torch7 has no layer like" in capsys.readouterr().err and not (tmp_path / "m.t7").exists()


def test_a_file_never_runs_the_code_that_it_names(videos, tmp_path, capsys):
    code = tmp_path / "net.py"
    code.write_text("from own_networks import Grouped as make\n")
    run = train(**own_run(videos, tmp_path / "run", f"{code}:make", n_epochs=1))
    code.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    with pytest.raises(InputError, match="model_1.pt: .*Give that network again, as --model"):
        load_model(run)
    for source in ({"continue_from": run}, {"premodel_path": run}):
        assert t7port("train", video_path=videos, result_path=tmp_path / "other", n_threads=0, **source) == 1
    record = {"model": f"{code}:make", "video_path": str(videos), "n_threads": 1}
    (tmp_path / "opts.json").write_text(json.dumps(record))
    assert t7port("reproduce", tmp_path, result_path=tmp_path / "other") == 1
    assert capsys.readouterr().err.count("--model") == 2 and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("precision, tolerance", [("fp64", 1e-10), ("fp32", 1e-4)])
def test_a_module_ends_as_a_plain_loop_would_leave_it(videos, tmp_path, precision, tolerance):
    ours, theirs = own_networks.without_dropout(4), own_networks.without_dropout(4)
    if precision == "fp64":
        ours.double(), theirs.double()
    theirs.load_state_dict(ours.state_dict())
    train(**own_run(videos, tmp_path, ours, precision=precision))
    optimiser = torch.optim.SGD(theirs.parameters(), 0.01, 0.9, 0.9)
    with ClipLoader(videos, batch_size=4, n_threads=0, precision=precision, **TINY_CLIPS) as loader:
        for clips, targets in [*loader, *loader]:
            nn.functional.cross_entropy(theirs(clips), targets).backward()
            optimiser.step()
            optimiser.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=tolerance, rtol=tolerance)
    assert type(ours.stem[0]) is nn.Conv3d and ours.norm.num_batches_tracked == 8


def test_freezing_follows_the_order_of_the_forward_pass(videos, tmp_path):
    network = own_networks.Grouped(4)
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    train(**own_run(videos, tmp_path, network, freeze_params=2, freeze_bn=True))
    moved = {name.partition(".")[0] for name, tensor in network.state_dict().items() if not tensor.equal(before[name])}
    assert moved == {"dilated", "head"}


def test_fine_tuning_on_other_classes(trained, videos, tmp_path):
    model, run = trained
    for label in ("rising", "falling"):
        shutil.copytree(videos / label, tmp_path / "two" / label)
    flags = own_run(tmp_path / "two", tmp_path / "out", model, premodel_path=run, n_epochs=1, freeze_params=1)
    tuned, source = (load_model(folder, model=model)[0] for folder in (train(**flags), run))
    assert tuned.head.out_features == 2
    assert all(p.equal(source.get_parameter(name)) for name, p in tuned.named_parameters() if "head" not in name)


def test_torch7_s_layers_are_saved_as_t7_and_need_no_code(videos, tmp_path):
    run = train(**own_run(videos, tmp_path, "own_networks:plain"))
    clips = torch.randn(2, 3, 8, 20, 24) * 60
    expected = load_model(run / "checkpoints/epoch_0002.pt", model=own_networks.plain)(clips)
    torch.testing.assert_close(load_model(run / "model_2.t7")(clips), expected)


def test_mixed_precision(videos, tmp_path, monkeypatch):
    monkeypatch.setattr("t7port.runtime.hardware.native_half_types", lambda device: [torch.bfloat16])
    runs = [
        train(**own_run(videos, tmp_path / amp, own("without_dropout"), n_epochs=1, amp=amp)) for amp in ("off", "auto")
    ]
    single, half = (read_run(run).train_batch["loss"] for run in runs)
    assert not single.equals(half)
    np.testing.assert_allclose(half, single, rtol=0.05)


@pytest.mark.parametrize(
    "model, cause",
    [
        ("resnett", "--model must be one of c3d, resnet"),
        ("absent.py:make", "absent.py: no such file"),
        ("no_such_package.nets:make", "no such module"),
        (own("absent"), "has no function absent"),
        (lambda n: [n], "must return a torch.nn.Module, not a list"),
        (nn.Conv3d(3, 4, 1), "must return a tensor of clips x classes"),
        (nn.Sequential(nn.Flatten(), nn.Linear(5, 4)), "cannot take clips of 8x20x24"),
        (nn.Sequential(nn.Flatten(), nn.LazyLinear(2)), "has 2 outputs, too few for the 4 labels"),
    ],
    ids=range(8),
)
def test_what_is_no_such_network_is_refused(videos, tmp_path, model, cause):
    with pytest.raises(InputError, match=cause):
        train(**own_run(videos, tmp_path / "out", model))
    assert not (tmp_path / "out").exists()
