"""Hugging Face video models, from small random configurations. Importing transformers is slow, so all are here."""

import json
import sys

import pytest
import torch
import transformers
from helpers import t7port

from t7port import Classifier, T7portError, load_model, read_run, train
from t7port.config.model import is_hub_name
from t7port.config.settings import make_options
from t7port.models.formats.reading import read_model
from t7port.models.surgery import Features

LUA_MEAN = torch.tensor([114.7748, 107.7354, 99.4750]).view(3, 1, 1, 1)
PIXELS = torch.randint(256, (2, 3, 4, 32, 32), generator=torch.Generator().manual_seed(0)).float()
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
SMALL = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT = {**SMALL, "intermediate_size": 16, "image_size": 32, "num_frames": 4}
LABELS = {"id2label": {0: "run", 1: "jump", 2: "fall"}}
JEPA = {"crop_size": 32, "frames_per_clip": 4, "pred_hidden_size": 24, "pred_num_attention_heads": 2}
JEPA |= {**SMALL, "pred_num_hidden_layers": 1, "num_pooler_layers": 1}
MIT = {"mit_hidden_size": 16, "mit_intermediate_size": 16, "mit_num_attention_heads": 2, "patch_size": 16}
XCLIP = {"vision_config": VIT | MIT, "text_config": SMALL, "projection_dim": 16, "prompt_layers": 1}
MODELS = {
    "XCLIPModel": XCLIP,
    "VideoMAEForVideoClassification": VIT | LABELS,
    "VideoMAEModel": VIT,
    "TimesformerForVideoClassification": VIT | LABELS,
    "VivitForVideoClassification": VIT | LABELS,
    "VJEPA2ForVideoClassification": JEPA | LABELS,
    "VJEPA2Model": JEPA,
}
QUICK = {"batch_size": 8, "n_epochs": 1, "n_threads": 0, "n_val_samples": 1}


def saved(name, folder, **preprocessor):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**MODELS[name])).eval()
    model.save_pretrained(folder)
    settings = {"image_mean": MEAN, "image_std": STD, **preprocessor}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return model


def as_the_library_takes(scaled):
    return ((scaled - torch.tensor(MEAN).view(3, 1, 1, 1)) / torch.tensor(STD).view(3, 1, 1, 1)).transpose(1, 2)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_library_s_outputs_and_fine_tunes(name, videos, tmp_path):
    original, inputs = saved(name, tmp_path / "model"), as_the_library_takes(PIXELS / 255)
    model = read_model(tmp_path / "model")
    assert model.clip_shape == (4, 32, 32)
    if name.endswith("Classification"):
        assert model.labels == ["run", "jump", "fall"]
        torch.testing.assert_close(model.network(PIXELS - LUA_MEAN), original(inputs).logits)
    elif name == "XCLIPModel":
        expected = original.get_video_features(inputs).pooler_output
        torch.testing.assert_close(Features(model)(PIXELS - LUA_MEAN), expected)
    else:
        torch.testing.assert_close(Features(model)(PIXELS - LUA_MEAN), original(inputs).last_hidden_state.mean(1))

    flags = {"video_path": videos, "premodel_path": tmp_path / "model", "learning_rate": 0.1, **QUICK}
    run = train(result_path=tmp_path / "run", **flags)
    (tmp_path / "model").rename(tmp_path / "gone")
    tuned = read_model(run)
    pairs = zip(tuned.network.named_parameters(), model.network.parameters())
    assert sum(not new.equal(old) for (key, new), old in pairs if key.startswith("encoder")) > 10
    tuned.network(PIXELS).sum().backward()
    assert all(parameter.grad is not None for parameter in tuned.network.parameters()), "DDP needs all to be used"
    assert read_run(train(result_path=run, **flags | {"n_epochs": 2})).train["epoch"].tolist() == [1, 2]


def test_vivit_s_offset(tmp_path):
    original = saved("VivitForVideoClassification", tmp_path, rescale_factor=1 / 127.5, offset=True)
    expected = original(as_the_library_takes(PIXELS / 127.5 - 1)).logits.log_softmax(1)
    torch.testing.assert_close(load_model(tmp_path)(PIXELS - LUA_MEAN), expected)


def test_the_recipe_and_a_model_without_classes(videos, tmp_path, capsys):
    saved("XCLIPModel", tmp_path / "model")
    video = next(videos.glob("*/*.mp4"))
    assert Classifier(tmp_path / "model").features(video).shape[1] == 16
    assert t7port("predict", tmp_path / "model", video) == 1
    assert "has no classifier" in capsys.readouterr().err
    flags = {"recipe": "pretrained", "premodel_path": tmp_path / "model", "motion_stream": False, **QUICK}
    run = train(video_path=videos, result_path=tmp_path / "run", **flags)
    assert Classifier(run).predict(video)["probability"].sum() == pytest.approx(1, abs=1e-3)


def test_code_that_comes_with_a_model_is_not_run(tmp_path):
    saved("VideoMAEModel", tmp_path)
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"auto_map": {"AutoConfig": "mine.A", "AutoModel": "mine.B"}, "attn_implementation": "no such kernel"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert read_model(tmp_path).n_classes == 0
    for change, cause in [({"model_type": "mine"}, "never run"), ({"num_hidden_layers": 2}, "weights lack")]:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(T7portError, match=cause):
            read_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(T7portError, match="pip install transformers"):
        read_model(tmp_path)


def test_names_and_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert make_options(premodel_path="owner/model-1.5").premodel_path == "owner/model-1.5"
    assert not any(map(is_hub_name, ["runs/first", "./a/b", "/a/b", "a/b/c", "a/model.t7", "a/save_1.pth", "a"]))
