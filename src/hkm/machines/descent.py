"""Two minimisers of HyperBF's objective. Each shows every iterate to a `Watch`, which keeps the best."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from hkm.machines.objective import Objective, Parameters
from hkm.runtime.sampling import generator

_PATIENCE = 20  # steps without a gain on the hold-out, whose loss does not fall steadily
_LEAST_GAIN = 1e-3  # of that loss, for a step to count as a gain
_LBFGS = {
    "maxcor": 20,  # twice SciPy's history, which costs little beside an evaluation
    "gtol": 1e-9,  # the objective is scaled to start at 1, so its gradient is small: the hold-out decides
    "ftol": 1e-7,  # about the last digit of float32 tiles
    "maxls": 10,  # a longer line search only chases rounding noise
}
_FIRST_DT = 1e-3  # cautious, since no curvature has been met yet
_DT_GROWTH = 1.5  # at most, in a step: the curvature along one step is a noisy guide
_MAX_DT = 1e3  # where the objective is flat
_COOLING = 1.25  # the noise is gone after four fifths of the steps, and the rest settle into a minimum


@dataclass
class Watch:
    """Judges iterates by their loss on the `held` rows, or by the objective itself if there are none."""

    held: Objective | None
    advance: Callable[[float], None]
    best: Parameters
    least: float = np.inf
    seen: int = 0
    stale: int = 0

    def see(self, at: Parameters, H: float) -> None:
        loss = H if self.held is None else self.held.loss(at)
        gained = loss < (1 - _LEAST_GAIN) * self.least
        self.stale = 0 if gained or self.held is None else self.stale + 1
        if loss < self.least:
            self.best, self.least = at, loss
        self.advance(min(self.seen, 1))  # the starting point is no step
        self.seen += 1


class _Coordinates:
    """Parameters as one vector, in `units` that even out the curvature. A part whose unit is 0 stays as it starts."""

    def __init__(self, start: Parameters, units: tuple[float, float, float]) -> None:
        self.start, self.units = start, units
        self.sizes = [part.size if unit else 0 for part, unit in zip(start, units)]

    def parameters(self, vector: np.ndarray) -> Parameters:
        moves = np.split(vector, np.cumsum(self.sizes)[:-1])
        parts = []
        for part, unit, move in zip(self.start, self.units, moves):
            parts.append(part + unit * move.reshape(part.shape) if unit else part)
        return Parameters(*parts)

    def slope(self, gradient: Parameters) -> np.ndarray:
        return np.concatenate([unit * part.ravel() for part, unit in zip(gradient, self.units) if unit])


def lbfgs(objective: Objective, watch: Watch, steps: int, move_centers: bool) -> None:
    """Variable projection: L-BFGS on the centres and the norm, with the coefficients solved for at every point."""
    space = _Coordinates(watch.best, _units(watch.best, move_centers, coef_unit=0))
    latest, first = watch.best, objective.gradient(watch.best)[0] or 1.0
    watch.see(latest, 1.0)

    def value_and_slope(vector: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal latest
        centers, W, _ = space.parameters(vector)
        latest = Parameters(centers, W, objective.best_coef(centers, W))
        H, gradient = objective.gradient(latest)
        return H / first, space.slope(gradient) / first

    def after_step(intermediate_result: optimize.OptimizeResult) -> None:
        watch.see(latest, intermediate_result.fun)
        if watch.stale >= _PATIENCE:
            raise StopIteration

    options = {"maxiter": steps, **_LBFGS}
    start = np.zeros(sum(space.sizes))
    optimize.minimize(value_and_slope, start, jac=True, method="L-BFGS-B", callback=after_step, options=options)


def langevin(objective: Objective, watch: Watch, steps: int, move_centers: bool, noise: float, seed: int) -> None:
    """θ ← θ - dt ∇H + s √dt ξ on all parameters, with s falling to zero.

    At first s is such that, in equilibrium, H would lie the share `noise` of its starting value above a minimum.
    dt follows the inverse of the curvature met along the last step.
    """
    start, rng = watch.best, generator(seed)
    coef_unit = _rms(start.coef[:-1]) / np.sqrt(len(start.centers))
    space = _Coordinates(start, _units(start, move_centers, coef_unit))
    H, gradient = objective.gradient(start)
    first, vector = H or 1.0, np.zeros(sum(space.sizes))
    slope, dt = space.slope(gradient) / first, _FIRST_DT
    watch.see(start, H)
    for step in range(1, steps + 1):
        spread = 2 * np.sqrt(noise / len(vector)) * max(0, 1 - _COOLING * step / steps)
        move = spread * np.sqrt(dt) * rng.standard_normal(len(vector)) - dt * slope
        vector += move
        at = space.parameters(vector)
        H, gradient = objective.gradient(at)
        watch.see(at, H)
        change = space.slope(gradient) / first - slope
        slope += change
        inverse_curvature = abs(move @ change) / (change @ change) if change.any() else dt
        dt = min(inverse_curvature, _DT_GROWTH * dt, _MAX_DT)


def _units(start: Parameters, move_centers: bool, coef_unit: float) -> tuple[float, float, float]:
    """An entry of W acts on every centre at once, so it takes smaller steps."""
    width = np.sqrt(np.sum(start.W**2) / (start.centers.shape[1] if start.W.size > 1 else 1))
    return float(move_centers), 2 * width / np.sqrt(len(start.centers)), coef_unit


def _rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(array**2)))
