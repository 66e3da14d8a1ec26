"""The report's pictures."""

import io
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from t7port.analysis.runs import Run

STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
MOST_POINTS = 1000
MOST_NAMED = 60  # classes whose names fit along a matrix


def _png(figure: Figure) -> bytes:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=120)
    return data.getvalue()


def _measure(frame: pd.DataFrame, name: str) -> pd.Series | None:
    """A column by epoch. 3D-ResNets-PyTorch's forks call the accuracy `prec1`, in percent."""
    if name == "acc" and "prec1" in frame:
        frame = frame.assign(acc=frame["prec1"] / 100)
    if name == "wait" and "data_wait" in frame:
        frame = frame.assign(wait=frame["data_wait"] / (frame["data_wait"] + frame["step_time"]))
    return frame.set_index("epoch")[name] if {"epoch", name} <= set(frame.columns) and len(frame) else None


def _batch_losses(frame: pd.DataFrame) -> pd.DataFrame | None:
    if frame.empty or not {"epoch", "batch", "loss"} <= set(frame.columns):
        return None
    points = pd.DataFrame({"x": frame["epoch"] - 1 + frame["batch"] / frame["batch"].max(), "y": frame["loss"]})
    return points.groupby(np.arange(len(points)) // -(-len(points) // MOST_POINTS)).mean()


def curves(runs: list[Run]) -> bytes:
    """Loss, accuracy, learning rate and waiting, with the runs overlaid."""
    panels = {"loss": "Loss", "acc": "Clip accuracy", "lr": "Learning rate", "wait": "Time spent waiting for data"}
    with rc_context(STYLE):
        figure = Figure((10, 6), layout="constrained")
        axes = dict(zip(panels, figure.subplots(2, 2, sharex=True).flat))
        legend = [
            Line2D([], [], color="grey", label="training"),
            Line2D([], [], color="grey", ls="--", label="validation"),
        ]
        for i, run in enumerate(runs):
            colour = colormaps["tab10"](i % 10)
            legend.append(Line2D([], [], color=colour, lw=3, label=run.name))
            if (points := _batch_losses(run.train_batch)) is not None:
                axes["loss"].plot(points["x"], points["y"], color=colour, alpha=0.3, lw=0.7)
            for name, axis in axes.items():
                for frame, style in ((run.train, "-"), (run.val, "--"), (run.metrics, "-")):
                    if (series := _measure(frame, name)) is not None and (name != "lr" or style == "-"):
                        axis.plot(series, style, color=colour, marker="o" if len(series) < 30 else "", ms=3)
        for name, axis in axes.items():
            axis.set_title(panels[name], loc="left", fontweight="bold")
            axis.grid(alpha=0.25)
            axis.xaxis.set_major_locator(MaxNLocator(integer=True))
            if not axis.lines:
                axis.text(0.5, 0.5, "not logged", color="grey", ha="center", transform=axis.transAxes)
                axis.set_yticks([])
            elif name in ("acc", "wait"):
                axis.yaxis.set_major_formatter(PercentFormatter(1))
                axis.set_ylim(bottom=0)
        if any((np.asarray(line.get_ydata()) > 0).any() for line in axes["lr"].lines):
            axes["lr"].set_yscale("log")
            axes["lr"].yaxis.set_major_formatter("{x:g}")
            axes["lr"].yaxis.set_minor_formatter("")
        axes["lr"].set_xlabel("epoch")
        axes["wait"].set_xlabel("epoch")
        figure.legend(handles=legend, loc="outside upper center", ncols=min(len(legend), 5), frameon=False)
        return _png(figure)


def confusion(verdicts: pd.DataFrame) -> tuple[bytes, int, int]:
    """The matrix, and how many of how many classes it shows.

    Beyond what can be named, it shows the classes of the commonest mistakes, so every row stays readable.
    """
    classes = sorted({*verdicts["truth"], *verdicts["guess"]})
    shown = classes
    if len(classes) > MOST_NAMED:
        mistakes = verdicts[verdicts["truth"] != verdicts["guess"]].value_counts(["truth", "guess"])
        shown = list(dict.fromkeys([*(name for pair in mistakes.index for name in pair), *classes]))[:MOST_NAMED]
    inside = verdicts[verdicts["truth"].isin(shown) & verdicts["guess"].isin(shown)]
    counts = pd.crosstab(inside["truth"], inside["guess"]).reindex(index=shown, columns=shown, fill_value=0)
    shares = counts.div(verdicts["truth"].value_counts().reindex(shown), axis=0).fillna(0).to_numpy()
    with rc_context(STYLE):
        side = 4 + 0.11 * len(shown)
        figure = Figure((side + 1, side), layout="constrained")
        axis = figure.subplots()
        image = axis.imshow(shares, cmap="Blues", norm=PowerNorm(0.6, 0, 1))
        names = [name if len(name) <= 28 else name[:27] + "…" for name in shown]
        axis.set_xticks(range(len(shown)), names, rotation=90, fontsize=8)
        axis.set_yticks(range(len(shown)), names, fontsize=8)
        axis.set(xlabel="predicted", ylabel="true")
        for row, column in np.argwhere(counts.to_numpy()):
            colour = "white" if shares[row, column] > 0.45 else "black"
            size = 8 if len(shown) <= 30 else 5
            axis.text(column, row, str(counts.iat[row, column]), ha="center", va="center", color=colour, fontsize=size)
        figure.colorbar(image, shrink=0.5, format=PercentFormatter(1), label="of the true class's videos")
        return _png(figure), len(shown), len(classes)
