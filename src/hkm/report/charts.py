"""The report's charts, as SVG in data addresses. They hold no user's text: that stays in the page."""

import base64
import io
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

BLUE, GREY = "#2563eb", "#94a3b8"
PALETTE = (BLUE, "#dc2626", "#059669", "#d97706", "#7c3aed", "#0891b2")

_SHOWN_POINTS = 1500
_STYLE: Any = {
    "font.size": 9.5,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#cbd5e1",
    "axes.labelcolor": "#475569",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-5, 9),
    "axes.formatter.useoffset": False,
    "grid.color": "#eef2f7",
    "xtick.color": "#64748b",
    "ytick.color": "#64748b",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "svg.hashsalt": "hkm",
}


def data_address(media: str, content: bytes) -> str:
    return f"data:{media};base64,{base64.b64encode(content).decode()}"


def chart(draw: Callable[..., None]) -> Callable[..., str]:
    """Turn a function that draws on axes into one that returns the picture."""

    @wraps(draw)
    def picture(*arguments: Any) -> str:
        with rc_context(_STYLE):
            figure, file = Figure(figsize=(5.2, 3.1), layout="constrained"), io.BytesIO()
            draw(figure.subplots(), *arguments)
            figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return data_address("image/svg+xml", file.getvalue())

    return picture


@chart
def reliability_chart(axes: Axes, counts: np.ndarray, stated: np.ndarray, found: np.ndarray) -> None:
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    axes.scatter(stated, found, 12 + 220 * np.sqrt(counts / counts.sum()), BLUE, alpha=0.8, linewidths=0, clip_on=False)
    axes.set(xlim=(0, 1.03), ylim=(0, 1.05), xlabel="Stated probability", ylabel="Share that was right")
    axes.set_yticks(np.linspace(0.2, 1, 5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@chart
def roc_chart(axes: Axes, labels: list[tuple[np.ndarray, np.ndarray]], weights: np.ndarray | None) -> None:
    """A curve for each label's truths and probabilities, in the colours of `PALETTE`."""
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    for label, colour in zip(labels, PALETTE):
        axes.plot(*roc_curve(*label, sample_weight=weights)[:2], color=colour, linewidth=1.8, clip_on=False)
    _in_percent(axes, "False alarms", "Recall")


@chart
def precision_recall_chart(axes: Axes, labels: list[tuple[np.ndarray, np.ndarray]], weights: np.ndarray | None) -> None:
    for (truths, chances), colour in zip(labels, PALETTE):
        precision, recall, _ = precision_recall_curve(truths, chances, sample_weight=weights)
        axes.step(
            recall, np.append(precision[:-1], precision[-2]), where="post", color=colour, linewidth=1.8, clip_on=False
        )
        axes.axhline(np.average(truths, weights=weights), linestyle="--", color=colour, alpha=0.4, linewidth=1)
    _in_percent(axes, "Recall", "Precision")


def _in_percent(axes: Axes, across: str, up: str) -> None:
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel=across, ylabel=up)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@chart
def curve_chart(axes: Axes, counts: np.ndarray, scores: np.ndarray, interval: tuple[float, float], share: bool) -> None:
    axes.plot(counts, scores, "o-", color=BLUE, linewidth=2, markersize=5)
    axes.vlines(counts[-1], max(interval[0], scores.min() - 1), interval[1], color=BLUE, alpha=0.25, linewidth=8)
    axes.set(xscale="log", xlabel="Labelled examples", ylabel="Accuracy" if share else "R²")
    axes.set_xticks(counts, [f"{count:,.0f}" for count in counts])
    axes.minorticks_off()
    if share:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


@chart
def agreement_chart(axes: Axes, given: np.ndarray, predicted: np.ndarray) -> None:
    step = len(given) // _SHOWN_POINTS + 1
    axes.plot([given.min(), given.max()], [given.min(), given.max()], "--", color=GREY, linewidth=1)
    axes.plot(predicted[::step], given[::step], "o", color=BLUE, alpha=0.4, markersize=4, markeredgewidth=0)
    axes.locator_params(axis="x", nbins=5)
    axes.set(xlabel="Predicted when left out", ylabel="Given")


@chart
def errors_chart(axes: Axes, errors: np.ndarray) -> None:
    reach = float(np.quantile(np.abs(errors), 0.99)) * 1.2 or 1.0
    axes.hist(errors.clip(-reach, reach), 31, range=(-reach, reach), color=BLUE, alpha=0.85, rwidth=0.9)
    axes.locator_params(axis="x", nbins=5)
    axes.set(xlabel="Given less predicted", ylabel="Examples")
