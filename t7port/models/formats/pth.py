"""The `.pth` files of 3D-ResNets-PyTorch, from its branches `CVPR2018` and `master`.

The tensors tell the architecture. What they cannot tell comes from the `opts.json` that the program writes beside
them, or else is as in the released models.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from t7port.config.options import as_flags
from t7port.config.settings import checked
from t7port.console import notify
from t7port.errors import InputError, naming
from t7port.files import MEGABYTE, read_json_object
from t7port.models.architectures.blocks import LUA_MEAN
from t7port.models.architectures.from_tensors import architecture_of, count_classes, filled
from t7port.models.architectures.successors import describe, flags_of
from t7port.models.model import Model, Weights

Record = dict[str, Any]  # the content of an opts.json
# By `mean_dataset`, the mean and deviation of each colour: for master from 0 to 1, for CVPR2018 from 0 to 255.
MASTER_STATISTICS = {
    "kinetics": ((0.4345, 0.4051, 0.3775), (0.2768, 0.2713, 0.2737)),
    "activitynet": ((0.4477, 0.4209, 0.3906), (0.2767, 0.2695, 0.2714)),
    "0.5": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
}
CVPR2018_MEANS = {"activitynet": LUA_MEAN, "kinetics": (110.63666788, 103.16065604, 96.29023126)}
CVPR2018_STD = (38.7568578, 37.88248729, 40.02898126)
# The first layer's output variance, over its squared weights, is near that of its input: about 1 for the
# standardised pixels of master, and 5,000 for the raw ones of CVPR2018. Smooth filters raise both.
RAW_PIXEL_VARIANCE = 300


def from_pth(content: Any, path: Path) -> Model:
    """`content` is what the file holds: a checkpoint or a bare `state_dict`."""
    with naming(f"{path}: not a t7port checkpoint, nor one of 3D-ResNets-PyTorch"):
        weights = _weights_of(content, path.stat().st_size)
        architecture = architecture_of(weights)
    found = flags_of(architecture)
    name = f"{found['model']}-{found['resnet_depth']}"
    record_path = path.with_name("opts.json")
    record = _read_record(record_path, name)
    with naming(record_path):
        settings = {
            "sample_size": record.get("sample_size", 112),
            "sample_duration": record.get("sample_duration", 64 if "-64f" in path.name else 16),
            "frame_stride": record.get("sample_t_stride", 1),
            "conv1_t_stride": record.get("conv1_t_stride", 1),
            "no_max_pool": record.get("no_max_pool", False),
        }
        settings = {flag: checked(flag, value) for flag, value in settings.items()}
    is_master = _is_from_master(record, weights)
    with naming(record_path):
        mean, std = _master_normalisation(record) if is_master else _cvpr2018_normalisation(record)
    stem = {"conv1_t_stride": settings["conv1_t_stride"], "max_pool": not settings["no_max_pool"]}
    architecture = replace(architecture, mean=mean, std=std, **stem)
    with naming(path):
        network, n_classes = filled(architecture, weights), count_classes(weights)

    source = f"From {record_path}" if record else "Without an opts.json beside it, this is assumed"
    notify(
        f"{path}: {name} of 3D-ResNets-PyTorch, with {n_classes} classes. {source}: {as_flags(settings)}; "
        f"RGB from 0 to 255, less the mean {_listed(mean)}, over the deviation {_listed(std)}"
    )
    epoch = content.get("epoch")
    # The older branch saves the number of the next epoch, and no scheduler.
    finished = max(epoch - ("scheduler" not in content), 0) if isinstance(epoch, int) else None
    labels = _labels(record, n_classes)
    return Model(network, describe(architecture), n_classes, labels, found | settings, finished)


def _weights_of(content: Any, file_size: int) -> Weights:
    """Under one spelling for both branches."""
    state = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(state, dict) or not all(isinstance(k, str) and isinstance(v, Tensor) for k, v in state.items()):
        raise InputError("it holds no state_dict")
    if sum(tensor.numel() for tensor in state.values()) > file_size:
        raise InputError("its tensors claim more values than it has bytes")
    weights = {}
    for name, tensor in state.items():
        name = name.removeprefix("module.").removeprefix("features.")
        # The older DenseNet has norm.1 for norm1, and counts its first layers from 0.
        name = re.sub(r"(norm|conv)\.([12])\.", r"\1\2.", name)
        weights[re.sub(r"^(norm|conv)0\.", r"\g<1>1.", name)] = tensor.detach()
    return weights


def _read_record(path: Path, architecture_name: str) -> Record:
    """Empty unless the file can be of the run that saved this network."""
    record = read_json_object(path, 16 * MEGABYTE) if path.is_file() else {}
    if "resnet_depth" in record:
        notify(f"{path} is not of 3D-ResNets-PyTorch, and is not used")
        return {}
    if record.get("arch", architecture_name) != architecture_name:
        notify(f"{path} describes a {record['arch']}, not a {architecture_name}, and is not used")
        return {}
    return record


def _is_from_master(record: Record, weights: Weights) -> bool:
    """Whether the input is to be scaled as that branch does."""
    if "norm_value" in record or "std_norm" in record:
        return False
    if "value_scale" in record or "no_std_norm" in record:
        return True
    first_conv = weights.get("conv1.weight", weights.get("conv1_s.weight"))
    names = (f"{norm}.running_var" for norm in ("bn1", "bn1_s", "norm1"))
    variance = next((weights[name] for name in names if name in weights), None)
    if first_conv is None or variance is None:
        return True  # `filled` will say what is missing
    return bool(variance.double().sum() < RAW_PIXEL_VARIANCE * first_conv.double().square().sum())


def _master_normalisation(record: Record) -> tuple[list[float], list[float]]:
    """The mean and deviation on the scale from 0 to 255. The record's are on that from 0 to `value_scale`."""
    scale = _positive(record, "value_scale")
    usual_mean, usual_std = _choice(record, MASTER_STATISTICS, "kinetics")
    mean = [0.0] * 3 if record.get("no_mean_norm") else _colours(record, "mean", [m * scale for m in usual_mean])
    std = [1.0] * 3 if record.get("no_std_norm") else _colours(record, "std", [s * scale for s in usual_std])
    return [value * 255 / scale for value in mean], [value * 255 / scale for value in std]


