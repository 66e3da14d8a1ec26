"""`t7port.train`. The loaders start here, before torch is imported, so that they stay small."""

import importlib.util
from functools import partial
from pathlib import Path
from typing import Any

from t7port.config.options import Options
from t7port.config.settings import make_options, with_schedule
from t7port.data.batches import start_loaders
from t7port.errors import InputError
from t7port.runtime import sagemaker
from t7port.runtime.clusters import adopt_slurm_rank
from t7port.runtime.openmp import spin_briefly
from t7port.tasks.allocator import share_one_heap, without_collector
from t7port.training import debug


def train(**flags: Any) -> Path:
    """Train, validate and test as the command line does. Returns the folder that holds the results.

    `model` may be a `torch.nn.Module`, which ends up with the trained weights, or a function that makes one.
    """
    options = with_schedule(make_options(sagemaker.defaults(), **flags))
    return launch(debug.in_own_folder(options) if options.debug else options)


def require_extras(options: Options) -> None:
    if options.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs the tensorboard extra: pip install tensorboard")


def launch(options: Options) -> Path:
    require_extras(options)
    adopt_slurm_rank()
    share_one_heap()
    spin_briefly()
    with start_loaders(options) as queue:
        with without_collector():
            from t7port.runtime.ranks import start_team, team_to_start
            from t7port.training.run import run

        team = None if options.debug else team_to_start(options)
        if team is None:
            return run(options, queue)
    start_team(team, partial(_as_rank, options))
    return Path(options.result_path)


def _as_rank(options: Options) -> None:
    launch(options)
