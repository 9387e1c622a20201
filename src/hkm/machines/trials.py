"""The settings that were tried on some examples, and how much choosing among them flatters the winner."""

from typing import NamedTuple

import numpy as np

from hkm.runtime.sampling import generator

_DRAWS = 200  # of the bootstrap; only their mean is used, which is then known to 7% of their spread


class _Contest(NamedTuple):
    rows: int
    sizes: np.ndarray  # the weight of each unit
    candidates: list[np.ndarray]  # for each, the summed losses and errors of each unit: (2, units)


class Trials:
    """A contest holds the candidates that were judged on the same rows. Any thread may add to it."""

    def __init__(self) -> None:
        self._contests: dict[tuple[str, int, int], _Contest] = {}

    def add(
        self, contest: tuple[str, int], losses: np.ndarray, errors: np.ndarray, weights: np.ndarray, units: np.ndarray
    ) -> None:
        """Record a candidate's `losses`, by which it is chosen, and its `errors`, by which it is reported.

        `contest` is what is being chosen and a number that identifies the rows. All arrays have a value per row.
        Rows of one of the `units`, which count from 0, are not independent.
        """
        sizes = np.bincount(units, weights)
        sums = np.stack([np.bincount(units, weights * part) for part in (losses, errors)])
        if np.isfinite(sums).all():
            entered = self._contests.setdefault((*contest, len(sizes)), _Contest(len(units), sizes, []))
            entered.candidates.append(sums)

    def clear(self) -> None:
        """Forget the candidates so far, as when all choices are made again."""
        self._contests.clear()

    def optimism(self, count: int) -> float:
        """How far the winners' mean error on `count` rows is expected to lie below that on new ones.

        By the bootstrap: choose again on resampled units, and see how much worse that choice does on all of them.
        Of contests that chose the same thing only the largest counts, by the share of the rows that it saw.
        """
        largest: dict[str, list[tuple[int, float]]] = {}
        for (choice, _, _), (rows, sizes, candidates) in self._contests.items():
            if len(candidates) > 1:
                largest.setdefault(choice, []).append((rows, _optimism(sizes, candidates) * min(rows / count, 1)))
        return sum(sorted(max(contests)[1] for contests in largest.values()))


def _optimism(sizes: np.ndarray, candidates: list[np.ndarray]) -> float:
    ordered = sorted(candidates, key=lambda sums: sums.sum(axis=1).tolist())  # threads add them in any order
    losses, errors = np.stack(ordered, axis=2)
    draws = generator(0).exponential(size=(_DRAWS, len(sizes)))  # the Bayesian bootstrap: none is empty
    chosen = np.argmin(draws @ losses, axis=1)
    gains = errors.sum(axis=0) / sizes.sum() - draws @ errors / (draws @ sizes)[:, None]
    excess = gains[np.arange(_DRAWS), chosen] - gains.mean(axis=0)[chosen]
    return max(float(np.mean(excess)), 0.0)
