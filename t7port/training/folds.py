"""`--folds K`: cross-validation as K ordinary runs, in the sub-folders `fold_1` to `fold_K`."""

import os
from collections.abc import Callable
from dataclasses import replace

from t7port.config.options import Options
from t7port.console import say
from t7port.errors import InputError
from t7port.runtime.ranks import Ranks
from t7port.training.checkpoints.folder import ResultFolder


def cross_validate(options: Options, ranks: Ranks, run_fold: Callable[[Options, int], object]) -> None:
    """Each fold resumes by itself, so the same command goes on where it was stopped."""
    folder = ResultFolder(options.result_path, writes=ranks.first)
    holds_plain_run = folder.holds_run() and not folder.holds_folds()
    if ranks.all_gather(holds_plain_run)[0]:
        raise InputError(f"{folder.path} already holds a run without --folds. Choose another --result_path")
    for fold in range(1, options.folds + 1):
        say(f"==> fold {fold} of {options.folds}")
        path = os.path.join(options.result_path, f"fold_{fold}")
        run_fold(replace(options, result_path=path, test_video=True, test_subset="val"), fold)
        if ranks.first and fold == 1:  # only now is it known that these options are the folder's
            folder.write_json("opts.json", ResultFolder(path).record() | {"result_path": options.result_path})
    if ranks.first:
        from t7port.analysis.folds import describe_folds, summarize_folds  # pandas is slow to import

        summary = summarize_folds(folder.path)
        folder.write_json("folds.json", summary)
        say(describe_folds(summary))
