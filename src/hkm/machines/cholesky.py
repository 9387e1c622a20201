"""A positive semidefinite matrix and its Cholesky factor, in the memory of one."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from hkm.runtime.blas import blas_threads
from hkm.runtime.errors import InputError
from hkm.runtime.resources import current
from hkm.runtime.tiles import spans

_MARGINS = (1, 10, 100, 1000)  # multiples of the least ridge to try; a matrix that fails them all is indefinite
_ROUNDING_DEVIATIONS = 4  # rounding errors add up like a random walk, to about √n eps
_LEAST_SHARE = 1e-10  # of a diagonal entry, since even float64 kernels lose some digits to cancellation
_PANEL = 256  # columns at a time: enough for BLAS, and few enough that the triangle's corner wastes little


def least_ridge(diagonal: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The least to add to each diagonal entry, so that rounding in `dtype` leaves a singular matrix definite."""
    rounding = _ROUNDING_DEVIATIONS * np.sqrt(len(diagonal)) * float(np.finfo(np.dtype(dtype).name).eps)
    scales = np.where(diagonal > 0, diagonal, diagonal.max(initial=0) or 1)
    return max(rounding, _LEAST_SHARE) * scales.astype(np.float64)


class Cholesky:
    """Takes over the C-ordered `matrix`. M stays below the diagonal, and L of M + diag(ridge) = L Lᵀ goes above.

    `precision` is the type that M was computed in, where that is not its own.
    """

    def __init__(self, matrix: np.ndarray, precision: DTypeLike | None = None) -> None:
        self.matrix = matrix
        self.precision = matrix.dtype if precision is None else precision
        self.diagonal = matrix.diagonal().copy()
        self.ridge = np.zeros(len(matrix))

    def add_rows(self, rows: np.ndarray) -> None:
        """M += rowsᵀ rows. The factor stays as it is."""
        pivots = self.matrix.diagonal().copy()
        np.fill_diagonal(self.matrix, self.diagonal)
        if (device := current().primitives) is not None:
            device.add_rows(self.matrix, rows)
        else:
            self._call("syrk", 1, rows.T, 1, self.matrix.T, overwrite_c=True)
        self.diagonal = self.matrix.diagonal().copy()
        np.fill_diagonal(self.matrix, pivots)

    def add(self, other: "Cholesky") -> None:
        """M += that of `other`, which was made by `add_rows` alone."""
        self.matrix += other.matrix
        self.diagonal += other.diagonal

    def factor(self, ridge: np.ndarray) -> None:
        """Factor M + diag(ridge). `self.ridge` is what was really added: no less than rounding calls for."""
        for margin in _MARGINS:
            self.ridge = np.maximum(ridge, margin * least_ridge(self.diagonal, self.precision))
            self._mirror()
            np.fill_diagonal(self.matrix, self.diagonal + self.ridge)
            if self._factored() and np.isfinite(self.matrix.diagonal()).all():
                return
        raise InputError(
            f"The kernel matrix is not positive semidefinite, or its values are too large for {self.matrix.dtype}. "
            "Check the kernel and the scale of the inputs, or give a larger alpha."
        )

    def solve(self, B: np.ndarray, count: int | None = None) -> np.ndarray:
        """(M + ridge)⁻¹ B; or that for the first `count` rows and columns alone, with zeros after it."""
        half = self._call("trsm", 1, self.matrix.T, B.astype(self.matrix.dtype, "F"), lower=True, overwrite_b=True)
        half[len(B) if count is None else count :] = 0
        return self._call("trsm", 1, self.matrix.T, half, lower=True, trans_a=True, overwrite_b=True).astype(np.float64)

    def times(self, V: np.ndarray) -> np.ndarray:
        """M V."""
        pivots = self.matrix.diagonal().copy()
        np.fill_diagonal(self.matrix, self.diagonal)
        product = self._call("symm", 1, self.matrix.T, V.astype(self.matrix.dtype, "F"))
        np.fill_diagonal(self.matrix, pivots)
        return product.astype(np.float64)

    def invert(self) -> np.ndarray:
        """Give up the factor for a new upper triangular R = L⁻ᵀ, so that (M + ridge)⁻¹ = R Rᵀ."""
        self.invert_in_place()
        return np.triu(self.matrix)

    def invert_in_place(self) -> None:
        """Put the R of `invert` where the factor was."""
        with blas_threads():
            linalg.get_lapack_funcs("trtri", (self.matrix,))(self.matrix.T, lower=True, overwrite_c=True)

    def upper_rows(self, rows: np.ndarray) -> np.ndarray:
        """A copy of these rows of the upper triangle, for indices of any shape."""
        part = self.matrix[rows]
        part[np.arange(len(self.matrix)) < rows[..., None]] = 0
        return part

    def _factored(self) -> bool:
        if (device := current().primitives) is not None and device.holds(self.matrix):
            return device.factor(self.matrix)
        potrf = linalg.get_lapack_funcs("potrf", (self.matrix,))
        with blas_threads():
            return not potrf(self.matrix.T, lower=True, clean=False, overwrite_a=True)[1]

    def _mirror(self) -> None:
        """Copy M from below the diagonal to above it."""
        panels = spans(len(self.matrix), _PANEL)
        for index, rows in enumerate(panels):
            corner = self.matrix[rows, rows]
            corner[:] = np.where(np.tri(len(corner), dtype=bool), corner, corner.T)
            for columns in panels[index + 1 :]:
                self.matrix[rows, columns] = self.matrix[columns, rows].T

    def _call(self, routine: str, *arguments: Any, **options: Any) -> np.ndarray:
        with blas_threads():
            return linalg.get_blas_funcs(routine, (self.matrix,))(*arguments, **options)


def times_upper(A: np.ndarray, R: np.ndarray) -> np.ndarray:
    """A @ R for an upper triangular R, skipping most of its zeros. Unlike SciPy's routine this releases the GIL."""
    product = np.empty(A.shape, np.result_type(A, R))
    for columns in spans(len(R), _PANEL):
        np.matmul(A[:, : columns.stop], R[: columns.stop, columns], out=product[:, columns])
    return product
