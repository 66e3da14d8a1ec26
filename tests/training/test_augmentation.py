import numpy as np
import pytest
import torch
from helpers import logs_of, tiny_run
from PIL import Image, ImageEnhance

from t7port import read_run, train
from t7port.errors import InputError
from t7port.training.augmentation import jitter_colours
from t7port.video.crops import MEAN, to_pictures


@pytest.mark.parametrize(
    "place, enhancer", [(0, ImageEnhance.Brightness), (1, ImageEnhance.Contrast), (2, ImageEnhance.Color)]
)
def test_colour_jitter_is_pillow_s_and_the_same_for_every_frame(place, enhancer):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 7, 3), np.uint8)
    clips = torch.from_numpy(pixels - MEAN).permute(2, 0, 1)[None, :, None].repeat(2, 1, 3, 1, 1)
    factors = np.ones((2, 3))
    factors[:, place] = 0.6, 1.4
    for clip, factor in zip(jitter_colours(clips, factors), factors[:, place]):
        expected = np.asarray(enhancer(Image.fromarray(pixels)).enhance(factor)).astype(int)
        assert np.abs(to_pictures(clip.numpy()) - expected).max() <= 1


def test_colour_jitter_changes_training_and_resumes_exactly(videos, finished, tmp_path):
    for epochs in (1, 3):
        parts = train(**tiny_run(videos, tmp_path / "parts", n_epochs=epochs, color_jitter=True))
    assert logs_of(parts) == logs_of(train(**tiny_run(videos, tmp_path / "whole", n_epochs=3, color_jitter=True)))
    assert logs_of(parts) != logs_of(finished)


def test_a_transform_gets_each_training_batch_and_the_network_its_result(videos, tmp_path):
    shapes = []

    def blank(clips):
        shapes.append(tuple(clips.shape))
        return torch.zeros_like(clips)

    flags = {"transform": blank, "learning_rate": 0, "freeze_bn": True, "n_epochs": 1}
    runs = [train(**tiny_run(videos, tmp_path / crop, crop=crop, no_hflip=True, **flags)) for crop in "cr"]
    assert shapes == [(4, 3, 8, 20, 24)] * 8
    assert read_run(runs[0]).train_batch.equals(read_run(runs[1]).train_batch)
    with pytest.raises(InputError, match="must return a tensor of the 4 clips"):
        train(**tiny_run(videos, tmp_path / "wrong", transform=lambda clips: None))
