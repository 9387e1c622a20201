"""HyperBF's objective and its gradients, in tiles.

H = Σ_i w_i |y_i - Σ_a c_a φ(r(x_i, t_a)) - b|² + alpha Σ_ab c_a·c_b φ(r(t_a, t_b)), where r(x, t) = |W (x - t)|².
W is a matrix (rank, d), or the entries of a diagonal one: (d,), or (1,) for a scalar.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hkm.machines.bases import Basis
from hkm.machines.cholesky import Cholesky
from hkm.machines.task import Task
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans, stack_tiles

_SHIFT_ROWS = 128  # any typical value serves as a shift, so a rough mean is enough
_GRADIENTS = 4000  # input gradients to sample, over all outputs: they only rank columns and directions
_GRADIENT_ROWS = (20, 500)  # the fewest and the most rows at which they are taken
_TILE_BYTES = 8e5  # a tile's bases are passed over several times, so they should stay in cache


class Parameters(NamedTuple):
    """The centres t (m, d), the norm's W, and `coef` (m + 1, outputs): the c_a, then b."""

    centers: np.ndarray
    W: np.ndarray
    coef: np.ndarray


def project(X: np.ndarray, W: np.ndarray) -> np.ndarray:
    """W x for each row, in the precision of `X`."""
    W = W.astype(X.dtype)
    return X @ W.T if W.ndim == 2 else X * W


@dataclass(frozen=True)
class Objective:
    """Tiles are computed in the precision of `X`, which should be centred, and added up in float64."""

    X: np.ndarray
    task: Task
    basis: Basis
    alpha: float

    def strided(self, most: int) -> np.ndarray:
        """A view of at most `most` evenly spaced rows."""
        return self.X[:: 1 + len(self.X) // most]

    def best_coef(self, centers: np.ndarray, W: np.ndarray) -> np.ndarray:
        """The coefficients of least H. There dH/dc = 0, so `gradient` is also that of H with c solved for."""
        Z, m = project(centers, W), len(centers)
        tile_Z, roots = Z.astype(self.X.dtype), np.sqrt(self.task.row_weights)
        width = m + 1 + self.task.targets.shape[1]
        # Wide bases are nearly constant. Taking a typical value off each keeps the digits that tell them apart.
        sample = self.strided(_SHIFT_ROWS)
        shift = self.basis.value(project(sample, W), tile_Z).mean(axis=0)

        def work(rows: slice) -> np.ndarray:
            values = self.basis.value(project(self.X[rows], W), tile_Z)
            D = np.empty((len(values), width), values.dtype)  # the shifted bases, a column of ones, the targets
            np.subtract(values, shift, out=D[:, :m])
            D[:, m] = 1
            D[:, m + 1 :] = self.task.targets[rows]
            if self.task.weights is not None:
                D *= roots[rows, None].astype(D.dtype)
            return D.T @ D

        sums = np.zeros((width, width))
        for part in map_tiles(work, spans(len(self.X), self._tile(m))):
            sums += part
        normal = sums[: m + 1, : m + 1].copy()
        normal[:m, :m] += self.alpha * self.basis.value(Z, Z)
        system = Cholesky(normal, self.X.dtype)
        system.factor(np.zeros(m + 1))
        coef = system.solve(sums[: m + 1, m + 1 :])
        coef[m] -= shift @ coef[:m]
        return coef

    def gradient(self, at: Parameters) -> tuple[float, Parameters]:
        """H, and its derivatives in each parameter."""
        Z, c, weights = project(at.centers, at.W), at.coef[:-1], self.task.row_weights
        tile_Z, tile_c = Z.astype(self.X.dtype), c.astype(self.X.dtype)

        def work(rows: slice) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
            U = project(self.X[rows], at.W)
            values = self.basis.value(U, tile_Z)
            errors = values @ tile_c + at.coef[-1] - self.task.targets[rows]
            pull = (2 * weights[rows, None] * errors).astype(U.dtype)
            dr = self.basis.slope(U, tile_Z, values)
            dr *= np.dot(pull, tile_c.T)  # unlike `@`, this uses BLAS for a tile_Z output too
            dU, dZ = _through_distances(dr, U, tile_Z)
            dcoef = np.vstack([values.T @ pull, pull.sum(axis=0)])
            return np.sum(pull * errors) / 2, dZ, _through_norm(dU, self.X[rows], at.W), dcoef

        # The penalty's part comes first. A centre stands on both sides of it, hence the factors of 2.
        B, pairs = self.basis.value(Z, Z), self.alpha * c @ c.T
        H = float(np.sum(pairs * B))
        dZ = 2 * _through_distances(pairs * self.basis.slope(Z, Z, B), Z, Z)[1]
        dW = np.zeros(at.W.shape)
        dcoef = np.vstack([2 * self.alpha * B @ c, np.zeros(c.shape[1])])
        for tile_H, tile_dZ, tile_dW, tile_dcoef in map_tiles(work, spans(len(self.X), self._tile(len(Z)))):
            H = H + tile_H
            dZ = dZ + tile_dZ
            dW = dW + tile_dW
            dcoef = dcoef + tile_dcoef
        return H, Parameters(project(dZ, at.W.T), dW + _through_norm(dZ, at.centers, at.W), dcoef)

    def input_gradients(self, at: Parameters) -> np.ndarray:
        """The gradient in x of each output, at a few hundred of the rows: one vector (d,) per row and output."""
        count = int(np.clip(_GRADIENTS // at.coef.shape[1], *_GRADIENT_ROWS))
        U, Z = project(self.strided(count), at.W), project(at.centers, at.W)
        slopes = self.basis.slope(U, Z, self.basis.value(U, Z))
        return np.vstack([project(_through_distances(slopes * c, U, Z)[0], at.W.T) for c in at.coef[:-1].T])

    def loss(self, at: Parameters) -> float:
        """The task's own loss, which has no penalty."""
        Z = project(at.centers, at.W).astype(self.X.dtype)

        def work(rows: slice) -> np.ndarray:
            return self.basis.value(project(self.X[rows], at.W), Z) @ at.coef[:-1] + at.coef[-1]

        return self.task.loss(stack_tiles(work, self.task.targets.shape, self._tile(len(Z)), dtype=np.float64))

    def _tile(self, m: int) -> int:
        """Rows in a tile, which is no smaller than the (m, m) sum that it returns."""
        return rows_per_tile(self.X.itemsize * (m + self.X.shape[1]), ideal_bytes=max(_TILE_BYTES, 4 * m * m))


def _through_distances(dr: np.ndarray, U: np.ndarray, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The derivatives in U and Z, from those in r_ia = |u_i - z_a|²."""
    by_row = dr @ np.column_stack([Z, np.ones(len(Z), Z.dtype)])
    by_column = dr.T @ np.column_stack([U, np.ones(len(U), U.dtype)])
    return 2 * (by_row[:, -1:] * U - by_row[:, :-1]), 2 * (by_column[:, -1:] * Z - by_column[:, :-1])


def _through_norm(dU: np.ndarray, X: np.ndarray, W: np.ndarray) -> np.ndarray:
    """The derivative in W, from that in U = project(X, W)."""
    if W.ndim == 2:
        return dU.T @ X
    by_column = np.einsum("ij,ij->j", dU, X)
    return by_column.reshape(len(W), -1).sum(axis=1)  # a scalar W collects all columns
