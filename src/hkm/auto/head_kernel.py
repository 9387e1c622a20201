"""A head's Gaussian kernel on features that are kept as bytes, and the rows that it is asked about."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hkm.auto.scaler import Scaler, tile_side
from hkm.kernels.base import Kernel, Rows
from hkm.runtime.source import Source
from hkm.runtime.tiles import spans


class Pool(NamedTuple):
    """The bytes `kept` of the sorted training `rows`, and their squared norms."""

    rows: np.ndarray
    kept: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True)
class KeptRows:
    """The training `rows`, prepared for a `KeptGaussian`. Those outside the `pool` are made anew from `features`."""

    scaler: Scaler
    features: Source
    pool: Pool
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: slice | np.ndarray) -> Rows:
        rows, pool = self.rows[places], self.pool
        at = np.minimum(np.searchsorted(pool.rows, rows), len(pool.rows) - 1)
        kept, squares = pool.kept[at], pool.squares[at]
        if len(absent := np.flatnonzero(pool.rows[at] != rows)):
            kept[absent] = self.scaler.to_bytes(self.features[rows[absent]])
            squares[absent] = self.scaler.squares(kept[absent])
        return Rows((kept, squares))


class KeptGaussian(Kernel):
    """exp(-gamma r²). Prepared inputs are `Rows` of bytes and of their squared norms."""

    def __init__(self, scaler: Scaler, gamma: float) -> None:
        self.scaler, self.gamma = scaler, gamma

    def block(self, A: Rows, B: Rows) -> np.ndarray:
        (left, left_squares), (right, right_squares) = A.parts, B.parts
        products = np.empty((len(A), len(B)), np.float32)
        for columns in spans(len(B), self.tile_size(B)):
            same = B is A and columns.stop - columns.start == len(A)
            products[:, columns] = self.scaler.kept_products(left, left if same else right[columns])
        return gaussian_of(products, left_squares, right_squares, self.gamma)

    def block_diag(self, A: Rows) -> np.ndarray:
        return np.ones(len(A), np.float32)

    def cost(self, A: Rows) -> float:
        return np.inf  # no entry is worth computing twice

    def tile_size(self, A: Rows) -> int:
        return tile_side(len(A), len(self.scaler.mean))


def gaussian_of(products: np.ndarray, left: np.ndarray, right: np.ndarray, gamma: float) -> np.ndarray:
    """Turn dot `products` into exp(-gamma r²) in place, given the squared norms on each side."""
    products *= products.dtype.type(2 * gamma)
    products -= (gamma * left[:, None]).astype(products.dtype)
    products -= (gamma * right).astype(products.dtype)
    return np.exp(np.minimum(products, 0, out=products), out=products)
