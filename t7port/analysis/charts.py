"""The curves of runs, as pictures."""

import io
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from t7port.analysis.runs import Run, by_epoch
from t7port.video.lettering import bundled_fonts

STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 11}
TITLES = {"loss": "Loss", "acc": "Clip accuracy", "lr": "Learning rate", "wait": "Time spent waiting for data"}
PANEL = (4.2, 3.0)  # inches; at this size the lettering can be read on a phone
MOST_POINTS = 1000
NOTABLE_WAIT = 0.1  # of a run's time


def run_colour(number: int) -> str:
    return to_hex(colormaps["tab10"](number % 10))


def with_folds(runs: list[Run]) -> list[Run]:
    """The runs that have logs: folds stand in for the folder that holds them."""
    return [part for run in runs for part in run.folds or [run]]


def panels(runs: list[Run]) -> dict[str, bytes]:
    """A PNG for each measure that is worth a chart, by its title. The runs are overlaid."""
    pictures = {}
    with rc_context(STYLE):
        for measure in _worth_drawing(runs):
            figure = Figure(PANEL, layout="constrained")
            _draw(figure.subplots(), measure, runs)
            pictures[TITLES[measure]] = _png(figure, 190)
    return pictures


def curves(runs: list[Run]) -> bytes:
    """The same charts in one PNG, under a legend."""
    measures = _worth_drawing(runs) or ["loss"]
    legend = [Line2D([], [], color="grey", label="training"), Line2D([], [], color="grey", ls="--", label="validation")]
    legend += [Line2D([], [], color=run_colour(i), lw=3, label=run.name) for i, run in enumerate(runs)]
    for font in bundled_fonts():  # a run's name may be in any script
        fontManager.addfont(font)
    lettering = {"family": [get_font(font).family_name for font in bundled_fonts()]}
    with rc_context({**STYLE, "font.size": 9}):
        figure = Figure((10, 6), layout="constrained")
        rows = [measures[:2], (measures[2:] * 2)[:2]] if len(measures) > 2 else [measures]
        for measure, axis in figure.subplot_mosaic(rows).items():  # type: ignore[arg-type]
            _draw(axis, measure, runs)
        figure.legend(
            handles=legend, loc="outside upper center", ncols=min(len(legend), 5), frameon=False, prop=lettering
        )
        return _png(figure, 120)


def _png(figure: Figure, dpi: int) -> bytes:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=dpi)
    return data.getvalue()


def _worth_drawing(runs: list[Run]) -> list[str]:
    measures = [measure for measure in ("loss", "acc", "lr") if any(_lines(run, measure) for run in runs)]
    if "loss" not in measures and any(_batch_losses(run.train_batch) is not None for run in runs):
        measures.insert(0, "loss")
    # The median, because every run waits for its first batches.
    if any(series.median() >= NOTABLE_WAIT for run in runs for series, _ in _lines(run, "wait")):
        measures.append("wait")
    return measures


def _lines(run: Run, measure: str) -> list[tuple[pd.Series, str]]:
    """A measure by epoch from each log that has it, with the style of its line."""
    logs = [(run.metrics if measure == "wait" else run.train, "-")]
    if measure in ("loss", "acc"):
        logs.append((run.val, "--"))
    return [(series, style) for log, style in logs if (series := by_epoch(log, measure)) is not None]


def _batch_losses(log: pd.DataFrame) -> pd.DataFrame | None:
    if log.empty or not {"epoch", "batch", "loss"} <= set(log.columns):
        return None
    points = pd.DataFrame({"x": log["epoch"] - 1 + log["batch"] / log["batch"].max(), "y": log["loss"]})
    return points.groupby(np.arange(len(points)) // -(-len(points) // MOST_POINTS)).mean()


def _draw(axis: Axes, measure: str, runs: list[Run]) -> None:
    for i, run in enumerate(runs):
        if measure == "loss" and (points := _batch_losses(run.train_batch)) is not None:
            axis.plot(points["x"], points["y"], color=run_colour(i), alpha=0.3, lw=0.7)
        for series, style in _lines(run, measure):
            axis.plot(series, style, color=run_colour(i), marker="o" if len(series) < 30 else "", ms=3)
    axis.set_title(TITLES[measure], loc="left", fontweight="bold")
    axis.set_xlabel("epoch")
    axis.grid(alpha=0.25)
    axis.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if measure in ("acc", "wait"):
        axis.yaxis.set_major_formatter(PercentFormatter(1))
        _start_at_zero(axis)
    if measure == "lr":
        rates = np.concatenate([line.get_ydata() for line in axis.lines])
        rates = rates[rates > 0]
        if len(rates) and rates.max() >= 50 * rates.min():
            axis.set_yscale("log")
            axis.yaxis.set_minor_formatter("")
        else:
            _start_at_zero(axis)
        axis.yaxis.set_major_formatter("{x:g}")


def _start_at_zero(axis: Axes) -> None:
    axis.set_ylim(0, 1.05 * axis.dataLim.y1 if axis.dataLim.y1 > 0 else 1)