def _cvpr2018_normalisation(record: Record) -> tuple[list[float], list[float]]:
    """The same, where the record's are of pixels that were divided by `norm_value`."""
    divisor = _positive(record, "norm_value")
    mean = _colours(record, "mean", [m / divisor for m in _choice(record, CVPR2018_MEANS, "activitynet")])
    std = [1.0] * 3
    if record.get("std_norm"):  # which overrides no_mean_norm there
        std = _colours(record, "std", [s / divisor for s in CVPR2018_STD])
    elif record.get("no_mean_norm"):
        mean = [0.0] * 3
    return [value * divisor for value in mean], [value * divisor for value in std]


def _choice(record: Record, by_dataset: dict[str, Any], default: str) -> Any:
    name = str(record.get("mean_dataset", default))
    if name not in by_dataset and "mean" not in record:
        raise InputError(f"gives no 'mean' for the mean_dataset {name!r}")
    return by_dataset.get(name, by_dataset[default])


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and -1e9 < value < 1e9


def _positive(record: Record, name: str) -> float:
    value = record.get(name, 1)
    if not _is_number(value) or value <= 0:
        raise InputError(f"{name!r} must be a number above 0")
    return value


def _colours(record: Record, name: str, default: list[float]) -> list[float]:
    values = record.get(name, default)
    if not isinstance(values, list) or len(values) != 3 or not all(map(_is_number, values)):
        raise InputError(f"{name!r} must be three numbers, for red, green and blue")
    if name == "std" and min(values) <= 0:
        raise InputError("'std' must be above 0")
    return values


def _labels(record: Record, n_classes: int) -> list[str]:
    """The classes of the run's annotation, in its order, if that file is still there."""
    path = Path(str(record.get("annotation_path")))
    try:
        labels = read_json_object(path).get("labels")
    except (InputError, OSError):
        return []
    if not isinstance(labels, list) or len(labels) != n_classes:
        return []
    notify(f"the class names are those of {path}")
    return list(map(str, labels))


def _listed(values: list[float]) -> str:
    return ",".join(f"{value:.7g}" for value in values)
