"""The outcome of `--folds`: each fold's accuracy, their mean and spread, and the accuracy of all together."""

import statistics
from typing import Any

from t7port.analysis.runs import read_run
from t7port.analysis.summary import Score, best_score
from t7port.console import counted
from t7port.files import PathLike

MEASURES = {"video_top1": "video top-1", "event_f1": "event F1", "frame_accuracy": "frame accuracy"}


def summarize_folds(folder: PathLike) -> dict[str, Any]:
    """Plain data, for `folds.json`. The spread is the sample standard deviation over the folds that are scored."""
    run = read_run(folder)
    folds = [
        {"fold": fold.path.name, "model": score.model, "epoch": score.epoch, **_figures(score)}
        for fold in run.folds
        if (score := best_score(fold))
    ]
    values = {name: [fold[name] for fold in folds if name in fold] for name in MEASURES}
    pooled = best_score(run)
    return {
        "folds_planned": run.options.get("folds") or len(run.folds),
        "folds": folds,
        "mean": {name: statistics.mean(each) for name, each in values.items() if each},
        "spread": {name: statistics.stdev(each) for name, each in values.items() if len(each) > 1},
        "pooled": _figures(pooled) if pooled else {},
    }


def _figures(score: Score) -> dict[str, Any]:
    figures: dict[str, Any] = {"subset": score.subset, "videos": score.videos}
    if score.video_top1 is not None:
        figures.update(video_top1=score.video_top1, interval=score.interval)
    if score.events:
        figures["frame_accuracy"] = score.events.frame_accuracy
        if score.events.true_events + score.events.found_events:
            figures["event_f1"] = score.events.event_f1
    return figures


def shown(measure: str, value: float) -> str:
    return f"{value:.2f}" if measure == "event_f1" else f"{value:.1%}"


def describe_folds(summary: dict[str, Any]) -> str:
    """What `summarize_folds` found, as lines for the screen."""
    lines = [f"{len(summary['folds'])} of {counted(summary['folds_planned'], 'fold')} scored"]
    for fold in summary["folds"]:
        figures = ", ".join(f"{words} {shown(name, fold[name])}" for name, words in MEASURES.items() if name in fold)
        model = f" ({fold['model']}, epoch {fold['epoch']})" if fold["model"] else ""
        lines.append(f"{fold['fold']}: {figures} on {counted(fold['videos'], 'held-out video')}{model}")
    pooled = summary["pooled"]
    for name, mean in summary["mean"].items():
        line = f"{MEASURES[name]}: mean {shown(name, mean)}"
        if name in summary["spread"]:
            line += f", standard deviation {shown(name, summary['spread'][name])}"
        line += f"; pooled {shown(name, pooled[name])}"
        if name == "video_top1":
            line += " (95% interval {:.1%} to {:.1%})".format(*pooled["interval"])
        lines.append(line)
    return "\n".join(lines)
