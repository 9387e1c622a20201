"""A picture of a density of one or two columns."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hkm.density.parzen import ParzenDensity
from hkm.runtime.atomic import replacing
from hkm.runtime.errors import InputError
from hkm.runtime.sampling import draw_rows

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")

_SHOWN_ROWS = 2000
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}


def figure_format(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower().lstrip(".")
    if suffix not in FORMATS:
        raise InputError(f"Cannot tell what kind of picture {path} should be. End its name in .png, .svg or .pdf.")
    return suffix


def plot_density(density: ParzenDensity, names: Sequence[str], path: str | os.PathLike[str]) -> None:
    """Draw a curve over a rug of the rows, or shaded contours under a scatter of them. `names` label the axes."""
    with rc_context(_PLAIN_TEXT), replacing(path) as draft:
        figure = Figure(figsize=(6.4, 4.4), dpi=120, layout="constrained")
        axes = figure.subplots()
        shown = density.points_[draw_rows(len(density.points_), _SHOWN_ROWS)]
        ticks = _ticks(density, 4096 if len(names) == 1 else 160)
        (_curve if len(names) == 1 else _contours)(axes, density, ticks, shown)
        axes.set(xlim=ticks[0][[0, -1]], xlabel=names[0], ylabel=[*names, "density"][1])
        if (beyond := np.any([(x < t[0]) | (x > t[-1]) for x, t in zip(density.points_.T, ticks)], axis=0)).any():
            axes.set_title(f"Rows outside the picture: {np.count_nonzero(beyond):,}", fontsize="small")
        figure.savefig(draft, format=figure_format(path))


def _ticks(density: ParzenDensity, count: int) -> list[np.ndarray]:
    """Places along each axis that span the rows and their windows, but not outliers that would squash the rest."""
    ticks = []
    for column, (values, width) in enumerate(zip(density.points_.T, density.bandwidth_)):
        least, low, high, most = np.quantile(values, (0, 0.025, 0.975, 1), method="nearest")
        margin = width * (3 if density.window == "gaussian" else 1.1)
        ends = np.array([max(least, low - 2 * (high - low)) - margin, min(most, high + 2 * (high - low)) + margin])
        first, last = ends if density.bounds_ is None else ends.clip(*density.bounds_[column])
        ticks.append(np.linspace(first, last, count))
    return ticks


def _curve(axes: Axes, density: ParzenDensity, ticks: list[np.ndarray], shown: np.ndarray) -> None:
    heights = np.exp(density.score_samples(ticks[0][:, None]))
    axes.plot(ticks[0], heights)
    axes.fill_between(ticks[0], heights, alpha=0.2, linewidth=0)
    axes.plot(shown[:, 0], np.zeros(len(shown)), "|", color="black", alpha=0.3)


def _contours(axes: Axes, density: ParzenDensity, ticks: list[np.ndarray], shown: np.ndarray) -> None:
    across, up = np.meshgrid(*ticks)
    heights = np.exp(density.score_samples(np.column_stack([across.ravel(), up.ravel()]))).reshape(up.shape)
    axes.figure.colorbar(axes.contourf(across, up, heights, levels=12, cmap="Blues"), label="density")
    axes.plot(*shown.T, ".", color="black", markersize=2, alpha=0.5)
    axes.set_ylim(ticks[1][0], ticks[1][-1])
