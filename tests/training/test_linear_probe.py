"""`--recipe pretrained`, on the tiny recorded network and a tiny ImageNet ResNet."""

import shutil

import pytest
import torch
from helpers import ROOT, TINY, logs_of, read_json, t7port, weights_of, write_video
from safetensors.torch import save_file

from t7port import T7portError, load_model, read_run, train
from t7port.config.options import as_flags
from t7port.config.recipes import RECIPES, USES
from t7port.models.architectures.linear_probe import Backbone, Standardize, close_up
from t7port.models.architectures.resnet_family import ResNetFamily
from t7port.training import feature_cache
from t7port.training.checkpoints import backbone


@pytest.fixture(scope="module")
def flags(videos, tmp_path_factory):
    widths, generator = [4, 8, 16, 32], torch.Generator().manual_seed(0)
    resnet = ResNetFamily([1] * 4, widths, widths, False, stem_width=4, framewise=True, conv1_t_size=1).build(3)
    weights = {
        name.replace(".body.", "."): (torch.randn(t.shape, generator=generator) / 4).squeeze(2 if t.dim() == 5 else ())
        if t.dim() > 1
        else t
        for name, t in resnet.state_dict().items()
    }
    save_file(weights, path := tmp_path_factory.mktemp("resnet") / "model.safetensors")
    sources = {"recipe": "pretrained", "premodel_path": TINY, "motion_stream": path, "video_path": videos}
    return sources | {"sample_size": "20x24", "sample_duration": 8, "n_epochs": 3, "batch_size": 8, "n_threads": 0}


@pytest.fixture
def computed(monkeypatch, tmp_path):
    """The numbers of clips that have passed through the backbone, with an empty cache."""
    counts, forward = [], Backbone.forward

    def counting(self, inputs):
        if inputs.dim() == 5:
            counts.append(len(inputs))
        return forward(self, inputs)

    monkeypatch.setenv("T7PORT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Backbone, "forward", counting)
    return counts


def test_each_clip_is_computed_once_and_gives_what_the_plain_loop_does(flags, computed, tmp_path, monkeypatch):
    flags = flags | {"video_path": shutil.copytree(flags["video_path"], tmp_path / "videos"), "test_video": True}
    flags["amp"] = False  # the recipe takes bfloat16 where a CPU has it, and the two ways round differently in that
    first = train(**flags, result_path=tmp_path / "first", preview_every=3)
    assert sum(computed) == 20 and (first / "previews/best.png").exists()
    again = train(**flags, result_path=tmp_path / "again")
    assert sum(computed) == 20 and logs_of(again) == logs_of(first)

    with monkeypatch.context() as patch:
        patch.setattr("t7port.training.run.can_cache_features", lambda model, options: False)
        plain = train(**flags, result_path=tmp_path / "plain")
    torch.testing.assert_close(weights_of(plain), weights_of(first), atol=1e-3, rtol=1e-3)

    computed.clear()
    write_video(next(flags["video_path"].glob("*/*.mp4")), 24)
    train(**flags, result_path=tmp_path / "changed")
    assert sum(computed) == 1
    train(**flags, result_path=tmp_path / "other", close_up=False)
    assert sum(computed) == 21


def test_a_frame_that_is_overwritten_is_noticed(tmp_path):
    (tmp_path / "1.jpg").write_text("a")
    before = feature_cache._stamps(str(tmp_path))
    (tmp_path / "1.jpg").write_text("bb")
    assert feature_cache._stamps(str(tmp_path)) != before


def test_augmented_clips_are_not_cached(flags, computed, tmp_path, capsys):
    train(**flags, result_path=tmp_path, color_jitter=0.2, no_val=True)
    assert sum(computed) == 3 * 16 and "with --color_jitter no clip comes twice" in capsys.readouterr().out


def test_it_learns_and_resumes_with_the_backbone_stored_once(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(backbone, "LEAST_BYTES", 0)
    flags = flags | {"ema": 0.5, "lr_schedule": False, "val_every": 1}
    whole = train(**flags | {"n_epochs": 4}, result_path=tmp_path / "whole")
    assert read_run(whole).train["acc"].iloc[-1] > 0.9
    train(**flags | {"n_epochs": 2}, result_path=tmp_path / "parts")
    run = train(**flags | {"n_epochs": 4}, result_path=tmp_path / "parts")
    assert logs_of(run) == logs_of(whole)
    assert weights_of(run / "model_4_ema.pt").equal(weights_of(whole / "model_4_ema.pt"))

    [frozen] = run.glob("backbone_*.pt")
    assert (run / "checkpoints/epoch_0004.pt").stat().st_size < frozen.stat().st_size / 2
    assert t7port("convert", run / "model_best.pt", tmp_path / "best.pt") == 0
    frozen.unlink()
    assert weights_of(tmp_path / "best.pt").equal(weights_of(whole / "model_best.pt"))
    assert weights_of(run / "model_4.pt").equal(weights_of(whole / "checkpoints/epoch_0004.pt"))
    with pytest.raises(T7portError, match=frozen.name):
        load_model(run / "model_best.pt")


def test_folds_share_the_features_and_the_backbone(flags, computed, tmp_path, monkeypatch):
    monkeypatch.setattr(backbone, "LEAST_BYTES", 0)
    run = train(**flags, result_path=tmp_path / "run", folds=2)
    assert sum(computed) == 20 and [path.parent for path in run.rglob("backbone_*")] == [run]
    train(**flags | {"premodel_path": None}, result_path=run / "fold_1", no_train=True)
    assert read_json(run / "folds.json")["pooled"]["videos"] == 20


def test_a_close_up_follows_what_moves():
    clips = torch.zeros(2, 3, 4, 32, 32)
    clips[:, 0] = torch.arange(32.0)  # red says which column a pixel is from
    clips[0, 1, ::2, 12:20, 24:28] = 100
    zoomed = close_up(clips)
    assert zoomed[0, 0].min() > 15 and zoomed[0, 1].sum() == pytest.approx(4 * clips[0, 1].sum())
    torch.testing.assert_close(zoomed[1], clips[1])  # where nothing moves


def test_standardising_goes_by_all_the_training_clips():
    features = torch.randn(23, 5, generator=torch.Generator().manual_seed(0)) * 3 + 7
    layer = Standardize([2, 3])
    assert all(layer(batch).isfinite().all() for batch in features.split([1, 6, 16]))
    layer.eval()(features + 1)
    torch.testing.assert_close((layer.mean, layer.variance), (features.mean(0), features.var(0, correction=0)))


@pytest.mark.parametrize("name", RECIPES)
def test_help_and_the_manual_list_a_recipe(name, capsys):
    with pytest.raises(SystemExit):
        t7port("train", "--help")
    screen, page = capsys.readouterr().out, (ROOT / "docs/recipes.md").read_text()
    assert USES[name] in screen
    for text in (screen, page):
        assert as_flags(RECIPES[name]) in " ".join(text.split())
