"""Window shapes. Each is a function of a radius, at bandwidth one, and integrates to one in any dimension."""

from dataclasses import dataclass
from math import inf, lgamma, log, pi, sqrt

import numpy as np

from hkm.runtime.errors import check_choice

GAUSSIAN, CUBE, EPANECHNIKOV, TRIANGULAR = range(4)
WINDOWS = ("gaussian", "cube", "epanechnikov", "triangular")


def log_ball(dimension: int) -> float:
    """The log of the volume of the unit ball."""
    return dimension / 2 * log(pi) - lgamma(dimension / 2 + 1)


@dataclass(frozen=True)
class Window:
    """exp(-r²/2), 1 for r <= 1/2, 1 - r² or 1 - r. The cube's r is the largest coordinate; the others' is Euclidean."""

    shape: int
    dimension: int

    @classmethod
    def named(cls, name: object, dimension: int) -> "Window":
        return cls(WINDOWS.index(check_choice("window", name, WINDOWS)), dimension)

    @property
    def radius(self) -> float:
        """Where the window ends."""
        return {GAUSSIAN: inf, CUBE: 0.5, EPANECHNIKOV: 1.0, TRIANGULAR: 1.0}[self.shape]

    @property
    def log_peak(self) -> float:
        """The log of the height at the centre."""
        d = self.dimension
        peaks = {
            GAUSSIAN: -d / 2 * log(2 * pi),
            CUBE: 0.0,
            EPANECHNIKOV: log(d / 2 + 1) - log_ball(d),
            TRIANGULAR: log(d + 1) - log_ball(d),
        }
        return peaks[self.shape]

    @property
    def deviation(self) -> float:
        """The standard deviation of each coordinate."""
        d = self.dimension
        variances = {GAUSSIAN: 1, CUBE: 1 / 12, EPANECHNIKOV: 1 / (d + 4), TRIANGULAR: (d + 1) / ((d + 2) * (d + 3))}
        return sqrt(variances[self.shape])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` points that have the window for their density."""
        if self.shape == CUBE:
            return rng.uniform(-0.5, 0.5, (count, self.dimension))
        points = rng.standard_normal((count, self.dimension))
        if self.shape == GAUSSIAN:
            return points
        power = 2 if self.shape == EPANECHNIKOV else 1
        radii = rng.beta(self.dimension / power, 2, count) ** (1 / power)
        return points * (radii / np.linalg.norm(points, axis=1))[:, None]
