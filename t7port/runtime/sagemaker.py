"""Running in a SageMaker training container, which describes itself in SM_ variables."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from t7port.errors import InputError
from t7port.files import replacing

CHECKPOINTS = "/opt/ml/checkpoints"  # exists if the job has a checkpoint_s3_uri, and outlives an interrupted job
PORT = 29500


def defaults() -> dict[str, Any]:
    """The flags that the container implies. Elsewhere there are none."""
    flags: dict[str, Any] = {}
    if videos := os.environ.get("SM_CHANNEL_TRAINING"):
        flags["video_path"] = videos
    if results := os.environ.get("SM_OUTPUT_DATA_DIR") or os.environ.get("SM_MODEL_DIR"):
        flags["result_path"] = CHECKPOINTS if os.path.isdir(CHECKPOINTS) else results
    if (gpus := os.environ.get("SM_NUM_GPUS", "")).isdigit():
        flags.update(n_gpus=max(int(gpus), 1), no_cuda=int(gpus) == 0)
    return flags


def hosts() -> tuple[list[str], int]:
    """The job's machines, and this one's place among them."""
    try:
        names = sorted(json.loads(os.environ.get("SM_HOSTS", "[]")))
        return names, names.index(os.environ.get("SM_CURRENT_HOST")) if len(names) > 1 else 0
    except (ValueError, TypeError):
        raise InputError("SM_HOSTS must be a JSON list of names that includes SM_CURRENT_HOST") from None


def deliver(folder: Path, last_epoch: int) -> None:
    """Copy the final and best models, and the logs, to the folders that SageMaker keeps as the job's output."""
    kept = {
        "SM_MODEL_DIR": ("model_best*.pt", f"model_{last_epoch}[._]*", "best*.json", "opts.json"),
        "SM_OUTPUT_DATA_DIR": ("*.log", "*.json", "*.tsv"),
    }
    for variable, patterns in kept.items():
        target = os.environ.get(variable)
        if not target or folder.is_relative_to(os.path.abspath(target)):
            continue
        for path in (path for pattern in patterns for path in folder.glob(pattern)):
            with open(path, "rb") as source, replacing(Path(target, path.name)) as copy:
                shutil.copyfileobj(source, copy)
