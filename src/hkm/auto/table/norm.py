"""A table's learned norm, as a map from encoded rows to the coordinates that the kernel compares."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from hkm.auto.table.kernel import MixedLaplace
from hkm.kernels.distances import median_distance
from hkm.runtime.codec import stored

Parameters = dict[str, np.ndarray]

PIECES = 16
MOST_BENT = 256  # past this many coordinates, bends and a city-block part cost more than they give
FULL_RANK_MOST = 64
LOW_RANK = 16
_SAMPLE = 2000
_START_DISTANCE = 0.7
_START_BLOCKS = 0.3
_WHITENING_FLOOR = 0.01
_EVENING_FLOOR = 1e-4


@dataclass(frozen=True)
class Placed:
    """Rows `X`, and for each of their bent coordinates the knot below it and how far it is towards the next."""

    X: np.ndarray
    knots: np.ndarray
    shares: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Placed":
        return Placed(self.X[rows], self.knots[rows], self.shares[rows])


@stored
@dataclass(frozen=True)
class TableNorm:
    """x becomes s = scales * bend(x), and then (s + s @ into @ onto, weights * s[apart]).

    `bend` is rising and piecewise linear on each coordinate in `bent`, taking its row of `knots` to its row of
    `levels`, and leaves the others alone. The kernel is Euclidean in the first part and city-block in the second.
    """

    bent: np.ndarray
    knots: np.ndarray
    levels: np.ndarray
    scales: np.ndarray
    into: np.ndarray
    onto: np.ndarray
    apart: np.ndarray
    weights: np.ndarray

    @property
    def width(self) -> int:
        """The number of coordinates that a row becomes."""
        return len(self.scales) + len(self.apart)

    @property
    def kernel(self) -> MixedLaplace:
        return MixedLaplace(len(self.scales))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.mix(self.stretch(self.place(X)))

    def place(self, X: np.ndarray) -> Placed:
        below, shares = np.empty((len(X), len(self.bent)), np.intp), np.empty((len(X), len(self.bent)), X.dtype)
        for index, (values, knots) in enumerate(zip(X[:, self.bent].T, self.knots)):
            piece = np.searchsorted(knots[1 : knots.argmax()], values)
            below[:, index] = index * len(knots) + piece
            shares[:, index] = (values - knots[piece]) / (knots[piece + 1] - knots[piece])
        return Placed(X, below, shares)

    def stretch(self, rows: Placed) -> np.ndarray:
        """s."""
        levels, stretched = self.levels.ravel().astype(rows.X.dtype), rows.X.copy()
        low = levels[rows.knots]
        stretched[:, self.bent] = low + rows.shares * (levels[rows.knots + 1] - low)
        stretched *= self.scales.astype(rows.X.dtype)
        return stretched

    def mix(self, S: np.ndarray) -> np.ndarray:
        into, onto, weights = (part.astype(S.dtype) for part in (self.into, self.onto, self.weights))
        return np.hstack([S + S @ into @ onto, S[:, self.apart] * weights])

    def influence(self, X: np.ndarray) -> np.ndarray:
        """For each coordinate, how far a change of one standard deviation over the rows `X` moves a row."""
        lengths = np.sqrt(1 + np.einsum("ij,ij->i", self.into, self.into + 2 * self.onto.T).clip(-1))
        lengths[self.apart] += self.weights
        return lengths * self.stretch(self.place(X)).std(axis=0)


class NormFamily:
    """The norms for rows like `X`, by parameters that are all zero for a plain Euclidean and city-block norm.

    "scale", "column" and "coordinate" add up to the logarithm of `scales`; `sources` says which column each
    coordinate comes from. "blocks" and "block_column" do so for `weights`. "bend" is the logarithm of each piece's
    slope, and "mix" is `into` in whitened coordinates, where near-copies of a column are easy to tell apart.
    "white" at 1 gives the principal directions equal variance, as spectra and other smooth rows need.
    """

    def __init__(self, X: np.ndarray, sources: np.ndarray, seed: int) -> None:
        width = X.shape[1]
        sample = X[np.random.default_rng(seed).permutation(len(X))[:_SAMPLE]]
        ranked = np.quantile(sample, np.linspace(0, 1, PIECES + 1), axis=0, method="nearest").T
        knots = [np.unique(row) for row in ranked]
        bent = [index for index, row in enumerate(knots) if len(row) > 2]
        self.bent = np.array(bent if len(bent) <= MOST_BENT else [], np.intp)
        padded = [np.pad(knots[index], (0, PIECES + 1 - len(knots[index])), "edge") for index in self.bent]
        self.knots = np.array(padded, np.float64).reshape(-1, PIECES + 1)
        self.apart = np.arange(width) if width <= MOST_BENT else self.bent
        self.sources, self.columns = sources, int(sources.max()) + 1
        self.unit = _START_DISTANCE / median_distance(sample, most=300)

        centred = (sample - sample.mean(axis=0)).astype(np.float64)
        rank = min(width if width <= FULL_RANK_MOST else LOW_RANK, len(sample))
        _, singular, self.onto = randomized_svd(centred, rank, n_iter=2, random_state=seed)
        variances = singular**2 * width / max(np.sum(centred**2), 1e-30)
        self.gains = (variances + _WHITENING_FLOOR) ** -0.5 - 1
        self.evening = -np.log(variances + _EVENING_FLOOR) / 2

    def start(self) -> Parameters:
        shapes = {
            "scale": (1,),
            "column": (self.columns,),
            "coordinate": self.sources.shape,
            "blocks": (1,),
            "block_column": (self.columns,),
            "bend": (len(self.bent), PIECES),
            "mix": self.onto.T.shape,
            "white": (1,),
        }
        return {name: np.zeros(shape) for name, shape in shapes.items()}

    def norm(self, given: Parameters) -> TableNorm:
        spans = self.knots[:, -1:] - self.knots[:, :1]
        levels = self.knots[:, :1] + spans * np.cumsum(np.insert(self._shares(given), 0, 0, axis=1), axis=1)
        scales = self.unit * np.exp(given["scale"] + given["column"][self.sources] + given["coordinate"])
        weights = np.exp(given["blocks"] + given["block_column"][self.sources[self.apart]])
        weights *= _START_BLOCKS / np.sqrt(self.columns)
        into = self._whiten(given["mix"]) + self.onto.T * np.expm1(given["white"] * self.evening)
        return TableNorm(self.bent, self.knots, levels, scales, into, self.onto, self.apart, weights)

    def gradient(self, given: Parameters, norm: TableNorm, rows: Placed, S: np.ndarray, dZ: np.ndarray) -> Parameters:
        """The chain rule from dL/dZ, for Z = norm.mix(S) and S = norm.stretch(rows), back to the parameters."""
        euclidean, blocks = dZ[:, : S.shape[1]], dZ[:, S.shape[1] :] * norm.weights.astype(S.dtype)
        mixed = euclidean @ norm.onto.T.astype(S.dtype)
        dS = euclidean + mixed @ norm.into.T.astype(S.dtype)
        dS[:, self.apart] += blocks
        scales, weights = np.einsum("ij,ij->j", dS, S), np.einsum("ij,ij->j", blocks, S[:, self.apart])

        into = S.T @ mixed
        bent, knots = dS[:, self.bent], rows.knots.ravel()
        upper = bent * rows.shares
        levels = np.bincount(knots, (bent - upper).ravel(), self.knots.size)
        levels = (levels + np.bincount(knots + 1, upper.ravel(), self.knots.size)).reshape(self.knots.shape)
        rises = np.cumsum(levels[:, :0:-1], axis=1)[:, ::-1] * np.diff(norm.levels) * norm.scales[self.bent, None]
        return {
            "scale": scales.sum(keepdims=True),
            "column": np.bincount(self.sources, scales),
            "coordinate": scales,
            "blocks": weights.sum(keepdims=True),
            "block_column": np.bincount(self.sources[self.apart], weights, self.columns),
            "bend": rises - self._shares(given) * rises.sum(axis=1, keepdims=True),
            "mix": self._whiten(into),
            "white": np.sum(into * self.onto.T * self.evening * np.exp(given["white"] * self.evening))[None],
        }

    def _shares(self, given: Parameters) -> np.ndarray:
        """Each piece's part of its coordinate's range."""
        rises = np.diff(self.knots) * np.exp(given["bend"])
        return rises / rises.sum(axis=1, keepdims=True)

    def _whiten(self, directions: np.ndarray) -> np.ndarray:
        return directions + self.onto.T @ (self.gains[:, None] * (self.onto @ directions))
