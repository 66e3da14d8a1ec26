"""Video models of the `transformers` library, built from their configuration. No code of a model's own is run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from t7port.errors import InputError, T7portError, first_line
from t7port.models.architectures.blocks import Normalize, Triple, awaiting_weights, sequence
from t7port.models.layers import Linear


def import_transformers() -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise InputError("needs the transformers extra: pip install transformers") from None
    return transformers


class FitClip(nn.Module):
    """Brings clips to the one shape that a transformer takes: evenly spaced frames, resized."""

    def __init__(self, shape: Triple) -> None:
        super().__init__()
        self.frames, self.size = shape[0], tuple(shape[1:])

    def forward(self, clips: Tensor) -> Tensor:
        length = clips.shape[2]
        if length != self.frames:
            clips = clips[:, :, [(2 * i + 1) * length // (2 * self.frames) for i in range(self.frames)]]
        if clips.shape[3:] != self.size:
            resized = functional.interpolate(clips.flatten(1, 2), self.size, mode="bilinear")
            clips = resized.unflatten(1, (3, self.frames))
        return clips


class Encoder(nn.Module):
    """A `transformers` model without its classifier: from clips to one vector each."""

    def __init__(self, model: Any) -> None:
        """Drops the parts that serve another task, which would take up memory and get no gradient."""
        super().__init__()
        self.model, self.is_xclip = model, model.config.model_type == "xclip"
        self.was_classifier = hasattr(model, "classifier")
        if self.is_xclip:
            self.size = model.config.projection_dim
            parts = [name for name, _ in (*model.named_children(), *model.named_parameters(recurse=False))]
            for name in set(parts) - {"vision_model", "visual_projection", "mit"}:
                delattr(model, name)
        elif self.was_classifier:
            self.size = model.classifier.in_features
            model.classifier = nn.Identity()
        else:
            self.size = model.config.hidden_size
            model.pooler = None
        self.arguments = {}
        if hasattr(model.base_model, "predictor"):  # V-JEPA 2's, which only its pre-training uses
            model.base_model.predictor = None
            self.arguments = {} if self.was_classifier else {"skip_predictor": True}

    def forward(self, clips: Tensor) -> Tensor:
        frames = clips.transpose(1, 2).contiguous()  # the library has time before colour
        if self.is_xclip:
            return self.model.get_video_features(frames).pooler_output
        outputs = self.model(frames, **self.arguments)
        return outputs.logits if self.was_classifier else outputs.last_hidden_state.mean(1)


@dataclass(frozen=True)
class HuggingFace:
    kind: ClassVar[str] = "hugging_face"

    config: dict[str, Any]  # as in config.json
    mean: Sequence[float]  # on the scale from 0 to 255
    std: Sequence[float]

    def library_config(self) -> Any:
        transformers = import_transformers()
        from transformers.models.auto.modeling_auto import MODEL_FOR_VIDEO_CLASSIFICATION_MAPPING_NAMES

        known = ["xclip", *MODEL_FOR_VIDEO_CLASSIFICATION_MAPPING_NAMES]
        model_type = self.config.get("model_type")
        if model_type not in known:
            raise InputError(
                f"its model_type is {model_type!r}, and the video models of transformers {transformers.__version__} "
                f"are {', '.join(known)}. Code that comes with a model is never run"
            )
        return transformers.CONFIG_MAPPING[model_type].from_dict(_without_code(self.config))

    def auto_class(self) -> Any:
        transformers = import_transformers()
        classifies = any(
            str(name).endswith("ForVideoClassification") for name in self.config.get("architectures") or ()
        )
        return transformers.AutoModelForVideoClassification if classifies else transformers.AutoModel

    def network_around(self, model: Any, n_classes: int) -> nn.Sequential:
        """`model` is the library's. The classifier's weights are left to the caller."""
        encoder = Encoder(model)
        inputs = {"fit": FitClip(clip_shape_of(model.config)), "normalize": Normalize(self.mean, self.std)}
        return sequence(inputs | {"encoder": encoder, "classifier": Linear(encoder.size, n_classes)})


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Less the entries with which a configuration can name code or kernels to be fetched."""
    return {
        name: _without_code(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if name not in ("auto_map", "quantization_config", "dtype", "torch_dtype")
        and "_implementation" not in str(name)
    }


def clip_shape_of(config: Any) -> Triple:
    vision = getattr(config, "vision_config", config)
    frames = getattr(vision, "frames_per_clip", None) or vision.num_frames
    size = getattr(vision, "crop_size", None) or vision.image_size
    height, width = (size, size) if isinstance(size, int) else size
    return frames, height, width


def build(description: dict[str, Any], n_classes: int) -> nn.Sequential:
    architecture = HuggingFace(description["config"], description["mean"], description["std"])
    with library_errors(), awaiting_weights():
        model = architecture.auto_class().from_config(architecture.library_config(), trust_remote_code=False)
        return architecture.network_around(model, n_classes)


@contextmanager
def library_errors() -> Iterator[None]:
    """The library refuses a bad file with errors of many kinds."""
    try:
        yield
    except T7portError:
        raise
    except Exception as error:
        raise InputError(f"transformers cannot load it: {first_line(error)}") from None
