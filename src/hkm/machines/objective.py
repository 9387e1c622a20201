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

    def best_coef(self, centers: np.ndarray, W: np.ndarray) -> np.ndarray:
        """The coefficients of least H. There dH/dc = 0, so `gradient` is also that of H with c solved for."""
        Z, m = project(centers, W), len(centers)
        single, roots = Z.astype(self.X.dtype), np.sqrt(self.task.row_weights)
        # Wide bases are nearly constant. Taking a typical value off each keeps the digits that tell them apart.
        sample = self.X[:: 1 + len(self.X) // 128]
        shift = self.basis.value(project(sample, W), single).mean(axis=0)

        def work(rows: slice) -> np.ndarray:
            values = self.basis.value(project(self.X[rows], W), single)
            D = np.empty((len(values), m + 1 + self.task.targets.shape[1]), values.dtype)
            np.subtract(values, shift, out=D[:, :m])
            D[:, m], D[:, m + 1 :] = 1, self.task.targets[rows]
            if self.task.weights is not None:
                D *= roots[rows, None].astype(D.dtype)
            return D.T @ D

        sums = np.zeros((m + 1 + self.task.targets.shape[1],) * 2)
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
        single, c_single = Z.astype(self.X.dtype), c.astype(self.X.dtype)

        def work(rows: slice) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
            U = project(self.X[rows], at.W)
            values = self.basis.value(U, single)
            errors = values @ c_single + at.coef[-1] - self.task.targets[rows]
            pull = (2 * weights[rows, None] * errors).astype(U.dtype)
            dr = self.basis.slope(U, single, values)
            dr *= np.dot(pull, c_single.T)  # unlike `@`, this uses BLAS for a single output too
            dU, dZ = _through_distances(dr, U, single)
            dcoef = np.vstack([values.T @ pull, pull.sum(axis=0)])
            return np.sum(pull * errors) / 2, dZ, _through_norm(dU, self.X[rows], at.W), dcoef

        B, pairs = self.basis.value(Z, Z), self.alpha * c @ c.T
        H, dZ = float(np.sum(pairs * B)), 2 * _through_distances(pairs * self.basis.slope(Z, Z, B), Z, Z)[1]
        dW, dcoef = np.zeros(at.W.shape), np.vstack([2 * self.alpha * B @ c, np.zeros(c.shape[1])])
        for part in map_tiles(work, spans(len(self.X), self._tile(len(Z)))):
            H, dZ, dW, dcoef = H + part[0], dZ + part[1], dW + part[2], dcoef + part[3]
        return H, Parameters(project(dZ, at.W.T), dW + _through_norm(dZ, at.centers, at.W), dcoef)

    def input_gradients(self, at: Parameters) -> np.ndarray:
        """The gradient in x of each output, at a few hundred of the rows: one vector (d,) per row and output."""
        count = max(20, min(500, 4000 // at.coef.shape[1]))
        U, Z = project(self.X[:: 1 + len(self.X) // count], at.W), project(at.centers, at.W)
        slopes = self.basis.slope(U, Z, self.basis.value(U, Z))
        return np.vstack([project(_through_distances(slopes * c, U, Z)[0], at.W.T) for c in at.coef[:-1].T])

    def loss(self, at: Parameters) -> float:
        """The task's own loss, which has no penalty."""
        Z = project(at.centers, at.W).astype(self.X.dtype)

        def work(rows: slice) -> np.ndarray:
            return self.basis.value(project(self.X[rows], at.W), Z) @ at.coef[:-1] + at.coef[-1]

        return self.task.loss(stack_tiles(work, self.task.targets.shape, self._tile(len(Z)), dtype=np.float64))

    def _tile(self, m: int) -> int:
        return rows_per_tile(self.X.itemsize * (m + self.X.shape[1]), ideal_bytes=max(8e5, 4 * m * m))


def _through_distances(dr: np.ndarray, U: np.ndarray, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The derivatives in U and Z, from those in r_ia = |u_i - z_a|²."""
    by_row = dr @ np.column_stack([Z, np.ones(len(Z), Z.dtype)])
    by_column = dr.T @ np.column_stack([U, np.ones(len(U), U.dtype)])
    return 2 * (by_row[:, -1:] * U - by_row[:, :-1]), 2 * (by_column[:, -1:] * Z - by_column[:, :-1])


def _through_norm(dU: np.ndarray, X: np.ndarray, W: np.ndarray) -> np.ndarray:
    """The derivative in W, from that in U = project(X, W)."""
    return dU.T @ X if W.ndim == 2 else np.einsum("ij,ij->j", dU, X).reshape(len(W), -1).sum(axis=1)
