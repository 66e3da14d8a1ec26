"""Hugging Face video models, by their name on the hub or from the folder that `save_pretrained` wrote."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from t7port.console import notify
from t7port.errors import InputError, first_line, naming
from t7port.files import MEGABYTE, read_json_object
from t7port.models.architectures.hugging_face import HuggingFace, clip_shape_of, import_transformers, library_errors
from t7port.models.architectures.inflate import IMAGENET_MEAN, IMAGENET_STD
from t7port.models.model import Model

PREPROCESSOR_FILES = ("video_preprocessor_config.json", "preprocessor_config.json", "processor_config.json")


def is_hub_folder(path: Path) -> bool:
    return os.path.isfile(path / "config.json") and not (path / "opts.json").exists()


def read_hub_model(source: Path) -> Model:
    """A model without a classifier, such as X-CLIP, has no classes until it is fine-tuned."""
    folder = source if source.is_dir() else _download_settings(source.as_posix())
    config = read_json_object(folder / "config.json", 16 * MEGABYTE)
    normalisation = _normalisation(folder)
    with naming(source):
        architecture = HuggingFace(config, *normalisation)
        with _quiet_library(), library_errors():
            loaded, report = architecture.auto_class().from_pretrained(
                source.as_posix(),
                config=architecture.library_config(),
                dtype=torch.float32,
                trust_remote_code=False,
                weights_only=True,
                output_loading_info=True,
            )
            classifier = getattr(loaded, "classifier", None)
            labels = [str(loaded.config.id2label[i]) for i in range(classifier.out_features)] if classifier else []
            network = architecture.network_around(loaded, len(labels))
        if classifier:
            network.classifier = classifier
        # The library would draw what the file lacks at random.
        used = {*loaded.state_dict(), "classifier.weight"}
        if missing := used.intersection(report["missing_keys"]):
            raise InputError(f"its weights lack {min(missing)}")
    frames, height, width = clip_shape_of(loaded.config)
    mean, std = (",".join(f"{value:.6g}" for value in values) for values in normalisation)
    notify(
        f"{source}: {config['model_type']} for clips of {frames}x{height}x{width}; "
        f"RGB from 0 to 255, less the mean {mean}, over the deviation {std}"
    )
    options = {"model": config["model_type"], "sample_duration": frames, "sample_size": f"{height}x{width}"}
    return Model(network, {"kind": HuggingFace.kind, **asdict(architecture)}, len(labels), labels, options)


def _download_settings(name: str) -> Path:
    """The folder of the hub's cache that holds the model's JSON files. The library fetches the weights."""
    from huggingface_hub import snapshot_download

    with naming(name), _quiet_library():
        try:
            return Path(snapshot_download(name, allow_patterns=["config.json", *PREPROCESSOR_FILES]))
        except Exception as error:  # the hub's client has many kinds, and all mean the same here
            raise InputError(f"no such file or folder, and not on the Hugging Face hub: {first_line(error)}") from None


@contextmanager
def _quiet_library() -> Iterator[None]:
    """It would list every tensor of the parts that are not used."""
    logging = import_transformers().logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def _normalisation(folder: Path) -> tuple[list[float], list[float]]:
    """The mean and deviation, on the scale from 0 to 255, that the model's preprocessor comes to."""
    path = next((folder / name for name in PREPROCESSOR_FILES if (folder / name).is_file()), None)
    if path is None:
        notify(f"{folder}: has no preprocessor_config.json, so ImageNet's mean and deviation are assumed")
    settings = read_json_object(path, MEGABYTE) if path else {}
    try:
        settings = settings.get("video_processor") or settings.get("image_processor") or settings
        scale = float(settings.get("rescale_factor", 1 / 255)) if settings.get("do_rescale", True) else 1.0
        offset = 1.0 if settings.get("offset") else 0.0  # ViViT's subtracts it after rescaling
        mean, std = settings.get("image_mean", IMAGENET_MEAN), settings.get("image_std", IMAGENET_STD)
        if not settings.get("do_normalize", True):
            mean, std = 0.0, 1.0
        mean, std = (np.broadcast_to(np.array(values, float), 3) for values in (mean, std))
        if not (0 < scale < np.inf and np.isfinite([mean, std]).all() and (std > 0).all()):
            raise ValueError
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"{path}: image_mean, image_std or rescale_factor is not valid") from None
    return ((mean + offset) / scale).tolist(), (std / scale).tolist()
