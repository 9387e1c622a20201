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
class Cells:
    """Names with their values, the most important first. A value that is missing is None."""

    cells: tuple[tuple[str, object], ...]


Preview = Picture | Trace | Cells
