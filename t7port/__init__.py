"""Train 3D CNNs on videos, digit for digit with the Lua/Torch7 program 3D-ResNets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Names load on first use, so that `--help`, log analysis and loader workers never import torch.
_HOMES = {
    "Classifier": "evaluation.classifier",
    "ClipLoader": "data.clip_loader",
    "Logger": "torch7.logger",
    "T7portError": "errors",
    "TaskQueue": "tasks.task_queue",
    "load_model": "models.formats.reading",
    "load_t7": "torch7.t7_reader",
    "open_video": "video.opening",
    "read_log": "analysis.logs",
    "read_run": "analysis.runs",
    "read_runs": "analysis.runs",
    "save_t7": "torch7.t7_writer",
    "shared_array": "tasks.worker",
    "summarize_runs": "analysis.summary",
    "train": "training.launch",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from t7port.analysis.logs import read_log as read_log
    from t7port.analysis.runs import read_run as read_run
    from t7port.analysis.runs import read_runs as read_runs
    from t7port.analysis.summary import summarize_runs as summarize_runs
    from t7port.data.clip_loader import ClipLoader as ClipLoader
    from t7port.errors import T7portError as T7portError
    from t7port.evaluation.classifier import Classifier as Classifier
    from t7port.models.formats.reading import load_model as load_model
    from t7port.tasks.task_queue import TaskQueue as TaskQueue
    from t7port.tasks.worker import shared_array as shared_array
    from t7port.torch7.logger import Logger as Logger
    from t7port.torch7.t7_reader import load_t7 as load_t7
    from t7port.torch7.t7_writer import save_t7 as save_t7
    from t7port.training.launch import train as train
    from t7port.video.opening import open_video as open_video


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 't7port' has no attribute {name!r}")
    return getattr(import_module(f"t7port.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
