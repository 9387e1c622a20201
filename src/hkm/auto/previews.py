"""The forms in which a model shows an input to people. The report and the plots can draw each."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Picture:
    """RGB bytes, (height, width, 3)."""

    pixels: np.ndarray


@dataclass(frozen=True)
class Trace:
    """Curves over time, (length, channels)."""

    samples: np.ndarray


@dataclass(frozen=True)
class Spectrogram(Trace):
    """A trace that is better seen as its log power, `levels` (bands, frames), with the highest band first.

    `frequencies` are the bands' centres, in cycles a sample.
    """

    levels: np.ndarray
    frequencies: np.ndarray


@dataclass(frozen=True)
class Cells:
    """Names with their values, the most important first. A value that is missing is None."""

    cells: tuple[tuple[str, object], ...]


Preview = Picture | Trace | Cells
