"""A picture of where the evidence for some predictions lies: red for, blue against."""

import os
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hkm.auto.previews import Picture, Spectrogram, Trace
from hkm.report.density import figure_format
from hkm.runtime.atomic import replacing

MOST_PANELS = 48

_ACROSS, _COLUMNS_SHOWN = 4, 10


def plot_evidence(
    model: Any,
    X: Any,
    panels: Sequence[tuple[int, str, np.ndarray]],
    columns: Sequence[str] | None,
    path: str | os.PathLike[str],
) -> None:
    """Save an `evidence_figure`."""
    with evidence_figure(model, X, panels, columns) as figure, replacing(path) as draft:
        figure.savefig(draft, format=figure_format(path))


@contextmanager
def evidence_figure(
    model: Any, X: Any, panels: Sequence[tuple[int, str, np.ndarray]], columns: Sequence[str] | None
) -> Iterator[Figure]:
    """A panel for each row of `X`, title and evidence. `columns` name the evidence's parts, if they have names."""
    across, down = min(len(panels), _ACROSS), -(-len(panels) // _ACROSS)
    previews = model.previews(X, np.array([row for row, _, _ in panels]))
    with rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 8}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(3.8 * across, 2.5 * down), dpi=110, layout="constrained")
        for place, ((_, title, evidence), preview) in enumerate(zip(panels, previews), 1):
            axes = figure.add_subplot(down, across, place)
            axes.set_title(textwrap.fill(drawable(title if len(title) < 90 else f"...{title[-85:]}"), 50), fontsize=8)
            match preview:
                case Picture(pixels):
                    _beside_image(axes, evidence, pixels)
                case Spectrogram():
                    _beside_spectrogram(axes, evidence, preview)
                case Trace(samples):
                    _behind_series(axes, evidence, samples)
                case _:
                    _bars(axes, evidence.ravel(), columns or [str(part + 1) for part in range(evidence.size)])
        sides = "raises the prediction; blue: lowers it", "for the prediction; blue: against it"
        figure.supxlabel(f"Red: {sides[hasattr(model, 'classes_')]}", fontsize=8)
        yield figure  # to be saved under these settings, by which users' text stays text


def drawable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text)


def _colours(evidence: np.ndarray) -> dict[str, Any]:
    reach = float(np.abs(evidence).max()) or 1.0
    return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}


def _beside_image(axes: Axes, evidence: np.ndarray, pixels: np.ndarray) -> None:
    height, width = pixels.shape[:2]
    right = (1.04 * width, 2.04 * width, height, 0)
    axes.imshow(pixels, extent=(0, width, height, 0))
    axes.imshow(pixels.mean(axis=2), cmap="gray", extent=right)
    axes.imshow(evidence, extent=right, alpha=0.65, interpolation="bilinear", **_colours(evidence))
    axes.set_xlim(0, right[1])
    axes.set_axis_off()


def _beside_spectrogram(axes: Axes, evidence: np.ndarray, preview: Spectrogram) -> None:
    bands = len(preview.levels)
    left, right = (0.0, 1.0, bands - 0.5, -0.5), (1.04, 2.04, bands - 0.5, -0.5)
    axes.imshow(preview.levels, cmap="magma", extent=left, aspect="auto")
    axes.imshow(preview.levels, cmap="gray_r", extent=right, aspect="auto")
    colours = _colours(evidence)
    axes.imshow(np.atleast_2d(evidence), extent=right, aspect="auto", alpha=0.65, interpolation="bilinear", **colours)
    marked = np.unique(np.linspace(0, bands - 1, 4).round().astype(int))
    axes.set_yticks(marked, [f"{frequency:.2g}" for frequency in preview.frequencies[marked]])
    axes.set(xlim=(0, right[1]), xticks=[], xlabel=f"{len(preview.samples):,} samples", ylabel="cycles a sample")
    axes.set_frame_on(False)


def _behind_series(axes: Axes, evidence: np.ndarray, series: np.ndarray) -> None:
    axes.plot(series[:, :6], color="black", linewidth=0.7)
    axes.imshow(
        evidence[None], extent=(0, len(series), *axes.get_ylim()), aspect="auto", alpha=0.65, **_colours(evidence)
    )
    axes.set_yticks([])


def _bars(axes: Axes, evidence: np.ndarray, columns: Sequence[str]) -> None:
    places = np.argsort(np.abs(evidence))[-_COLUMNS_SHOWN:]
    places = places[evidence[places] != 0]  # such as the columns that the model leaves out
    colours = np.where(evidence[places] > 0, "#c0392b", "#2b6cb0")
    axes.barh(
        range(len(places)), evidence[places], color=colours, tick_label=[drawable(columns[at])[:24] for at in places]
    )
