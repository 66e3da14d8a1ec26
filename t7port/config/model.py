"""The flags that say which network a new run starts with."""

from dataclasses import dataclass
from typing import Any

from t7port.config.flag import DATA, MODEL, START, flag


@dataclass(frozen=True)
class ModelOptions:
    model: str = flag("c3d", START, "the network: c3d, resnet, or your own as FILE.py:FUNCTION")
    resnet_depth: int = flag(18, START, "layers of the ResNet", choices=(10, 18, 34, 50, 101, 152))
    n_classes: int = flag(0, DATA, "outputs (default: the number of labels; 200 with --legacy)", least=0, most=10**6)
    shortcut_type: str = flag("A", MODEL, "ResNet shortcuts", choices=("A", "B", "C"))
    weight_init: bool = flag(False, MODEL, "He initialisation for a ResNet's convolutions")
    batch_norm: bool = flag(False, MODEL, "batch norm in C3D")
    global_pooling: bool = flag(False, MODEL, "average pooling in place of C3D's hidden linear layers")
    dropout_ratio: float = flag(0.5, MODEL, "dropout in C3D", least=0, below=1)
    premodel_path: str = flag("", MODEL, "a model to fine-tune or, with --no_train, to evaluate")
    bgr_premodel: bool = flag(False, MODEL, "the premodel expects BGR")
    pretrained_2d: str = flag("", MODEL, "inflate this ImageNet ResNet: a Hugging Face name, or a file")
    inflation: str = flag(
        "still", MODEL, "whether the inflated ResNet starts on frames or their differences", choices=("still", "motion")
    )
    # Not a flag: the user's module, function or function's name. It comes only from the user, never from a file.
    own_model: Any = None


# The flags that name an architecture. A loaded model replaces them with its own.
ARCHITECTURE_FLAGS = ("model", "resnet_depth", "shortcut_type", "batch_norm", "global_pooling", "dropout_ratio")
